/* Work that must leave no trace in this process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Calls `fill` on a forked child's copy of `bytes`, and brings that copy back. False, with `bytes`
 * in any state, if the child could not be made or did not answer in time. */
bool cv_fill_in_child(void (*fill)(void *bytes), void *bytes, size_t size);
