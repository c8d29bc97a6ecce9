/* What every part of the command needs: failures, small allocations and the clock. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convolt.h"
#include "json.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

/* Functions of the command return false after a failure, and keep its cause for each thread. */
PRINTF(1) void set_failure(const char *format, ...);
#define fail(...) (set_failure(__VA_ARGS__), false)
/* Fails with the library's message unless `status` is success. */
bool check(convolt_status status);
/* Puts "subject: " before the cause, and returns false. */
bool fail_about(const char *subject);
const char *failure(void);
bool flush_output(void);
void print_failure(void);
/* Says why the session is not on a GPU that is present, if that is so. */
void print_notice(const convolt_session *session);

/* For small things. These end the command if memory runs out. */
void *allocate(size_t count, size_t size);
void *grow(void *array, size_t count, size_t size); /* makes room for item number `count` */
PRINTF(1) char *format_text(const char *format, ...);

double seconds_now(void);
