/* Writing JSON, an object on each line. */
#pragma once

#include "text.h"

typedef struct {
    FILE *file;
    char closers[8]; /* of what is open */
    int depth;
    bool after_value;
} json;

/* `key` is NULL for an item of an array, and for the outermost object. */
void json_object(json *out, const char *key);
void json_array(json *out, const char *key);
/* Closes the innermost object or array. The outermost ends the line. */
void json_end(json *out);

/* NULL becomes null. */
void json_string(json *out, const char *key, const char *text);
/* JSON has no NaN or infinity: they become null. */
void json_number(json *out, const char *key, double value);
void json_rounded(json *out, const char *key, double value, int decimals);
void json_integer(json *out, const char *key, int64_t value);
/* For a number that is already spelt out. */
void json_digits(json *out, const char *key, const char *digits);
void json_bool(json *out, const char *key, bool value);
void json_dims(json *out, const char *key, const int64_t *dims, int rank);
