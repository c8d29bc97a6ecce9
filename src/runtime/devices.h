/* Chooses a back end by the name of its device. */
#pragma once

#include "runtime/backend.h"

/* `options` may be NULL. */
cv_status cv_backend_create(const convolt_options *options, cv_backend **backend);
