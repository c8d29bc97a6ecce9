#include "ops/checks.h"

static cv_status refuse_type(const cv_value *value, const char *role, const char *wanted) {
    return cv_fail(CONVOLT_UNSUPPORTED, "%s must be %s, not %s", role, wanted,
                   cv_type_name(value->type));
}

cv_status cv_require_float(const cv_value *value, const char *role) {
    if (value && !cv_type_is_float(value->type))
        return refuse_type(value, role, "of a float type");
    return CONVOLT_OK;
}

cv_status cv_require_number(const cv_value *value, const char *role) {
    if (value && value->type == CV_BOOL)
        return refuse_type(value, role, "of a numeric type");
    return CONVOLT_OK;
}

cv_status cv_require_integer(const cv_value *value, const char *role) {
    if (value && cv_type_is_float(value->type))
        return refuse_type(value, role, "of an integer type");
    return CONVOLT_OK;
}

cv_status cv_require_index(const cv_value *value, const char *role) {
    if (value && value->type != CV_INT64 && value->type != CV_INT32)
        return refuse_type(value, role, "int64 or int32");
    return CONVOLT_OK;
}

cv_status cv_require_type(const cv_value *value, cv_type type, const char *role) {
    CV_REQUIRE(!value || value->type == type, "%s must be %s, not %s", role, cv_type_name(type),
               cv_type_name(value->type));
    return CONVOLT_OK;
}

cv_status cv_require_weights(const cv_value *value, cv_type type, const char *role) {
    return value->constant && value->type == CV_FLOAT8 ? CONVOLT_OK
                                                       : cv_require_type(value, type, role);
}

cv_status cv_require_rank(const cv_value *value, int least, int most, const char *role) {
    if (!value || (value->shape.rank >= least && value->shape.rank <= most))
        return CONVOLT_OK;
    cv_shape_text shape = cv_shape_print(&value->shape);
    CV_REQUIRE(least != most, "%s must have rank %d, but has shape %s", role, least, shape.chars);
    return cv_fail(CONVOLT_INVALID_ARGUMENT, "%s must have rank %d to %d, but has shape %s", role,
                   least, most, shape.chars);
}

cv_status cv_require_shape(const cv_value *value, const cv_shape *shape, const char *role) {
    CV_REQUIRE(!value || cv_shape_equal(&value->shape, shape), "%s must have shape %s, not %s",
               role, cv_shape_print(shape).chars, cv_shape_print(&value->shape).chars);
    return CONVOLT_OK;
}

cv_status cv_require_count(const cv_value *value, int64_t count, const char *role) {
    CV_REQUIRE(!value || cv_shape_count(&value->shape) == count,
               "%s must have %" PRId64 " element%s, but has shape %s", role, count,
               count == 1 ? "" : "s", cv_shape_print(&value->shape).chars);
    return CONVOLT_OK;
}

cv_status cv_require_fit(const cv_value *value, const cv_shape *shape, const char *role) {
    if (!value)
        return CONVOLT_OK;
    cv_shape joint = *shape;
    CV_REQUIRE(cv_shape_broadcast(&joint, &value->shape) == CONVOLT_OK &&
                   cv_shape_equal(&joint, shape),
               "%s has shape %s, which does not broadcast to %s", role,
               cv_shape_print(&value->shape).chars, cv_shape_print(shape).chars);
    return CONVOLT_OK;
}

cv_status cv_set_output(cv_node *node, int index, cv_type type, const cv_shape *shape) {
    CV_REQUIRE(index < node->output_count, "output %d is missing", index);
    CV_TRY(cv_shape_check(shape));
    node->outputs[index]->type = type;
    node->outputs[index]->shape = *shape;
    return CONVOLT_OK;
}
