/* A softmax over a few channels, and a 1x1 convolution of them into one: the mean of a
 * distribution, as which detectors predict the sides of their boxes. */
#include <stdio.h>

#include "backends/gpu/operators/operators.h"
#include "ops/elementwise.h"
#include "ops/normalize.h"
#include "passes/passes.h"

enum { MOST_BINS = 40, WIDTH = 8, SIDES = 4, SIDE_AXIS = 2 };

typedef struct {
    const cv_node *softmax, *conv;
    cv_followers followers;
} expectation;

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    (void)traits;
    if (count != 2 || nodes[0]->op != &cv_normalize_op || !cv_is_pointwise_layer(nodes[1]))
        return false;
    const cv_node *softmax = nodes[0], *conv = nodes[1];
    const cv_normalize_attrs *normalize = softmax->attrs;
    const int64_t *weights = conv->inputs[1]->shape.dims;
    *(expectation *)layer = (expectation){.softmax = softmax, .conv = conv};
    return normalize->kind == CV_SOFTMAX && normalize->axes == 1U << 1 &&
           cv_is_single_variable(softmax->inputs[0]) && softmax->epilogue.count == 0 &&
           softmax->outputs[0]->user_count == 1 && conv->prologue.count == 0 && weights[0] == 1 &&
           weights[1] <= MOST_BINS;
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    (void)numbers, (void)tiling;
    const expectation *self = layer;
    return cv_plain_cycles(traits, (const cv_node *[]){self->softmax, self->conv}, 2);
}

/* The axis along which pixels lie closest, so that a block reads whole cache lines. */
static int nearest_axis(const cv_value *scores) {
    int nearest = 1;
    for (int axis = 2; scores->layout.strides[1] == 1 && axis < scores->shape.rank - 1; axis++)
        if (scores->layout.strides[axis] == scores->shape.dims[1])
            nearest = axis;
    return nearest;
}

/* Whether the value is [image, side, anchor], and its means lie as those of `means` do. */
static bool reads_own_anchor(const cv_value *value, const cv_value *means) {
    const int64_t *dims = means->shape.dims, *strides = means->layout.strides;
    if (value->shape.rank != 3 || value->shape.dims[0] != dims[0] ||
        value->shape.dims[2] != dims[3])
        return false;
    const int64_t *own = value->layout.strides, start = value->layout.offset - means->layout.offset;
    return (dims[0] == 1 || own[0] == strides[0]) && own[2] == strides[3] &&
           (value->shape.dims[1] == 1 || own[1] == strides[2]) && start % strides[2] == 0 &&
           start / strides[2] + value->shape.dims[1] <= SIDES;
}

/* The steps from a box's four sides to its centre and size. One block makes all sides of a box. */
static bool take_followers(void *layer, cv_followers followers) {
    expectation *self = layer;
    const cv_value *means = self->conv->outputs[0];
    bool suits =
        means->shape.rank == 4 && means->shape.dims[SIDE_AXIS] == SIDES && means->shape.dims[3] > 1;
    for (int n = 0; suits && n < followers.count; n++) {
        const cv_node *node = followers.nodes[n];
        const cv_shape *shape = &node->outputs[0]->shape;
        suits = node->op == &cv_elementwise_op && cv_leader_of(node) == self->conv;
        for (int i = 0; suits && i < node->input_count; i++)
            suits = node->inputs[i]->constant || (cv_shape_equal(&node->inputs[i]->shape, shape) &&
                                                  reads_own_anchor(node->inputs[i], means));
    }
    self->followers = followers;
    return suits;
}

static void define_followers(cv_kernel *kernel, cv_followers followers) {
    for (int n = 0; n < followers.count; n++) {
        const cv_node *node = followers.nodes[n];
        cv_space space = cv_space_of(node->outputs[0], 1, 1);
        char name[32];
        snprintf(name, sizeof name, "Steps%d", n);
        cv_define_epilogue(kernel, name, &space, node, NULL);
        snprintf(name, sizeof name, "Output%d", n);
        cv_define_tensor(kernel, name, &space, node->outputs[0]);
    }
    cv_define(kernel, "HAS_FOLLOWERS", followers.count > 0);
    cv_kernel_print(kernel, "#define EACH_FOLLOWER(X)");
    for (int n = 0; n < followers.count; n++)
        cv_kernel_print(kernel, " X(Steps%d, Output%d, %d)", n, n,
                        (int)followers.nodes[n]->outputs[0]->shape.dims[1]);
    cv_kernel_print(kernel, "\n");
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    (void)tiling;
    const expectation *self = layer;
    const cv_value *scores = self->softmax->inputs[0], *weights = self->conv->inputs[1];
    cv_space bins = cv_space_of(scores, 1, WIDTH), row = cv_space_of(weights, 1, WIDTH);
    int axis = self->followers.count > 0 ? SIDE_AXIS : nearest_axis(scores);
    cv_space means = cv_space_of(self->conv->outputs[0], axis, 1);
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_define_tensor(kernel, "Input", &bins, scores);
    cv_define_tensor(kernel, "Weights", &row, weights);
    cv_define_offset(kernel, "row_start", &means.shape, ~(1U << means.axis),
                     scores->layout.strides);
    cv_define_size(kernel, "CHANNEL_STRIDE", scores->layout.strides[axis]);
    cv_define(kernel, "BINS", scores->shape.dims[1]);
    cv_define(kernel, "IS_ROUGH", cv_may_be_rough(self->softmax->outputs[0]));
    define_followers(kernel, self->followers);
    return cv_end_item_kernel(kernel, &means, self->conv, cv_node_input(self->conv, 2), 1,
                              "expectation.cuh");
}

const cv_gpu_method cv_expectation_method = {"expectation", CV_METHOD_TYPES(expectation, char),
                                             match,         .fit = fit,
                                             .emit = emit,  .take_followers = take_followers};
