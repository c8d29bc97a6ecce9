#include "ops/pad.h"

#include "backends/gpu/operators/portable/portable.h"

/* Prints `X(output size, input size, amount in front, input stride)`. */
static void print_axis(cv_kernel *kernel, const cv_node *node, int axis) {
    const cv_pad_attrs *pad = node->attrs;
    const cv_value *input = node->inputs[0];
    const int64_t sizes[] = {input->shape.dims[axis], pad->begin[axis],
                             input->layout.strides[axis]};
    cv_kernel_print(kernel, " X(");
    cv_print_divisor(kernel, node->outputs[0]->shape.dims[axis]);
    for (int i = 0; i < CV_COUNT(sizes); i++) {
        cv_kernel_print(kernel, ", ");
        cv_print_size(kernel, sizes[i]);
    }
    cv_kernel_print(kernel, ")");
}

static void define_fill(cv_kernel *kernel, const cv_node *node) {
    const cv_value *fill = cv_node_input(node, 1);
    cv_kernel_print(kernel, "#define FILL ");
    if (fill) {
        cv_kernel_print(kernel, "load_element(");
        cv_print_pointer(kernel, cv_address_of(fill), fill->layout.buffer->storage);
    } else {
        cv_kernel_print(kernel, "cast_to_%s(", cv_type_name(node->outputs[0]->type));
        cv_print_real(kernel, ((const cv_pad_attrs *)node->attrs)->value);
    }
    cv_kernel_print(kernel, ")\n");
}

static cv_status generate(cv_generator *generator, const cv_node *node) {
    static const char *const modes[] = {[CV_PAD_CONSTANT] = "CONSTANT",
                                        [CV_PAD_REFLECT] = "REFLECT",
                                        [CV_PAD_EDGE] = "EDGE",
                                        [CV_PAD_WRAP] = "WRAP",
                                        [CV_PAD_SYMMETRIC] = "SYMMETRIC"};
    const cv_pad_attrs *pad = node->attrs;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_space space = cv_natural_space(node->outputs[0]);
    cv_space input = cv_space_of(node->inputs[0], space.axis, space.width);
    cv_define_tensor(kernel, "Input", &input, node->inputs[0]);
    define_fill(kernel, node);
    cv_kernel_print(kernel, "#define MODE PadMode::%s\n#define FOR_EACH_ROW_AXIS(X)",
                    modes[pad->mode]);
    for (int axis = node->outputs[0]->shape.rank - 1; axis >= 0; axis--)
        if (axis != space.axis)
            print_axis(kernel, node, axis);
    cv_kernel_print(kernel, "\n");
    cv_define(kernel, "PADS_CHANNELS", cv_space_channels(&input) != cv_space_channels(&space));
    cv_define_size(kernel, "IN_CHANNELS", cv_space_channels(&input));
    cv_define_size(kernel, "CHANNELS_IN_FRONT", pad->begin[space.axis]);
    return cv_end_item_kernel(kernel, &space, node, NULL, 1, "portable/pad.cuh");
}

const cv_gpu_operator cv_gpu_pad = {.op = &cv_pad_op, .takes_epilogue = true, .generate = generate};
