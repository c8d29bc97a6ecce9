#include "detect/metadata.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

const char *cv_property(const convolt_model_info *model, const char *key) {
    for (size_t i = 0; i < model->property_count; i++)
        if (strcmp(model->properties[i].key, key) == 0)
            return model->properties[i].value;
    return "";
}

/* Moves past `mark` and the blanks around it, if it is next. */
static bool skip(const char **text, char mark) {
    static const char blanks[] = " \t\r\n";
    *text += strspn(*text, blanks);
    if (**text != mark)
        return false;
    *text += 1 + strspn(*text + 1, blanks);
    return true;
}

static char *put_utf8(char *out, uint32_t code) {
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    if (!code || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        code = 0xfffd;
    int followers = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[followers] | code >> 6 * followers);
    while (followers--)
        *out++ = (char)(0x80 | (code >> 6 * followers & 0x3f));
    return out;
}

/* `*text` is after the backslash. The result is never longer than the escape. */
static char *unescape(const char **text, char *out) {
    char kind = *(*text)++, digits[9] = "";
    size_t count = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
    if (count && strspn(*text, "0123456789abcdefABCDEF") >= count) {
        memcpy(digits, *text, count);
        *text += count;
        return put_utf8(out, (uint32_t)strtoul(digits, NULL, 16));
    }
    *out = kind == 'n' ? '\n' : kind == 'r' ? '\r' : kind == 't' ? '\t' : kind;
    return out + 1;
}

static bool read_string(const char **text, char **out) {
    char quote = **text;
    if (quote != '\'' && quote != '"')
        return false;
    for (++*text; **text && **text != quote;) {
        char next = *(*text)++;
        if (next == '\\' && **text)
            *out = unescape(text, *out);
        else
            *(*out)++ = next;
    }
    *(*out)++ = '\0';
    return skip(text, quote);
}

/* JSON puts it in quotes. */
static bool read_key(const char **text, size_t expected) {
    bool quoted = skip(text, '"');
    char *end;
    if (!isdigit((unsigned char)**text) || strtoull(*text, &end, 10) != expected)
        return false;
    *text = end;
    return (!quoted || skip(text, '"')) && skip(text, ':');
}

cv_status cv_read_class_names(const char *text, cv_region *region, const char *const **names,
                              size_t *count) {
    size_t length = strlen(text), found = 0;
    const char **list = cv_region_alloc(region, length / 2 + 1, sizeof *list);
    char *out = cv_region_alloc(region, length + 1, 1);
    CV_TRY_ALLOC(list && out);
    *names = list;
    *count = 0;
    bool keyed = skip(&text, '{');
    if (!keyed && !skip(&text, '['))
        return CONVOLT_OK;
    do {
        list[found] = out;
        if ((keyed && !read_key(&text, found)) || !read_string(&text, &out))
            return CONVOLT_OK;
        found++;
    } while (skip(&text, ','));
    *count = skip(&text, keyed ? '}' : ']') ? found : 0;
    return CONVOLT_OK;
}
