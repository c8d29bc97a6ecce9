/* Environment variables. */
#pragma once

#include <stdlib.h>

/* NULL if it is unset or empty, or the process is set-uid. */
static inline const char *cv_setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}
