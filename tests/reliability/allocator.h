/* Stands between the library and the C allocator, by the linker's --wrap, to count and refuse. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

typedef struct {
    atomic_int_fast64_t calls;        /* requests so far */
    atomic_int_fast64_t failing_call; /* the request to refuse, counted from 1; 0 for none */
    atomic_int_fast64_t live_bytes, peak_bytes;
    atomic_int_fast64_t byte_limit; /* on live_bytes; 0 for none */
} allocator_state;

extern allocator_state allocator;
