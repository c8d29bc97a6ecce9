/* Turns kernel source into a binary for one card. */
#pragma once

#include <limits.h>

#include "backends/gpu/drivers/api.h"
#include "base/disk_cache.h"

enum { CV_MAX_COMPILER_OPTIONS = 8 };

typedef struct cv_compiler cv_compiler;

struct cv_compiler {
    /* Safe from several threads. Adds the compiler's messages to `log`. */
    cv_status (*compile)(const cv_compiler *compiler, const char *source, cv_binary *binary,
                         cv_text *log);
    cv_rtc_api rtc;             /* unused by a compiler that is a program */
    const char *prefix, *fetch; /* see cv_compiler_from_library */
    bool parses_serially;       /* see compiler_clones.h */
    char path[PATH_MAX];        /* of the library or program */
    char target[48];            /* the option that names the architecture */
    const char *options[CV_MAX_COMPILER_OPTIONS];
    int option_count;
};

/* Binds an NVRTC-like library, whose binary is fetched by `prefix` + `fetch`. */
cv_status cv_compiler_from_library(cv_compiler *compiler, void *library, const char *prefix,
                                   const char *fetch);
/* Selects a program that takes clang's arguments. If it is not there, adds its path to `tried`. */
bool cv_compiler_from_program(cv_compiler *compiler, const char *folder, const char *name,
                              cv_text *tried);
void cv_compiler_add_option(cv_compiler *compiler, const char *option);
/* Adds one line that changes whenever the compiler or its options do. */
void cv_compiler_identify(const cv_compiler *compiler, cv_text *text);
