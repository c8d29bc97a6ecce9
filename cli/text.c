#include "text.h"

#include <inttypes.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

/* Returns the length of the first character. A stray byte is one long, and decodes to WEOF. */
static size_t decode(const char *text, wint_t *character) {
    wchar_t wide;
    size_t length = mbrtowc(&wide, text, strnlen(text, 4), &(mbstate_t){0});
    bool valid = length <= 4 && wide <= 0x10FFFF;
    *character = valid ? (wint_t)wide : WEOF;
    return valid ? length : 1;
}

bool is_utf8(const char *text) {
    wint_t character = 0;
    while (*text && character != WEOF)
        text += decode(text, &character);
    return character != WEOF;
}

static bool reorders_text(wint_t character) {
    return (character >= 0x202A && character <= 0x202E) ||
           (character >= 0x2066 && character <= 0x2069);
}

int print_text(FILE *file, const char *text) {
    int columns = 0;
    for (size_t length; *text; text += length) {
        wint_t character;
        length = decode(text, &character);
        if (iswprint(character) && !reorders_text(character)) {
            fwrite(text, 1, length, file);
            columns += wcwidth((wchar_t)character);
        } else {
            for (size_t i = 0; i < length; i++)
                columns += fprintf(file, "\\x%02x", (unsigned char)text[i]);
        }
    }
    return columns;
}

void print_column(const char *text, int width) {
    int columns = print_text(stdout, text);
    printf("%*s", columns < width ? width - columns : 1, "");
}

void print_quoted(FILE *file, const char *text) {
    fputc('"', file);
    for (size_t length; *text; text += length) {
        wint_t character;
        length = decode(text, &character);
        if (character == WEOF)
            fputs("\\ufffd", file);
        else if (character == '"' || character == '\\')
            fprintf(file, "\\%c", *text);
        else if (iswcntrl(character) || reorders_text(character))
            fprintf(file, "\\u%04x", character);
        else
            fwrite(text, 1, length, file);
    }
    fputc('"', file);
}

short_text dims_text(const int64_t *dims, int rank) {
    short_text text = {"scalar"};
    for (int axis = 0, used = 0; axis < rank; axis++)
        used += sprintf(text.chars + used, "%s%" PRId64, axis ? "x" : "", dims[axis]);
    return text;
}

short_text amount_text(double amount, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", NULL};
    size_t prefix = 0;
    for (; amount >= 999.5 && prefixes[prefix + 1]; prefix++)
        amount /= 1000;
    short_text text;
    snprintf(text.chars, sizeof text.chars, "%.3g %s%s", amount, prefixes[prefix], unit);
    return text;
}

short_text time_text(double seconds) {
    short_text text;
    if (seconds < 1e-3)
        snprintf(text.chars, sizeof text.chars, "%.1f us", seconds * 1e6);
    else if (seconds < 1)
        snprintf(text.chars, sizeof text.chars, "%.3f ms", seconds * 1e3);
    else
        snprintf(text.chars, sizeof text.chars, "%.3f s", seconds);
    return text;
}
