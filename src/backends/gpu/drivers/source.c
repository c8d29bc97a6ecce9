#include "backends/gpu/drivers/source.h"

#include <ctype.h>
#include <string.h>

enum { MAX_INCLUDE_DEPTH = 16 };

static const char include_line[] = "#include \"";
static const char once_line[] = "#pragma once";

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static cv_status expand(cv_text *text, const char *name, const char *source, int depth);

static cv_status add_file(cv_text *text, const char *path, int depth) {
    size_t length = strcspn(path, "\"\n");
    for (const cv_kernel_file *file = cv_kernel_files; file->path; file++)
        if (strlen(file->path) == length && memcmp(file->path, path, length) == 0)
            return expand(text, file->path, file->text, depth + 1);
    return cv_fail(CONVOLT_DEVICE_ERROR, "there is no kernel file %.*s", (int)length, path);
}

static void open_guard(cv_text *text, const char *name) {
    char guard[128] = {0};
    for (size_t i = 0; name[i] && i + 1 < sizeof guard; i++)
        guard[i] = isalnum((unsigned char)name[i]) ? name[i] : '_';
    cv_text_add(text, "#ifndef INCLUDED_%s\n#define INCLUDED_%s\n", guard, guard);
}

static cv_status expand(cv_text *text, const char *name, const char *source, int depth) {
    if (depth > MAX_INCLUDE_DEPTH)
        return cv_fail(CONVOLT_DEVICE_ERROR, "the kernel file %s includes itself", name);
    cv_text_add(text, "#line 1 \"%s\"\n", name);
    bool is_guarded = false;
    const char *pending = source;
    int number = 1;
    for (const char *line = source, *next = NULL; *line; line = next, number++) {
        next = strchrnul(line, '\n');
        next += *next == '\n';
        bool is_include = starts_with(line, include_line), is_once = starts_with(line, once_line);
        /* A skipped branch may have held #line directives, so the count restarts after it too. */
        bool ends_branch = starts_with(line, "#else") || starts_with(line, "#endif");
        if (!is_include && !is_once && !ends_branch)
            continue;
        cv_text_add(text, "%.*s", (int)((ends_branch ? next : line) - pending), pending);
        pending = next;
        if (is_include) {
            CV_TRY(add_file(text, line + strlen(include_line), depth));
        } else if (is_once) {
            open_guard(text, name);
            is_guarded = true;
        }
        cv_text_add(text, "#line %d \"%s\"\n", number + 1, name);
    }
    cv_text_add(text, "%s\n%s", pending, is_guarded ? "#endif\n" : "");
    return text->status;
}

cv_status cv_expand_source(cv_text *text, const char *name, const char *source) {
    return expand(text, name, source, 0);
}
