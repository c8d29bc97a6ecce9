#include "labels.h"

static char *trim(char *text) {
    text += strspn(text, " \t");
    for (char *end = text + strlen(text); end > text && strchr(" \t", end[-1]);)
        *--end = '\0';
    return text;
}

static bool split_lines(labels *labels) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *rest = (char *)labels->content.bytes;
    if (strlen(rest) != labels->content.size)
        return fail("it is not UTF-8 text; save it as UTF-8");
    if (strncmp(rest, byte_order_mark, strlen(byte_order_mark)) == 0)
        rest += strlen(byte_order_mark);

    for (size_t line = 0; *rest; line++) {
        char *start = rest, *end = rest + strcspn(rest, "\r\n");
        rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        if (!is_utf8(start))
            return fail("line %zu is not UTF-8 text; save the file as UTF-8", line + 1);
        labels->names = grow(labels->names, line, sizeof(char *));
        labels->names[line] = trim(start);
        if (*labels->names[line])
            labels->count = line + 1; /* so blank lines at the end do not count */
    }
    return labels->count || fail("it has no labels");
}

bool labels_read(const char *path, labels *labels) {
    return (read_file(path, &labels->content) && split_lines(labels)) || fail_about(path);
}

void labels_free(labels *labels) {
    free(labels->content.bytes);
    free(labels->names);
}
