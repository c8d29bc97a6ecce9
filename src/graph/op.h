/* What an operator provides. There are three kinds:
 *
 * - A primitive has `infer` and `evaluate`. Back ends see nothing else, so they are few.
 * - A composite has `lower`, which spells it in other operators once shapes are known.
 * - A data-dependent operator has `evaluate_dynamic` or `runs_graphs`, and runs on the host
 *   between segments. */
#pragma once

#include "graph/graph.h"

typedef struct cv_builder cv_builder;

/* In an attribute that may hold a cv_type: the operator chooses. */
#define CV_DEFAULT_TYPE (-1)

#define CV_INPUT_BIT(index) (1u << (index))

static inline bool cv_has_input_bit(unsigned bits, int input) {
    return input < 32 && (bits >> input & 1);
}

/* An axis of one of a node's inputs, on its way to one of the outputs. */
typedef struct {
    int input, axis, output;
} cv_axis_path;

#define CV_MIXED_AXIS (-1)

struct cv_op {
    const char *name;
    size_t attrs_size;
    int required_inputs; /* this many come first and are never absent */

    /* Inputs whose elements decide a shape or the lowering. They are constants by the time that
     * `infer` or `lower` is called. */
    unsigned deciding_inputs;
    /* Those of them that say nothing but what the shapes of the results say. */
    unsigned sizing_inputs;
    /* Inputs of which only the type and shape are read. */
    unsigned shape_only_inputs;
    /* The result is input 0 in another shape. A constant then shares its data, which lets every
     * plan find the same packed weights. */
    bool only_reshapes;
    bool runs_graphs; /* it is data-dependent, and the runtime runs it */

    /* Checks the inputs and sets each output's type and shape. It may put the attributes in the
     * normal form that back ends rely on. */
    cv_status (*infer)(cv_node *node);
    /* The output's axis along which position p depends on position p of the input's axis, on no
     * other, and not on p itself; or CV_MIXED_AXIS. Optional: the default mixes every axis. */
    int (*carries_axis)(const cv_node *node, cv_axis_path path);
    /* The plain implementation: dense tensors, sums in double. Outputs come allocated, and at
     * least one has elements. */
    cv_status (*evaluate)(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs);
    /* Floating-point operations. Optional: the default is one for each output element. */
    double (*arithmetic)(const cv_node *node);

    /* Builds the node's `output_count` results. The node's own outputs are not set. */
    cv_status (*lower)(cv_builder *builder, const cv_node *node, cv_value **results);

    /* Creates the outputs; the caller releases them, also after a failure. */
    cv_status (*evaluate_dynamic)(const cv_node *node, const cv_tensor *const *inputs,
                                  cv_tensor **outputs);
};
