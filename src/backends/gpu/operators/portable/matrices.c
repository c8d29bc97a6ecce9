/* Packing the weights of the portable convolutions, matrix products and recurrent layers. */
#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/quantized.h"

enum { THREADS = 256, PITCH_MULTIPLE = 4, LARGEST_NARROW_COUNT = INT32_MAX - THREADS };

cv_matrices cv_matrices_of(const cv_node *product, int padding) {
    bool is_quantized = cv_is_quantized_product(product);
    return (cv_matrices){.weights = product->inputs[1],
                         .zero = is_quantized ? cv_quantized_weight_zero(product, 0) : 0,
                         .type =
                             is_quantized ? CV_INT32 : cv_working_type(product->inputs[0]->type),
                         .padding = padding};
}

cv_matrices cv_conv_matrices(const cv_node *conv, int padding) {
    const cv_conv_attrs *attrs = conv->attrs;
    cv_matrices matrices = cv_matrices_of(conv, padding);
    const int64_t *strides = matrices.weights->layout.strides;
    matrices.groups = (cv_shape){1, {attrs->groups}};
    matrices.group_strides[0] = matrices.weights->shape.dims[0] / attrs->groups * strides[0];
    matrices.columns = conv->outputs[0]->shape.dims[1] / attrs->groups;
    matrices.channels = conv->inputs[0]->shape.dims[1] / attrs->groups;
    matrices.column_stride = strides[attrs->transposed];
    matrices.channel_stride = strides[!attrs->transposed];
    matrices.tap_axes = ~3U;
    return matrices;
}

int64_t cv_padded_columns(const cv_matrices *matrices) {
    return cv_round_up(matrices->columns, matrices->padding);
}

int64_t cv_padded_channels(const cv_matrices *matrices) {
    int64_t elements = cv_ceil_div(cv_max(matrices->channels, 1), matrices->in_words ? 4 : 1);
    return cv_round_up(elements, matrices->padding);
}

int64_t cv_matrix_depth(const cv_matrices *matrices) {
    const cv_shape *shape = &matrices->weights->shape;
    int64_t depth = cv_padded_channels(matrices);
    for (int axis = 0; axis < shape->rank; axis++)
        depth *= matrices->tap_axes >> axis & 1 ? shape->dims[axis] : 1;
    return depth;
}

static int64_t pitch_of(const cv_matrices *matrices) {
    return cv_round_up(cv_shape_count(&matrices->groups) * cv_padded_columns(matrices),
                       PITCH_MULTIPLE);
}

cv_status cv_pack_matrices(cv_generator *generator, const cv_matrices *matrices,
                           cv_address *packed) {
    const cv_value *weights = matrices->weights;
    cv_type type = matrices->type;
    int64_t count = 0;
    if (__builtin_mul_overflow(cv_matrix_depth(matrices), pitch_of(matrices), &count) ||
        count > (generator->wide_indices ? CV_MAX_ELEMENTS : LARGEST_NARROW_COUNT))
        return cv_fail(CONVOLT_UNSUPPORTED, "its packed weights would be too large for the GPU");
    cv_kernel *kernel =
        cv_kernel_begin_packing(generator, weights, (size_t)count * cv_type_size(type), packed);
    CV_TRY_ALLOC(kernel);
    cv_define_result_type(kernel, type);
    cv_define(kernel, "IN_WORDS", matrices->in_words);
    cv_define(kernel, "WEIGHT_ZERO", matrices->zero);
    cv_define_pointer(kernel, "WEIGHTS", cv_address_of(weights), weights->layout.buffer->storage);
    cv_define_pointer(kernel, "PACKED", *packed, type);
    cv_define_size(kernel, "COUNT", count);
    cv_define_size(kernel, "GROUPS", cv_shape_count(&matrices->groups));
    cv_define_size(kernel, "COLUMNS", matrices->columns);
    cv_define_size(kernel, "CHANNELS", matrices->channels);
    cv_define_size(kernel, "COLUMN_STEP", matrices->column_stride);
    cv_define_size(kernel, "CHANNEL_STEP", matrices->channel_stride);
    cv_define_divisor(kernel, "PITCH", pitch_of(matrices));
    cv_define_divisor(kernel, "PADDED_COLUMNS", cv_padded_columns(matrices));
    cv_define_divisor(kernel, "PADDED_CHANNELS", cv_padded_channels(matrices));
    cv_define_offset(kernel, "group_offset", &matrices->groups, ~0U, matrices->group_strides);
    cv_define_offset(kernel, "tap_offset", &weights->shape, matrices->tap_axes,
                     weights->layout.strides);
    return cv_kernel_end(kernel, "portable/pack_matrices.cuh", cv_ceil_div(count, THREADS),
                         THREADS);
}

void cv_define_matrices(cv_kernel *kernel, const cv_matrices *matrices, cv_address packed) {
    cv_define_pointer(kernel, "WEIGHTS", packed, matrices->type);
    cv_define_size(kernel, "WEIGHT_PITCH", pitch_of(matrices));
}

void cv_define_factors(cv_kernel *kernel, const cv_node *product, const cv_matrices *matrices) {
    cv_define(kernel, "IN_WORDS", matrices->in_words);
    cv_define_input_zero(kernel, "INPUT_ZERO", product);
    cv_define(kernel, "CENTRES_INPUT", cv_centres_input(product));
}
