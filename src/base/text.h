/* A growing string. All zeros is an empty one. */
#pragma once

#include <stdarg.h>

#include "base/error.h"

typedef struct {
    char *chars;
    size_t length, capacity;
    cv_status status; /* the first failure; later appends do nothing */
} cv_text;

CV_PRINTF(2) void cv_text_add(cv_text *text, const char *format, ...);
void cv_text_append(cv_text *text, const char *string);
void cv_text_add_list(cv_text *text, const char *format, va_list arguments);
/* Never NULL. */
const char *cv_text_string(const cv_text *text);
void cv_text_free(cv_text *text);
