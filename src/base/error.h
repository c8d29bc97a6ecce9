/* Failures: a status to return, and a message kept for each thread. */
#pragma once

#include "convolt.h"

typedef convolt_status cv_status;

#define CV_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define CV_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define CV_MESSAGE_BYTES 4096

CV_PRINTF(1) void cv_set_message(const char *format, ...);
CV_PRINTF(2) cv_status cv_add_context(cv_status status, const char *format, ...);

/* Sets the message and yields `code`. A macro, so that static analysis sees the code. */
#define cv_fail(code, ...) (cv_set_message(__VA_ARGS__), (code))

/* Returns from the calling function if `call` fails. */
#define CV_TRY(call)                                                                               \
    do {                                                                                           \
        cv_status tried_ = (call);                                                                 \
        if (tried_ != CONVOLT_OK)                                                                  \
            return tried_;                                                                         \
    } while (0)

/* Returns from the calling function if an allocation gave NULL; the allocator set the message. */
#define CV_TRY_ALLOC(pointer)                                                                      \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return CONVOLT_OUT_OF_MEMORY;                                                          \
    } while (0)
