/* A softmax over a few channels, and a 1x1 convolution of them into one: the mean of a
 * distribution, as which detectors predict the sides of their boxes. */
#include "backends/gpu/operators/operators.h"
#include "ops/normalize.h"
#include "passes/passes.h"

enum { MOST_BINS = 40, WIDTH = 8 };

typedef struct {
    const cv_node *softmax, *conv;
} expectation;

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    (void)traits;
    if (count != 2 || nodes[0]->op != &cv_normalize_op || !cv_is_pointwise_layer(nodes[1]))
        return false;
    const cv_node *softmax = nodes[0], *conv = nodes[1];
    const cv_normalize_attrs *normalize = softmax->attrs;
    const int64_t *weights = conv->inputs[1]->shape.dims;
    *(expectation *)layer = (expectation){softmax, conv};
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

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    (void)tiling;
    const expectation *self = layer;
    const cv_value *scores = self->softmax->inputs[0], *weights = self->conv->inputs[1];
    cv_space bins = cv_space_of(scores, 1, WIDTH), row = cv_space_of(weights, 1, WIDTH);
    cv_space means = cv_space_of(self->conv->outputs[0], nearest_axis(scores), 1);
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_define_tensor(kernel, "Input", &bins, scores);
    cv_define_tensor(kernel, "Weights", &row, weights);
    cv_define_offset(kernel, "row_start", &means.shape, ~(1U << means.axis),
                     scores->layout.strides);
    cv_define(kernel, "BINS", scores->shape.dims[1]);
    cv_define(kernel, "IS_ROUGH", cv_may_be_rough(self->softmax->outputs[0]));
    return cv_end_item_kernel(kernel, &means, self->conv, cv_node_input(self->conv, 2), 1,
                              "expectation.cuh");
}

const cv_gpu_method cv_expectation_method = {"expectation", CV_METHOD_TYPES(expectation, char),
                                             match, .fit = fit, .emit = emit};
