#include "ops/packed_weights.h"

#include "base/numbers.h"
#include "ops/checks.h"

static int unpack(const uint8_t *bytes, int64_t index, int64_t bits) {
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

static bool holds(const cv_tensor *tensor, int64_t rows, int64_t row_size) {
    return cv_shape_count(&tensor->shape) == cv_size_product(rows, row_size);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor **outputs) {
    const cv_packed_weights_attrs *attrs = node->attrs;
    const cv_tensor *packed = inputs[0], *scales = inputs[1];
    const cv_tensor *zeros = cv_node_input(node, 2) ? inputs[2] : NULL;
    int64_t bits = attrs->bits, block = attrs->block;
    CV_TRY(cv_shape_check(CV_SHAPE(attrs->rows, attrs->depth)));
    CV_REQUIRE((bits == 2 || bits == 4 || bits == 8) && block > 0 && block % 8 == 0 &&
                   block <= CV_MAX_ELEMENTS,
               "cannot unpack blocks of %" PRId64 " weights of %" PRId64 " bits", block, bits);
    int64_t blocks = cv_ceil_div(attrs->depth, block), row_bytes = blocks * block * bits / 8;
    bool zeros_packed = zeros && zeros->type == CV_UINT8;
    int64_t row_zeros = zeros_packed ? cv_ceil_div(blocks * bits, 8) : blocks;
    CV_REQUIRE(packed->type == CV_UINT8 && holds(packed, attrs->rows, row_bytes) &&
                   cv_type_is_float(scales->type) && holds(scales, attrs->rows, blocks) &&
                   (!zeros || holds(zeros, attrs->rows, row_zeros)),
               "the weights, scales or zero points do not suit a %" PRId64 "x%" PRId64 " matrix",
               attrs->rows, attrs->depth);
    CV_TRY(cv_tensor_create(scales->type, CV_SHAPE(attrs->rows, attrs->depth), &outputs[0]));
    for (int64_t i = 0; i < attrs->rows * blocks; i++) {
        int64_t row = i / blocks, first = i % blocks * block;
        const uint8_t *bytes = (const uint8_t *)packed->data + row * row_bytes;
        double scale = cv_tensor_real(scales, i), zero = 1 << (bits - 1);
        if (zeros_packed)
            zero = unpack((const uint8_t *)zeros->data + row * row_zeros, i % blocks, bits);
        else if (zeros)
            zero = cv_tensor_real(zeros, i);
        for (int64_t k = first; k < cv_min(first + block, attrs->depth); k++)
            cv_tensor_set_real(outputs[0], row * attrs->depth + k,
                               (unpack(bytes, k, bits) - zero) * scale);
    }
    return CONVOLT_OK;
}

const cv_op cv_packed_weights_op = {
    .name = "unpack_weights",
    .attrs_size = sizeof(cv_packed_weights_attrs),
    .required_inputs = 2,
    .evaluate_dynamic = evaluate,
};
