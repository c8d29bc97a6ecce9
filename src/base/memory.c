#include "base/memory.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/numbers.h"

/* Blocks double in size, since a model may make thousands of small regions. */
enum { FIRST_BLOCK_BYTES = 1024, LARGEST_BLOCK_BYTES = 32 * 1024 };
enum { HUGE_PAGE = 2 << 20 };

struct cv_region_block {
    struct cv_region_block *older;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

static void *reported(void *memory, double bytes) {
    if (!memory)
        cv_set_message("out of memory: %.0f bytes were needed", bytes);
    return memory;
}

void *cv_alloc(size_t count, size_t size) {
    return reported(calloc(count ? count : 1, size ? size : 1), (double)count * (double)size);
}

/* Huge pages are much quicker to touch for the first time, and spare layers the wait for address
 * translation. They are only advice. */
static void *alloc_aligned(size_t bytes, size_t alignment) {
    void *memory = NULL;
    if (posix_memalign(&memory, alignment, bytes ? bytes : 1))
        return reported(NULL, (double)bytes);
    size_t lead = -(uintptr_t)memory % HUGE_PAGE;
    if (bytes >= lead + HUGE_PAGE)
        madvise((char *)memory + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

void *cv_alloc_data(size_t bytes) {
    return alloc_aligned(bytes, bytes >= HUGE_PAGE ? HUGE_PAGE : CV_DATA_ALIGNMENT);
}

/* glibc maps a block anew each time if it asks for a wide alignment. */
void *cv_alloc_result(size_t bytes) {
    return alloc_aligned(bytes, CV_DATA_ALIGNMENT);
}

void *cv_resize(void *memory, size_t bytes) {
    return reported(realloc(memory, bytes ? bytes : 1), (double)bytes);
}

void cv_free(void *memory) {
    free(memory);
}

void *cv_region_alloc(cv_region *region, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        return reported(NULL, (double)count * (double)size);
    bytes = (size_t)cv_round_up((int64_t)bytes, alignof(max_align_t));

    struct cv_region_block *block = region->newest;
    if (!block || block->capacity - block->used < bytes) {
        int64_t usual = block ? 2 * (int64_t)block->capacity : FIRST_BLOCK_BYTES;
        size_t capacity = (size_t)cv_max((int64_t)bytes, cv_min(usual, LARGEST_BLOCK_BYTES));
        block = cv_alloc(1, sizeof *block + capacity);
        if (!block)
            return NULL;
        block->older = region->newest;
        block->capacity = capacity;
        region->newest = block;
    }
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

void *cv_region_copy(cv_region *region, const void *source, size_t bytes) {
    void *copy = cv_region_alloc(region, bytes, 1);
    if (copy && bytes)
        memcpy(copy, source, bytes);
    return copy;
}

char *cv_region_string(cv_region *region, const char *text, size_t length) {
    char *copy = cv_region_alloc(region, length + 1, 1);
    if (copy && length)
        memcpy(copy, text, length);
    return copy;
}

void cv_region_free(cv_region *region) {
    while (region->newest) {
        struct cv_region_block *older = region->newest->older;
        cv_free(region->newest);
        region->newest = older;
    }
}
