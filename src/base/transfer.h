/* Whole reads and writes of a file descriptor, through interruptions and short counts. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool cv_read_fully(int file, void *bytes, size_t size);
bool cv_write_fully(int file, const void *bytes, size_t size);
