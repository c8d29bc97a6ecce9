/* Indices that a run supplies. */
#pragma once

#include "backends/cpu/layers/kind.h"

#define CV_INDICES_TOGETHER 512

/* Turns the first row of `indices` into multiples of `stride`, plus any `bases`. If one is out of
 * range for `size`, tells the frame, and returns false. */
static inline bool cv_resolve_indices(const cv_frame *frame, const cv_block *indices, int64_t count,
                                      int64_t size, int64_t stride, const int64_t *bases,
                                      int64_t *offsets) {
    bool valid = frame->kernels->resolve(indices, count, size, stride, bases, offsets);
    if (!valid)
        atomic_store(frame->bad_index, true);
    return valid;
}
