#include "base/text.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

static bool reserve(cv_text *text, size_t extra) {
    if (text->length + extra < text->capacity)
        return true;
    size_t capacity = 2 * (text->length + extra) + 1;
    char *chars = cv_resize(text->chars, capacity);
    if (!chars) {
        text->status = CONVOLT_OUT_OF_MEMORY;
        return false;
    }
    text->chars = chars;
    text->capacity = capacity;
    return true;
}

void cv_text_append(cv_text *text, const char *string) {
    size_t length = strlen(string);
    if (text->status != CONVOLT_OK || !reserve(text, length))
        return;
    memcpy(text->chars + text->length, string, length + 1);
    text->length += length;
}

void cv_text_add_list(cv_text *text, const char *format, va_list arguments) {
    enum { USUAL_LENGTH = 255 };
    size_t length = USUAL_LENGTH;
    if (!strchr(format, '%')) {
        cv_text_append(text, format);
        return;
    }
    while (text->status == CONVOLT_OK && reserve(text, length)) {
        size_t room = text->capacity - text->length;
        va_list copy;
        va_copy(copy, arguments);
        int printed = vsnprintf(text->chars + text->length, room, format, copy);
        va_end(copy);
        length = printed > 0 ? (size_t)printed : 0;
        if (length < room) {
            text->length += length;
            return;
        }
    }
}

void cv_text_add(cv_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cv_text_add_list(text, format, arguments);
    va_end(arguments);
}

const char *cv_text_string(const cv_text *text) {
    return text->length ? text->chars : "";
}

void cv_text_free(cv_text *text) {
    cv_free(text->chars);
    *text = (cv_text){0};
}
