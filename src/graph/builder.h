/* Adds nodes to a graph.
 *
 * A specialising builder also lowers composites, infers shapes, and folds constants as it goes,
 * so each value that it returns has a type and a shape.
 *
 * The first failure is kept in `status`. Later calls do nothing and return a placeholder scalar,
 * so a run of calls needs one check, at its end. */
#pragma once

#include "graph/op.h"

struct cv_builder {
    cv_graph *graph;
    bool specialising;
    cv_node *before;  /* where nodes go; NULL appends */
    const char *name; /* given to new nodes; may be NULL */
    cv_status status;
    cv_value placeholder;
    /* Bound what a small file can make it compute. Both count elements. */
    int64_t given, spent;
};

/* Lets the builder compute constants in proportion to those of `graph`. */
void cv_builder_allow_for(cv_builder *builder, const cv_graph *graph);
/* For a constant that must be made when planning. Fails if it is past the limit. */
cv_status cv_builder_spend(cv_builder *builder, int64_t elements);

void cv_build_node(cv_builder *builder, const cv_op *op, const void *attrs, cv_value *const *inputs,
                   int input_count, cv_value **outputs, int output_count);
cv_value *cv_build_list(cv_builder *builder, const cv_op *op, const void *attrs,
                        cv_value *const *inputs, int input_count);

/* A node with one output: CV_BUILD(builder, &cv_conv_op, &attrs, x, weights, bias). */
#define CV_BUILD(builder, op, attrs, ...)                                                          \
    cv_build_list(builder, op, attrs, (cv_value *[]){__VA_ARGS__},                                 \
                  (int)(sizeof((cv_value *[]){__VA_ARGS__}) / sizeof(cv_value *)))

/* Takes a reference of its own. */
cv_value *cv_build_constant(cv_builder *builder, cv_tensor *tensor);
/* Its elements are for the caller to set. After a failure it has no `constant`. */
cv_value *cv_build_blank(cv_builder *builder, cv_type type, const cv_shape *shape);
cv_value *cv_build_scalar(cv_builder *builder, cv_type type, double value);
/* In int8. */
cv_value *cv_build_byte_ones(cv_builder *builder, const cv_shape *shape);
/* An int64 vector. */
cv_value *cv_build_integers(cv_builder *builder, const int64_t *values, int count);
/* A value that no node makes, of the type and shape of `model`, and if asked with its constant. */
cv_value *cv_build_twin(cv_builder *builder, const cv_value *model, bool with_constant);
/* Keeps `status` if it is the first failure, and returns the placeholder. */
cv_value *cv_build_failure(cv_builder *builder, cv_status status);

/* Builds the nodes of `graph` again, on `inputs`, and sets `outputs`. This copies a graph, inlines
 * one, or with a specialising builder specialises it. */
cv_status cv_build_graph(cv_builder *builder, const cv_graph *graph, cv_value *const *inputs,
                         cv_value **outputs);

/* A tidy copy that shares the tensors of `source`. `constants` or its entries may be NULL. Each
 * input that is a constant there is one in the copy too, and its place among the inputs goes
 * unused. The caller frees the copy, also after a failure. */
cv_status cv_graph_copy(const cv_graph *source, cv_value *const *constants, cv_graph **copy);
