/* What the parts of the ONNX importer share. */
#pragma once

#include "base/text.h"
#include "formats/onnx/names.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/schema.h"
#include "graph/builder.h"

typedef struct {
    cv_bytes domain, name, overload, message;
} cv_onnx_function;

typedef struct {
    const cv_model_source *source;
    cv_imported *model;
    bool initializers_may_be_fed, lists_initializers; /* the second: as inputs of the model */
    cv_onnx_function *functions;                      /* sorted */
    size_t function_count;
    size_t inlining_left; /* bytes */
    cv_region scratch;
    cv_text unsupported; /* the list so far */
    bool damaged;
} cv_onnx_importer;

/* The call of a function, which its attribute references lead back to. */
typedef struct cv_onnx_call {
    cv_bytes node, function;
    const struct cv_onnx_call *outer;
} cv_onnx_call;

/* A graph being read: the model's own, a subgraph, or the body of a function. A name may be used
 * before it is defined, since files do not always keep their nodes in order, and since a subgraph
 * uses outer values. */
typedef struct {
    cv_onnx_importer *importer;
    cv_builder builder;
    cv_names names;
    int depth;
    int64_t opset;
    const cv_onnx_call *call; /* NULL outside functions */
} cv_onnx_scope;

/* A copy that lives as long as the model. NULL when out of memory. */
const char *cv_onnx_string(cv_onnx_importer *importer, cv_bytes text);

/* If `status` is CONVOLT_UNSUPPORTED, lists the message for the end of the import and gives
 * success, so that the rest of the file is looked at too. */
cv_status cv_onnx_defer(cv_onnx_importer *importer, cv_status status);

static inline bool cv_onnx_is_default_domain(cv_bytes domain) {
    return domain.size == 0 || cv_bytes_equal(domain, "ai.onnx");
}

/* Sets `opset` if the message's fields of this number name one of the default domain. */
cv_status cv_onnx_opset(cv_bytes message, int number, int64_t *opset);

cv_status cv_onnx_type(int64_t code, cv_type *type);
/* Within a graph, bfloat16 is held as float32. Ports and casts convert it. */
cv_type cv_onnx_held_type(cv_type type);
/* Reads a TensorProto as a constant of the scope's graph. */
cv_status cv_onnx_constant(cv_onnx_scope *scope, cv_bytes message, cv_value **value);
/* The same, as the file has it: bfloat16 is not widened, and 4-bit elements stay in pairs. */
cv_status cv_onnx_stored_constant(cv_onnx_scope *scope, cv_bytes message, cv_value **value);
/* A constant from a field of numbers, of which there must be as many as `shape` holds. */
cv_status cv_onnx_constant_from(cv_onnx_scope *scope, cv_numbers numbers, cv_type type,
                                const cv_shape *shape, cv_value **value);
/* Reads a ValueInfoProto. */
cv_status cv_onnx_port(cv_onnx_importer *importer, cv_bytes message, convolt_port *port);
/* For one that was read as a port. */
cv_status cv_onnx_denotations(cv_onnx_importer *importer, cv_bytes message,
                              const char **denotations);

cv_status cv_onnx_use(cv_onnx_scope *scope, cv_bytes name, cv_value **value);
/* `value` is NULL for something unsupported. */
cv_status cv_onnx_define(cv_onnx_scope *scope, cv_bytes name, cv_value *value);

/* Fails if a name was used and never defined. */
cv_status cv_onnx_check_all_defined(const cv_onnx_scope *scope);
/* Starts the scope of a subgraph or a function. The caller frees its names. */
cv_status cv_onnx_enter(const cv_onnx_scope *parent, cv_graph *graph, cv_onnx_scope *scope);

/* Reads the model's graph and its ports. */
cv_status cv_onnx_main_graph(cv_onnx_importer *importer, cv_bytes message, int64_t opset);

typedef struct {
    cv_bytes message;
    cv_graph *graph;  /* the model owns it. The outer values that it uses follow its own inputs */
    cv_value **outer; /* their counterparts in the parent */
    int outer_count;
} cv_onnx_subgraph;

/* Fills in the rest from the message. */
cv_status cv_onnx_read_subgraph(cv_onnx_scope *parent, cv_onnx_subgraph *subgraph);

cv_status cv_onnx_read_node(cv_onnx_scope *scope, cv_bytes message);

/* Moves nodes so that each follows those that make its inputs, and refuses a cycle. */
cv_status cv_onnx_order_nodes(cv_graph *graph);
