/* Host memory. Every allocator here returns NULL, with the error message set, on failure. */
#pragma once

#include "base/error.h"

#define CV_DATA_ALIGNMENT 64

/* Zeroed. */
void *cv_alloc(size_t count, size_t size);
/* Not zeroed; aligned to CV_DATA_ALIGNMENT. */
void *cv_alloc_data(size_t bytes);
/* The same, for a block that each run allocates and its caller frees. */
void *cv_alloc_result(size_t bytes);
/* On failure `memory` is untouched. */
void *cv_resize(void *memory, size_t bytes);
void cv_free(void *memory);

/* Many small zeroed allocations that are freed together. All zeros is an empty region. */
typedef struct {
    struct cv_region_block *newest;
} cv_region;

void *cv_region_alloc(cv_region *region, size_t count, size_t size);
void *cv_region_copy(cv_region *region, const void *source, size_t bytes);
/* Copies `length` bytes and ends them with a NUL. */
char *cv_region_string(cv_region *region, const char *text, size_t length);
void cv_region_free(cv_region *region);
