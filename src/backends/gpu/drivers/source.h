/* The embedded kernel files, and the self-contained source that a compiler is given. */
#pragma once

#include "base/text.h"

typedef struct {
    const char *path; /* within kernels/ */
    const char *text;
} cv_kernel_file;

/* Ends with a NULL path. */
extern const cv_kernel_file cv_kernel_files[];

/* Adds `source` to `text`, with each line `#include "path"` replaced by that file. So no compiler
 * needs a search path, and a kernel's cache key covers just the files that it uses. A file's
 * `#pragma once` becomes a guard such as INCLUDED_intrinsics_sm80_cuh. */
cv_status cv_expand_source(cv_text *text, const char *name, const char *source);
