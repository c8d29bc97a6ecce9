#include "ops/axes.h"

#include "base/numbers.h"
#include "ops/checks.h"

cv_status cv_read_integers(const cv_value *value, cv_integers *list) {
    *list = (cv_integers){0};
    if (!value)
        return CONVOLT_OK;
    CV_TRY(cv_require_index(value, "a list of axes or sizes"));
    int64_t count = cv_shape_count(&value->shape);
    if (count > CV_COUNT(list->values))
        return cv_too_many_axes();
    for (; list->count < count; list->count++)
        list->values[list->count] = cv_tensor_integer(value->constant, list->count);
    return CONVOLT_OK;
}

cv_status cv_read_dims(const cv_value *value, cv_shape *shape) {
    cv_integers list;
    CV_TRY(cv_read_integers(value, &list));
    if (list.count > CV_MAX_RANK)
        return cv_too_many_axes();
    *shape = (cv_shape){.rank = list.count};
    for (int i = 0; i < list.count; i++)
        shape->dims[i] = list.values[i];
    return CONVOLT_OK;
}

cv_status cv_read_integer(const cv_value *value, int64_t *integer) {
    CV_TRY(cv_require_index(value, "an axis or a count"));
    CV_TRY(cv_require_count(value, 1, "an axis or a count"));
    *integer = cv_tensor_integer(value->constant, 0);
    return CONVOLT_OK;
}

cv_status cv_resolve_axis(int64_t axis, int rank, int *resolved) {
    CV_REQUIRE(axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for rank %d", axis,
               rank);
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return CONVOLT_OK;
}

cv_status cv_resolve_axes(cv_integers *axes, int rank, unsigned *mask) {
    if (rank > CV_MAX_RANK)
        return cv_too_many_axes();
    unsigned seen = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis;
        CV_TRY(cv_resolve_axis(axes->values[i], rank, &axis));
        CV_REQUIRE(!(seen >> axis & 1), "axis %d is listed twice", axis);
        seen |= 1u << axis;
        axes->values[i] = axis;
    }
    if (mask)
        *mask = seen;
    return CONVOLT_OK;
}

cv_integers cv_first_axes(int count) {
    cv_integers axes = {.count = count};
    for (int i = 0; i < count; i++)
        axes.values[i] = i;
    return axes;
}

int64_t cv_size_product(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

int64_t cv_shape_span(const cv_shape *shape, int first, int end) {
    int64_t span = 1;
    for (int axis = first; axis < end; axis++)
        span = cv_size_product(span, shape->dims[axis]);
    return span;
}

static int64_t size_from_end(const cv_shape *shape, int back) {
    return back <= shape->rank ? shape->dims[shape->rank - back] : 1;
}

cv_status cv_shape_broadcast(cv_shape *shape, const cv_shape *other) {
    cv_shape joint = {.rank = (int)cv_max(shape->rank, other->rank)};
    for (int back = 1; back <= joint.rank; back++) {
        int64_t a = size_from_end(shape, back), b = size_from_end(other, back);
        CV_REQUIRE(a == b || a == 1 || b == 1, "shapes %s and %s do not broadcast",
                   cv_shape_print(shape).chars, cv_shape_print(other).chars);
        joint.dims[joint.rank - back] = a == 1 ? b : a;
    }
    *shape = joint;
    return CONVOLT_OK;
}

cv_status cv_shape_append(cv_shape *shape, const cv_shape *source, int first, int end) {
    if (shape->rank + end - first > CV_MAX_RANK)
        return cv_too_many_axes();
    for (int axis = first; axis < end; axis++)
        shape->dims[shape->rank++] = source->dims[axis];
    return CONVOLT_OK;
}

int cv_carries_images(const cv_node *node, cv_axis_path path) {
    (void)node;
    return path.input == 0 && path.axis == 0 && path.output == 0 ? 0 : CV_MIXED_AXIS;
}

int cv_carries_broadcast(const cv_node *node, cv_axis_path path) {
    return path.axis + node->outputs[path.output]->shape.rank -
           node->inputs[path.input]->shape.rank;
}
