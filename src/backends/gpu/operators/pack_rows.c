#include "backends/gpu/operators/operators.h"
#include "base/numbers.h"
#include "ops/quantized.h"

enum { THREADS = 256 };

cv_status cv_pack_rows(cv_generator *generator, const cv_value *weights, int axis, int64_t pitch,
                       cv_address *packed) {
    bool is_quantized = !cv_type_is_float(weights->type);
    int64_t columns = weights->shape.dims[axis], rows = cv_shape_count(&weights->shape) / columns;
    cv_kernel *kernel =
        cv_kernel_begin_packing(generator, weights, (size_t)(rows * pitch) * sizeof(float), packed);
    CV_TRY_ALLOC(kernel);
    cv_define_pointer(kernel, "WEIGHTS", cv_address_of(weights), weights->layout.buffer->storage);
    cv_define_pointer(kernel, "PACKED", *packed, is_quantized ? CV_INT32 : CV_FLOAT32);
    cv_define(kernel, "WEIGHT_ZERO", cv_narrow_zero(weights->type));
    cv_define_size(kernel, "ROWS", rows);
    cv_define_size(kernel, "COLUMNS", columns);
    cv_define_size(kernel, "COLUMN_STRIDE", weights->layout.strides[axis]);
    cv_define_divisor(kernel, "PITCH", pitch);
    cv_define_offset(kernel, "row_offset", &weights->shape, ~(1U << axis), weights->layout.strides);
    return cv_kernel_end(kernel, "pack_strided.cuh", cv_ceil_div(rows * pitch, THREADS), THREADS);
}
