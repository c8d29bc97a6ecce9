// The software twin of kernels/intrinsics/async_copy.cuh.
#pragma once
#include "warp.h"
static_assert(HAS_ASYNC_COPY, "this tier lacks these instructions");

DEVICE void copy_async(void *shared, const void *global) {
    machine->copy_async(shared, global, 16, 16);
}

DEVICE void end_copy_group() {
    machine->end_copy_group();
}

template <int PENDING>
DEVICE void wait_for_copies() {
    machine->wait_for_copies(PENDING);
}
