#include "backends/gpu/operators/sampled_output.h"

#include "ops/quantized.h"

enum { STRIDE = 2 };

static bool reads_even_pixels(const cv_node *user, const cv_value *image) {
    if (cv_float_op(user) != &cv_conv_op || image->shape.rank != 4)
        return false;
    const cv_conv_attrs *conv = user->attrs;
    bool reads = !conv->transposed;
    for (int axis = 0; axis < 2; axis++)
        reads &= conv->window.kernel[axis] == 1 && conv->window.stride[axis] == STRIDE &&
                 conv->window.pad_begin[axis] == 0;
    for (int i = 1; i < user->input_count; i++)
        reads &= user->inputs[i] != image;
    return reads;
}

void cv_define_sampled_output(cv_kernel *kernel, const char *name, const cv_gemm *gemm) {
    const cv_value *image = gemm->node->outputs[0];
    bool is_sampled = image->user_count > 1;
    for (int i = 1; i < image->user_count; i++)
        is_sampled &= reads_even_pixels(image->users[i], image);
    cv_define_gemm_output(kernel, is_sampled ? "WholeImage" : name, gemm);
    if (!is_sampled)
        return;
    cv_define_divisor(kernel, "SAMPLED_HEIGHT", image->shape.dims[2]);
    cv_define_divisor(kernel, "SAMPLED_WIDTH", image->shape.dims[3]);
    cv_kernel_include(kernel, "tensor/even_pixels.cuh");
    cv_kernel_print(kernel, "typedef EvenPixels %s;\n", name);
}
