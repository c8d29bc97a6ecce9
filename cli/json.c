#include "json.h"

#include <inttypes.h>
#include <math.h>

static FILE *begin_value(json *out, const char *key) {
    if (out->after_value)
        fputs(", ", out->file);
    if (key) {
        print_quoted(out->file, key);
        fputs(": ", out->file);
    }
    out->after_value = true;
    return out->file;
}

static void open_with(json *out, const char *key, const char brackets[2]) {
    fputc(brackets[0], begin_value(out, key));
    out->closers[out->depth++] = brackets[1];
    out->after_value = false;
}

void json_object(json *out, const char *key) {
    open_with(out, key, "{}");
}

void json_array(json *out, const char *key) {
    open_with(out, key, "[]");
}

void json_end(json *out) {
    fputc(out->closers[--out->depth], out->file);
    out->after_value = out->depth > 0;
    if (!out->depth)
        fputc('\n', out->file);
}

void json_string(json *out, const char *key, const char *text) {
    if (text)
        print_quoted(begin_value(out, key), text);
    else
        fputs("null", begin_value(out, key));
}

static void write_real(json *out, const char *key, const char *format, int digits, double value) {
    if (isfinite(value))
        fprintf(begin_value(out, key), format, digits, value);
    else
        json_string(out, key, NULL);
}

void json_number(json *out, const char *key, double value) {
    write_real(out, key, "%.*g", fabs(value) < 1e9 && value == (float)value ? 9 : 17, value);
}

void json_rounded(json *out, const char *key, double value, int decimals) {
    write_real(out, key, "%.*f", decimals, value);
}

void json_integer(json *out, const char *key, int64_t value) {
    fprintf(begin_value(out, key), "%" PRId64, value);
}

void json_digits(json *out, const char *key, const char *digits) {
    fputs(digits, begin_value(out, key));
}

void json_bool(json *out, const char *key, bool value) {
    fputs(value ? "true" : "false", begin_value(out, key));
}

void json_dims(json *out, const char *key, const int64_t *dims, int rank) {
    json_array(out, key);
    for (int axis = 0; axis < rank; axis++)
        json_integer(out, NULL, dims[axis]);
    json_end(out);
}
