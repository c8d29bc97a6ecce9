/* Pooling along one axis. Lanes run along a row, or through several if no gaps part them. */
#include "backends/cpu/kernels/entries.h"

enum { VECTORS_TOGETHER = 4 };

INLINE vec fold_tap(bool maximum, int64_t tap, vec x, vec sum) {
    return tap == 0 ? x : maximum ? larger(sum, x) : sum + x;
}

INLINE void pool_vectors(bool maximum, const cv_pooling *work, const float *from, float *to,
                         int vectors, part lanes) {
    vec sums[VECTORS_TOGETHER];
    UNROLL
    for (int i = 0; i < vectors; i++)
        sums[i] = splat(maximum ? -INFINITY : 0);
    _Pragma("GCC unroll 3") for (int64_t tap = 0; tap < work->taps; tap++, from += work->tap_step) {
        UNROLL
        for (int i = 0; i < vectors; i++) {
            vec x = load_part(from + i * LANES, lanes);
            sums[i] = fold_tap(maximum, tap, x, sums[i]);
        }
    }
    UNROLL
    for (int i = 0; i < vectors; i++)
        store_part(to + i * LANES, maximum ? sums[i] : sums[i] * work->scale, lanes);
}

INLINE void pool_even_columns(bool maximum, const cv_pooling *work, const float *row, float *to) {
    for (int64_t i = 0; i < work->result.columns; i += LANES) {
        int64_t left = work->result.columns - i;
        part first = part_of(2 * left - 1), second = part_of(cv_max(0, 2 * left - 1 - LANES));
        const float *from = row + 2 * i;
        vec sum = splat(maximum ? -INFINITY : 0);
        _Pragma("GCC unroll 3") for (int64_t tap = 0; tap < work->taps;
                                     tap++, from += work->tap_step) {
            vec x = __builtin_shufflevector(load_part(from, first), load_part(from + LANES, second),
                                            EACH_LANE(EVEN_LANE, 2 * LANES));
            sum = fold_tap(maximum, tap, x, sum);
        }
        store_part(to + i, maximum ? sum : sum * work->scale, part_of(left));
    }
}

INLINE void pool_rows(bool maximum, cv_pooling work, int64_t taps) {
    work.taps = taps;
    cv_area to = work.result;
    if (work.skips_columns) {
        for (int64_t row = 0; row < to.rows; row++)
            pool_even_columns(maximum, &work, work.input + row * work.pitch,
                              to.data + row * to.pitch);
        return;
    }
    if (work.pitch == to.columns && to.pitch == to.columns)
        to = (cv_area){to.data, 0, 1, to.rows * to.columns};
    for (int64_t row = 0; row < to.rows; row++, work.input += work.pitch, to.data += to.pitch) {
        int64_t i = 0;
        for (; i + VECTORS_TOGETHER * LANES <= to.columns; i += VECTORS_TOGETHER * LANES)
            pool_vectors(maximum, &work, work.input + i, to.data + i, VECTORS_TOGETHER,
                         part_of(LANES));
        for (; i < to.columns; i += LANES)
            pool_vectors(maximum, &work, work.input + i, to.data + i, 1, part_of(to.columns - i));
    }
}

INLINE void pool(bool maximum, const cv_pooling *work) {
    if (work->taps == 2)
        pool_rows(maximum, *work, 2);
    else if (work->taps == 3)
        pool_rows(maximum, *work, 3);
    else
        pool_rows(maximum, *work, work->taps);
}

void KERNEL(pool)(const cv_pooling *pooling) {
    if (pooling->kind == CV_SLIDE_MAX)
        pool(true, pooling);
    else
        pool(false, pooling);
}
