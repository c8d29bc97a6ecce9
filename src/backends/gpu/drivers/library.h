/* Finding a vendor's shared libraries and their symbols. */
#pragma once

#include "base/settings.h"
#include "base/text.h"

/* Opens the file whose path is printed from `format`. On failure, adds the path and the reason to
 * `tried`. Libraries stay loaded: drivers do not survive being unloaded. */
CV_PRINTF(2) void *cv_library_open(cv_text *tried, const char *format, ...);

/* Offers `adopt` each libNAME.so.MAJOR of CUDA's, or NULL, until it takes one: from NVIDIA's wheel
 * (in the folder `wheel`, for CUDA 12), the loader's path, and the toolkits. */
bool cv_library_search_cuda(const char *name, const char *wheel, int major,
                            bool (*adopt)(void *context, void *library), void *context,
                            cv_text *tried);

/* Stores the address of the symbol `prefix` + `name` in the function pointer at `slot`. */
cv_status cv_library_bind(void *library, const char *prefix, const char *name, void *slot);

/* The file that `address` was loaded from, or "". */
const char *cv_library_path(const void *address);
