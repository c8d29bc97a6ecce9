/* The check of a caller's inputs that reads none of their data. */
#pragma once

#include "runtime/session.h"

cv_status cv_session_check_shapes(const convolt_session *session, const convolt_tensor *inputs,
                                  size_t count);

/* Whether checked inputs have other than the one row that the model was exported for. */
static inline bool cv_session_is_widened_for(const convolt_session *session,
                                             const convolt_tensor *inputs) {
    return session->opens_batch && inputs->dims[0] != 1;
}
