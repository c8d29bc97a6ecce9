/* Nodes and the values between them.
 *
 * A graph as read knows the types and shapes of its constants only, and may hold composite
 * operators. A specialised graph is built from it for one set of input shapes: it knows every
 * type and shape, and holds primitives only. */
#pragma once

#include "base/memory.h"
#include "graph/expression.h"
#include "graph/layout.h"

typedef struct cv_op cv_op;
typedef struct cv_node cv_node;

typedef struct cv_value {
    const char *name; /* never NULL; empty for values that the model does not name */
    int index;        /* below the graph's value_count, for side tables */
    cv_type type;
    cv_shape shape;
    cv_tensor *constant; /* the graph holds a reference */
    cv_node *producer;   /* NULL for inputs and constants */

    /* As of the last cv_graph_tidy. In graph order; a node stands once for each use. */
    cv_node **users;
    int user_count;
    bool is_output;

    struct cv_value *replacement; /* set by a pass; cv_graph_tidy redirects every use to it */
    /* Set by the type pass: how it is stored in a buffer of its own. A value that lies in the
     * caller's memory, or in a constant, has that buffer's storage instead. */
    cv_type storage;
    cv_layout layout; /* set by the layout pass */
    /* Set after it, on an operand or a result that its kernel reaches through this resize, gather
     * of rows or LayerNorm, which has left the graph. `layout` is then that of its far side. */
    const cv_node *through;
    struct cv_value *older;
} cv_value;

/* What a kernel computes in. It may use wider types than these where that is quicker. */
typedef struct {
    cv_type operand; /* to which a product's factors may be rounded */
    cv_type sum;     /* of sums, and of any other arithmetic */
    cv_type result;  /* the first output's storage */
    /* The activation before a Q in its epilogue need be no finer than fp16. */
    bool quantizes_roughly;
} cv_node_types;

struct cv_node {
    const cv_op *op;
    const char *name; /* never NULL */
    void *attrs;      /* the node's own copy of op->attrs_size bytes */

    /* The operator's own inputs (NULL where an optional one is absent), followed by the operands
     * of the two expressions. */
    cv_value **inputs;
    int input_count, own_input_count;
    cv_value **outputs; /* never NULL */
    int output_count;

    cv_expression prologue; /* applied to input 0, before any padding; keeps its shape and type */
    cv_expression epilogue; /* applied to the only output; keeps its shape */

    cv_node_types types; /* set by the type pass */

    int position; /* in the graph, as of the last cv_graph_tidy */
    cv_node *previous, *next;
};

typedef struct cv_graph {
    /* Passes walk the nodes and the values, which is quicker when each kind lies together. */
    cv_region nodes, values;
    cv_region region; /* holds all else */
    cv_node **uses;   /* every value's `users` */
    cv_node *first, *last;
    int node_count; /* as of the last cv_graph_tidy */
    cv_value *newest_value;
    int value_count;
    cv_value **inputs, **outputs; /* set by whoever builds the graph, from its region */
    int input_count, output_count;
} cv_graph;

cv_status cv_graph_create(cv_graph **graph);
void cv_graph_free(cv_graph *graph);

/* Names are borrowed throughout: they must outlive the graph. Both return NULL when out of
 * memory. A new node has fresh outputs, and stands before `before`, or last if that is NULL. */
cv_value *cv_graph_add_value(cv_graph *graph, const char *name);
cv_node *cv_graph_add_node(cv_graph *graph, cv_node *before, const cv_op *op, const void *attrs,
                           cv_value *const *inputs, int input_count, int output_count);
/* Takes a reference of its own. */
void cv_value_set_constant(cv_value *value, cv_tensor *tensor);

void cv_graph_remove_node(cv_graph *graph, cv_node *node);
void cv_graph_move_node(cv_graph *graph, cv_node *node, cv_node *before);

/* Ends a pass, in linear time: applies replacements, drops nodes and constants that no output
 * needs, recounts users, and checks that every value is made before it is used. */
cv_status cv_graph_tidy(cv_graph *graph);

/* Follows `replacement` to its end. NULL passes through. */
cv_value *cv_value_current(cv_value *value);
/* The node that holds the value's only use, or NULL. A graph output has none. */
cv_node *cv_value_only_user(const cv_value *value);
/* Whether it has such a user. For this, users need only be counted, not listed. */
bool cv_is_used_once(const cv_value *value);
/* One of the operator's own inputs, or NULL if it is absent. */
cv_value *cv_node_input(const cv_node *node, int index);
/* The type of the first output, before the epilogue. */
cv_type cv_subject_type(const cv_node *node);
/* Puts the node's name and operator before the message of a failure. */
cv_status cv_node_context(cv_status status, const cv_node *node);
