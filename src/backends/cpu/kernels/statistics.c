/* Sums and extremes of slices, and rescaling by them. Lanes run across slices that are adjacent,
 * and otherwise along each slice. Sums are taken in batches, which keeps long ones accurate. */
#include "backends/cpu/kernels/entries.h"

enum { BATCH_ROWS = 32, BATCH_FLOATS = 256 * LANES };

/* A minimum is taken as the largest negative. */
INLINE bool is_extreme(cv_fold fold) {
    return fold == CV_FOLD_MAX || fold == CV_FOLD_MIN;
}

INLINE vec identity(cv_fold fold) {
    return splat(is_extreme(fold) ? -INFINITY : 0);
}

INLINE vec term(cv_fold fold, vec x, vec centre) {
    switch (fold) {
    case CV_FOLD_MIN: return -x;
    case CV_FOLD_SQUARES: return (x - centre) * (x - centre);
    case CV_FOLD_EXPONENTIALS: return exponential(x - centre);
    case CV_FOLD_TIES: return choose(x - centre == 0, splat(1), splat(0));
    case CV_FOLD_OTHER_EXPONENTIALS:
        return choose(x - centre == 0, splat(0), exponential(x - centre));
    default: return x;
    }
}

INLINE vec merge(cv_fold fold, vec a, vec b) {
    return is_extreme(fold) ? larger(a, b) : a + b;
}

INLINE void fold_across(cv_fold fold, cv_slices slices, const float *centres, float *results) {
    for (int64_t first = 0; first < slices.length; first += BATCH_ROWS) {
        int64_t rows = cv_min(BATCH_ROWS, slices.length - first);
        for (int64_t i = 0; i < slices.count; i += LANES) {
            part lanes = part_of(slices.count - i);
            vec centre = centres ? load_part(centres + i, lanes) : splat(0), sum = identity(fold);
            const float *from = slices.data + first * slices.step + i;
            for (int64_t row = 0; row < rows; row++, from += slices.step)
                sum = merge(fold, sum, term(fold, load_part(from, lanes), centre));
            if (first > 0)
                sum = merge(fold, sum, load_part(results + i, lanes));
            store_part(results + i, sum, lanes);
        }
    }
}

INLINE vec fold_run(cv_fold fold, const float *from, int64_t length, vec centre) {
    vec sum = identity(fold);
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        sum = merge(fold, sum, term(fold, load(from + i), centre));
    if (i < length) {
        vec last = term(fold, load_part(from + i, part_of(length - i)), centre);
        sum = merge(fold, sum, choose(lane_numbers() < (int)(length - i), last, identity(fold)));
    }
    return sum;
}

INLINE float fold_along(cv_fold fold, cv_slices slice, vec centre) {
    vec total = identity(fold);
    for (int64_t i = 0; i < slice.length; i += BATCH_FLOATS)
        total =
            merge(fold, total,
                  fold_run(fold, slice.data + i, cv_min(BATCH_FLOATS, slice.length - i), centre));
    return is_extreme(fold) ? largest_lane(total) : sum_of_lanes(total);
}

INLINE void fold_slices(cv_fold fold, cv_slices slices, const float *centres, float *results) {
    if (slices.step != 1)
        fold_across(fold, slices, centres, results);
    else
        for (int64_t i = 0; i < slices.count; i++, slices.data += slices.stride)
            results[i] = fold_along(fold, slices, splat(centres ? centres[i] : 0));
    for (int64_t i = 0; fold == CV_FOLD_MIN && i < slices.count; i++)
        results[i] = -results[i];
}

void KERNEL(fold)(cv_fold fold, const cv_slices *slices, const float *centres, float *results) {
    switch (fold) {
    case CV_FOLD_SUM: fold_slices(CV_FOLD_SUM, *slices, NULL, results); break;
    case CV_FOLD_MAX: fold_slices(CV_FOLD_MAX, *slices, NULL, results); break;
    case CV_FOLD_MIN: fold_slices(CV_FOLD_MIN, *slices, NULL, results); break;
    case CV_FOLD_SQUARES: fold_slices(CV_FOLD_SQUARES, *slices, centres, results); break;
    case CV_FOLD_EXPONENTIALS: fold_slices(CV_FOLD_EXPONENTIALS, *slices, centres, results); break;
    default: fold_slices(fold, *slices, centres, results);
    }
}

INLINE vec rescaled(bool exponentiate, vec x, vec centre, vec scale, vec shift) {
    return multiply_add(exponentiate ? exponential(x - centre) : x - centre, scale, shift);
}

static void rescale_across(cv_rescaling by, const float *from, float *to, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        part lanes = part_of(count - i);
        vec x =
            rescaled(by.exponentiate, load_part(from + i, lanes), load_part(by.centres + i, lanes),
                     load_part(by.scales + i, lanes), load_part(by.shifts + i, lanes));
        store_part(to + i, x, lanes);
    }
}

static void rescale_along(cv_rescaling by, int64_t slice, const float *from, float *to,
                          int64_t length) {
    vec centre = splat(by.centres[slice]), scale = splat(by.scales[slice]);
    vec shift = splat(by.shifts[slice]);
    for (int64_t i = 0; i < length; i += LANES) {
        part lanes = part_of(length - i);
        vec x = load_part(from + i, lanes);
        store_part(to + i, rescaled(by.exponentiate, x, centre, scale, shift), lanes);
    }
}

void KERNEL(rescale)(const cv_rescaling *by, const cv_slices *from, const cv_slices *to) {
    if (from->step != 1)
        for (int64_t i = 0; i < from->length; i++)
            rescale_across(*by, from->data + i * from->step, to->data + i * to->step, from->count);
    else
        for (int64_t i = 0; i < from->count; i++)
            rescale_along(*by, i, from->data + i * from->stride, to->data + i * to->stride,
                          from->length);
}
