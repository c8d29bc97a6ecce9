#include "report.h"

#include <errno.h>
#include <stdarg.h>
#include <time.h>

static _Thread_local char cause[8192];

void set_failure(const char *format, ...) {
    char message[sizeof cause]; /* an argument may be the last cause */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(cause, message, strlen(message) + 1);
}

bool check(convolt_status status) {
    return status == CONVOLT_OK || fail("%s", convolt_error_message());
}

bool fail_about(const char *subject) {
    return fail("%s: %s", subject, failure());
}

const char *failure(void) {
    return cause;
}

bool flush_output(void) {
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           fail("cannot write to standard output: %s", strerror(errno));
}

static void print_message(const char *message) {
    fflush(stdout);
    fputs("convolt: ", stderr);
    print_text(stderr, message);
    fputc('\n', stderr);
}

void print_failure(void) {
    print_message(cause);
}

void print_notice(const convolt_session *session) {
    if (convolt_session_notice(session))
        print_message(convolt_session_notice(session));
}

static void *or_exit(void *memory) {
    if (!memory) {
        fputs("convolt: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return memory;
}

void *allocate(size_t count, size_t size) {
    return or_exit(calloc(count + 1, size));
}

void *grow(void *array, size_t count, size_t size) {
    bool is_full = (count & (count - 1)) == 0;
    return is_full ? or_exit(reallocarray(array, count ? 2 * count : 1, size)) : array;
}

char *format_text(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_exit(length < 0 ? NULL : text);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
