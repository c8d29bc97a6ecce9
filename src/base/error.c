#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[CV_MESSAGE_BYTES];

const char *convolt_error_message(void) {
    return message;
}

/* Formats into a copy, since an argument may be the current message. */
static void replace_message(const char *format, va_list arguments, bool keep_cause) {
    char text[CV_MESSAGE_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    if (keep_cause) {
        size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, ": %.*s", (int)sizeof text - 3, message);
    }
    memcpy(message, text, strlen(text) + 1);
}

void cv_set_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    replace_message(format, arguments, false);
    va_end(arguments);
}

/* Puts "context: " before the message of a failure. Success passes through. */
cv_status cv_add_context(cv_status status, const char *format, ...) {
    if (status == CONVOLT_OK)
        return status;
    va_list arguments;
    va_start(arguments, format);
    replace_message(format, arguments, true);
    va_end(arguments);
    return status;
}
