#include "ops/plain.h"

#include <math.h>
#include <string.h>

#include "ops/checks.h"

cv_cursor cv_cursor_broadcast(const cv_shape *source, const cv_shape *shape) {
    cv_cursor cursor = {.shape = *shape};
    int64_t stride = 1;
    for (int back = 1; back <= source->rank; back++) {
        int64_t size = source->dims[source->rank - back];
        cursor.strides[shape->rank - back] = size == 1 ? 0 : stride;
        stride *= size;
    }
    return cursor;
}

cv_cursor cv_cursor_along(const cv_shape *shape, unsigned axes) {
    int64_t strides[CV_MAX_RANK];
    cv_shape_strides(shape, strides);
    cv_cursor cursor = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (axes >> axis & 1) {
            cursor.strides[cursor.shape.rank] = strides[axis];
            cursor.shape.dims[cursor.shape.rank++] = shape->dims[axis];
        }
    }
    return cursor;
}

void cv_copy_elements(cv_tensor *target, int64_t target_index, const cv_tensor *source,
                      int64_t source_index, int64_t count) {
    int64_t size = (int64_t)cv_type_size(source->type);
    if (count > 0)
        memcpy((char *)target->data + target_index * size,
               (const char *)source->data + source_index * size, (size_t)(count * size));
}

bool cv_element_beats(const cv_tensor *tensor, int64_t a, int64_t b, bool larger) {
    if (!cv_type_is_float(tensor->type)) {
        int64_t x = cv_tensor_integer(tensor, a), y = cv_tensor_integer(tensor, b);
        if (tensor->type == CV_UINT64)
            return larger ? (uint64_t)x > (uint64_t)y : (uint64_t)x < (uint64_t)y;
        return larger ? x > y : x < y;
    }
    double x = cv_tensor_real(tensor, a), y = cv_tensor_real(tensor, b);
    if (isnan(x))
        return !isnan(y);
    return larger ? x > y : x < y;
}

void cv_set_extreme(cv_tensor *tensor, int64_t index, bool greatest) {
    if (cv_type_is_float(tensor->type))
        cv_tensor_set_real(tensor, index, greatest ? INFINITY : -INFINITY);
    else
        cv_tensor_set_integer(tensor, index,
                              greatest ? (int64_t)cv_type_greatest(tensor->type)
                                       : cv_type_least(tensor->type));
}

cv_status cv_resolve_index(int64_t index, int64_t size, int64_t *resolved) {
    CV_REQUIRE(index >= -size && index < size,
               "index %" PRId64 " is out of range for size %" PRId64, index, size);
    *resolved = index < 0 ? index + size : index;
    return CONVOLT_OK;
}

cv_status cv_check_indices(const cv_tensor *indices, int64_t size) {
    int64_t count = indices ? cv_shape_count(&indices->shape) : 0, resolved;
    for (int64_t i = 0; i < count; i++)
        CV_TRY(cv_resolve_index(cv_tensor_integer(indices, i), size, &resolved));
    return CONVOLT_OK;
}

double *cv_doubles(const cv_tensor *tensor) {
    int64_t count = cv_shape_count(&tensor->shape);
    double *values = cv_alloc_data((size_t)count * sizeof *values);
    if (values)
        cv_tensor_reals(tensor, count, values);
    return values;
}

cv_lanes cv_lanes_dot(const double *weights, int64_t stride, const cv_lanes *terms, int64_t count) {
    cv_lanes sums = {0};
    for (int64_t k = 0; k < count; k++) {
#pragma GCC unroll 8
        for (int i = 0; i < CV_LANES; i++)
            sums.lane[i] += weights[k * stride] * terms[k].lane[i];
    }
    return sums;
}
