/* 1x1 convolutions with so few channels that the tensor cores would mostly multiply padding. */
#include "backends/gpu/operators/operators.h"
#include "base/numbers.h"
#include "ops/quantized.h"

enum { MOST_HELD_WEIGHTS = 64, PIXELS = 4, ENOUGH_THREADS_PER_SM = 1024 };

/* As for halves, whatever the storage. */
static int vector_width(int64_t channels) {
    return cv_vector_width(channels, CV_FLOAT16);
}

static bool suits(const cv_gpu_traits *traits, const cv_node *node) {
    (void)traits;
    const cv_conv_attrs *conv = node->attrs;
    if (!(cv_is_single_variable(node->inputs[0]) || cv_is_quantized_product(node)) ||
        !node->inputs[1]->constant || conv->groups != 1 || conv->transposed ||
        node->prologue.count > 0)
        return false;
    cv_geometry geometry = cv_window_geometry(&conv->window, node);
    return cv_is_pointwise(&geometry) &&
           geometry.in_channels * vector_width(geometry.out_channels) <= MOST_HELD_WEIGHTS;
}

bool cv_is_thin_stem(const cv_gpu_traits *traits, const cv_node *node) {
    return node->op == &cv_conv_op && !node->inputs[0]->producer && suits(traits, node);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    cv_layout_rule rule = cv_channels_last_rule(node);
    if (!node->inputs[0]->producer)
        rule.inputs[0] = CV_ANY_LAYOUT;
    return rule;
}

static cv_status generate(cv_generator *generator, const cv_node *node) {
    const cv_value *input = node->inputs[0], *output = node->outputs[0];
    cv_space space = cv_space_of(output, 1, vector_width(output->shape.dims[1]));
    cv_space input_space = cv_space_of(input, 1, vector_width(input->shape.dims[1]));
    int64_t pitch = cv_round_up(output->shape.dims[1], space.width);
    cv_address weights;
    CV_TRY(cv_pack_rows(generator, node->inputs[1], 0, pitch, &weights));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_define_tensor(kernel, "Input", &input_space, input);
    cv_define_pointer(kernel, "WEIGHTS", weights, node->types.sum);
    cv_define(kernel, "WEIGHT_PITCH", pitch);
    cv_define(kernel, "DEPTH", input->shape.dims[1]);
    cv_define(kernel, "INPUT_WIDTH", input_space.width);
    bool fills_gpu = cv_space_rows(&space) * (pitch / space.width) / PIXELS >=
                     ENOUGH_THREADS_PER_SM * (int64_t)generator->traits.gpu->multiprocessors;
    return cv_end_item_kernel(kernel, &space, node, cv_node_input(node, 2), fills_gpu ? PIXELS : 1,
                              "thin.cuh");
}

const cv_gpu_operator cv_gpu_thin_conv = {&cv_conv_op, suits, layout_rule, .takes_epilogue = true,
                                          .generate = generate};
