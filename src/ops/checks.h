/* What shape rules and lowerings demand of their inputs. */
#pragma once

#include <inttypes.h>

#include "ops/axes.h"

/* Returns from the calling function, with this message, unless `condition` holds. */
#define CV_REQUIRE(condition, ...)                                                                 \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return cv_fail(CONVOLT_INVALID_ARGUMENT, __VA_ARGS__);                                 \
    } while (0)

/* `role` names the value in the message. Each accepts NULL, for an input that is absent. */
cv_status cv_require_float(const cv_value *value, const char *role);
cv_status cv_require_number(const cv_value *value, const char *role);
cv_status cv_require_integer(const cv_value *value, const char *role); /* or bool */
cv_status cv_require_index(const cv_value *value, const char *role);   /* int64 or int32 */
cv_status cv_require_type(const cv_value *value, cv_type type, const char *role);
/* The second factor of a product may also be a float8 constant. */
cv_status cv_require_weights(const cv_value *value, cv_type type, const char *role);
cv_status cv_require_rank(const cv_value *value, int least, int most, const char *role);
cv_status cv_require_shape(const cv_value *value, const cv_shape *shape, const char *role);
cv_status cv_require_count(const cv_value *value, int64_t count, const char *role);
/* That the value broadcasts to `shape` without widening it. */
cv_status cv_require_fit(const cv_value *value, const cv_shape *shape, const char *role);

/* Sets an output's type and shape, and checks the shape. */
cv_status cv_set_output(cv_node *node, int index, cv_type type, const cv_shape *shape);
