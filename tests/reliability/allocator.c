#include "allocator.h"

#include <errno.h>
#include <malloc.h>
#include <stdbool.h>
#include <stddef.h>

allocator_state allocator;

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t bytes);
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
void __real_free(void *memory);

static bool refuses(double bytes) {
    double limit = (double)allocator.byte_limit;
    bool refused = ++allocator.calls == allocator.failing_call ||
                   (limit > 0 && (double)allocator.live_bytes + bytes > limit);
    if (refused)
        errno = ENOMEM;
    return refused;
}

static void *counted(void *memory) {
    allocator.live_bytes += (int64_t)malloc_usable_size(memory);
    int64_t live = allocator.live_bytes;
    if (live > allocator.peak_bytes)
        allocator.peak_bytes = live;
    return memory;
}

void *__wrap_malloc(size_t bytes) {
    return refuses((double)bytes) ? NULL : counted(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t size) {
    return refuses((double)count * (double)size) ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *memory, size_t bytes) {
    size_t before = malloc_usable_size(memory);
    void *moved = refuses((double)bytes) ? NULL : counted(__real_realloc(memory, bytes));
    if (moved)
        allocator.live_bytes -= (int64_t)before;
    return moved;
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    int error = refuses((double)bytes) ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
    if (!error)
        counted(*memory);
    return error;
}

void __wrap_free(void *memory) {
    allocator.live_bytes -= (int64_t)malloc_usable_size(memory);
    __real_free(memory);
}
