/* The check of a caller's inputs that reads none of their data. */
#pragma once

#include "runtime/session.h"

cv_status cv_session_check_shapes(const convolt_session *session, const convolt_tensor *inputs,
                                  size_t count);
