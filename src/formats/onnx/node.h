/* One ONNX node being read, and the table that says how to read each operator. */
#pragma once

#include "formats/onnx/importer.h"
#include "ops/axes.h"

typedef struct {
    cv_bytes name, message;
    bool read; /* an attribute that nothing reads makes its node unsupported */
} cv_onnx_attribute;

#define CV_ONNX_FIXED_INPUTS 12

typedef struct {
    cv_onnx_scope *scope;
    cv_builder *builder;
    const cv_op *op;
    void *attrs; /* for `op` */
    cv_onnx_attribute *attributes;
    int attribute_count;
    cv_value **inputs; /* NULL where absent; there is room for CV_ONNX_FIXED_INPUTS at least */
    int input_count;
    cv_value **outputs;
    int output_count;
    cv_status status; /* the first failure to read an attribute */
} cv_onnx_node;

/* Each of these gives `fallback`, or nothing, if the attribute is absent or after a failure. */
int64_t cv_onnx_int(cv_onnx_node *node, const char *name, int64_t fallback);
double cv_onnx_float(cv_onnx_node *node, const char *name, double fallback);
cv_integers cv_onnx_ints(cv_onnx_node *node, const char *name);
/* The position of a string among `choices`. Spaces part them, and slashes part synonyms. */
int cv_onnx_choice(cv_onnx_node *node, const char *name, const char *choices, int fallback);
/* The attribute's message, in which field `kind + 1` holds the value. */
const cv_bytes *cv_onnx_attribute_of(cv_onnx_node *node, const char *name, cv_onnx_kind kind);
/* A number, a list of numbers or a tensor, as a constant. */
cv_value *cv_onnx_attribute_value(cv_onnx_node *node, const char *name, cv_onnx_kind kind);

/* Whether the attribute is there. It then counts as read. */
bool cv_onnx_has(cv_onnx_node *node, const char *name);

/* A rule that fills one member of an operator's attributes, or deals with one ONNX attribute. */
typedef struct {
    enum {
        CV_RULE_END,
        CV_RULE_NUMBER,  /* a number or a list, as the member's type says */
        CV_RULE_CHOICE,  /* a string among `choices` */
        CV_RULE_TYPE,    /* an element type */
        CV_RULE_FIXED,   /* no attribute: the member is `value` */
        CV_RULE_INPUT,   /* an attribute of kind `value` that later opsets take as input `offset` */
        CV_RULE_ONLY,    /* an integer of which only `value` is supported */
        CV_RULE_IGNORED, /* an attribute that does not change the results */
    } action;
    const char *name;
    size_t offset;
    enum {
        CV_MEMBER_INT,
        CV_MEMBER_INT64,
        CV_MEMBER_BOOL,
        CV_MEMBER_DOUBLE,
        CV_MEMBER_LIST
    } member;
    double value; /* the default; NaN if the attribute is required */
    const char *choices;
} cv_onnx_rule;

cv_status cv_onnx_apply_rules(cv_onnx_node *node, const cv_onnx_rule *rules);

typedef struct {
    const char *name;
    int since; /* the first opset that this line is right for */
    const cv_op *op;
    int most_inputs;
    int most_outputs; /* 0 stands for 1 */
    const cv_onnx_rule *rules;
    cv_status (*build)(cv_onnx_node *node); /* after the rules; the default is cv_onnx_build */
} cv_onnx_operator;

/* The operators of the default domain and of com.microsoft. Each ends with an entry of no name. */
extern const cv_onnx_operator cv_onnx_operators[], cv_onnx_microsoft_operators[];

/* Builds one node of the operator `op`. */
cv_status cv_onnx_build(cv_onnx_node *node);
void cv_onnx_set_input(cv_onnx_node *node, int index, cv_value *value);
/* Fails if an input from `first` up to, but without, `end` is absent. */
cv_status cv_onnx_require_inputs(const cv_onnx_node *node, int first, int end);
