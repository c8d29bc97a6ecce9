/* Sums and extremes of slices, and rescaling by them. Lanes run across slices that are adjacent,
 * and otherwise along each slice. Sums are taken in batches, which keeps long ones accurate. */
#include "backends/cpu/kernels/entries.h"

enum {
    BATCH_ROWS = 32,
    BATCH_FLOATS = 256 * LANES,
    CHAINS = 4,
    FETCH_DISTANCE = 1024,
    MIN_JOINED_ROWS = 4 * LANES
};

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
    case CV_FOLD_DISTANCES: return x - centre;
    case CV_FOLD_SQUARES: return (x - centre) * (x - centre);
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
            /* The next batch is fetched in order of address, which this order is too far from. */
            const float *ahead = slices.data + (first + rows) * slices.step + i * rows;
            for (int64_t row = 0; row < rows; row++, from += slices.step) {
                sum = merge(fold, sum, term(fold, load_part(from, lanes), centre));
                if (fold == CV_FOLD_SUM)
                    __builtin_prefetch(ahead + row * LANES, 0, 2);
            }
            if (first > 0)
                sum = merge(fold, sum, load_part(results + i, lanes));
            store_part(results + i, sum, lanes);
        }
    }
}

INLINE vec fold_run(cv_fold fold, const float *from, int64_t length, vec centre) {
    vec sum = identity(fold);
    int64_t i = 0;
    for (; i + CHAINS * LANES <= length; i += CHAINS * LANES) {
        vec terms[CHAINS];
        UNROLL
        for (int j = 0; j < CHAINS; j++)
            terms[j] = term(fold, load(from + i + j * LANES), centre);
        sum = merge(fold,
                    merge(fold, merge(fold, terms[0], terms[1]), merge(fold, terms[2], terms[3])),
                    sum);
    }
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
    for (int64_t i = 0; fold == CV_FOLD_MIN && slices.length > 0 && i < slices.count; i++)
        results[i] = -results[i];
}

static void fold_any(cv_fold fold, const cv_slices *slices, const float *centres, float *results) {
    switch (fold) {
    case CV_FOLD_SUM: fold_slices(CV_FOLD_SUM, *slices, NULL, results); break;
    case CV_FOLD_MAX: fold_slices(CV_FOLD_MAX, *slices, NULL, results); break;
    case CV_FOLD_MIN: fold_slices(CV_FOLD_MIN, *slices, NULL, results); break;
    case CV_FOLD_SQUARES: fold_slices(CV_FOLD_SQUARES, *slices, centres, results); break;
    default: fold_slices(fold, *slices, centres, results);
    }
}

/* Such slices would leave lanes empty, so LANES of their rows are taken as one. */
static bool are_narrow(const cv_slices *slices) {
    return slices->step > 1 && slices->step == slices->count &&
           cv_is_narrow(slices->count, LANES) && slices->length >= MIN_JOINED_ROWS;
}

static cv_slices joined_rows(const cv_slices *narrow) {
    int64_t count = LANES * narrow->count;
    return (cv_slices){narrow->data, count, 1, narrow->length / LANES, count};
}

static cv_slices remaining_rows(const cv_slices *narrow) {
    int64_t whole = narrow->length / LANES * LANES;
    return (cv_slices){narrow->data + whole * narrow->step, narrow->count, 1,
                       narrow->length - whole, narrow->step};
}

void KERNEL(fold)(cv_fold fold, const cv_slices *slices, const float *centres, float *results) {
    if (!are_narrow(slices)) {
        fold_any(fold, slices, centres, results);
        return;
    }
    repeated_row repeated;
    float partial[(LANES + 1) * CV_MAX_NARROW];
    cv_slices joined = joined_rows(slices), rest = remaining_rows(slices);
    fold_any(fold, &joined, centres ? repeat_row(centres, rest.count, repeated) : NULL, partial);
    fold_any(fold, &rest, centres, partial + joined.count);
    fold_any(is_extreme(fold) ? fold : CV_FOLD_SUM,
             &(cv_slices){partial, rest.count, 1, LANES + (rest.length > 0), rest.count}, NULL,
             results);
}

/* The better of `best` and the positions at which `x` is the extreme. Positions are complemented
 * if the first is wanted, so that the largest is the best either way. */
INLINE bits better_position(bits best, vec x, vec extreme, bits position) {
    bits better = ((x == extreme) | ~(x >= -INFINITY)) & (position > best);
    return (bits)choose(better, (vec)position, (vec)best);
}

static void locate_across(cv_slices slices, const float *extremes, int32_t flip,
                          int32_t *positions) {
    for (int64_t i = 0; i < slices.count; i += LANES) {
        part lanes = part_of(slices.count - i);
        vec extreme = load_part(extremes + i, lanes);
        bits best = (bits){0} + INT32_MIN;
        for (int32_t row = 0; row < slices.length; row++)
            best = better_position(best, load_part(slices.data + row * slices.step + i, lanes),
                                   extreme, (bits){0} + (row ^ flip));
        best ^= flip;
        memcpy(positions + i, &best, sizeof best);
    }
}

static int32_t locate_along(const float *from, int64_t length, vec extreme, int32_t flip) {
    bits best = (bits){0} + INT32_MIN;
    for (int64_t next = 0; next < length; next += LANES) {
        int64_t i = cv_min(next, length - LANES);
        best = better_position(best, load(from + i), extreme, (lane_numbers() + (int32_t)i) ^ flip);
    }
    int32_t position = INT32_MIN;
    for (int lane = 0; lane < LANES; lane++)
        position = best[lane] > position ? best[lane] : position;
    return position ^ flip;
}

void KERNEL(locate)(const cv_slices *slices, const float *extremes, bool last, int32_t *positions) {
    if (slices->step != 1)
        locate_across(*slices, extremes, last - 1, positions);
    for (int64_t i = 0; slices->step == 1 && i < slices->count; i++)
        positions[i] = locate_along(slices->data + i * slices->stride, slices->length,
                                    splat(extremes[i]), last - 1);
}

typedef struct {
    vec centre, scale, shift;
} coefficients;

INLINE vec rescaled(bool exponentiate, vec x, coefficients by) {
    return exponentiate ? exponential(x - by.centre)
                        : multiply_add(x - by.centre, by.scale, by.shift);
}

INLINE void rescale_across(bool exponentiate, cv_rescaling by, cv_slices from, cv_slices to) {
    for (int64_t row = 0; row < from.length; row++, from.data += from.step, to.data += to.step) {
        for (int64_t i = 0; i < from.count; i += LANES) {
            part lanes = part_of(from.count - i);
            __builtin_prefetch(from.data + i + FETCH_DISTANCE);
            __builtin_prefetch(to.data + i + FETCH_DISTANCE, 1);
            coefficients own = {load_part(by.centres + i, lanes), load_part(by.scales + i, lanes),
                                load_part(by.shifts + i, lanes)};
            store_part(to.data + i, rescaled(exponentiate, load_part(from.data + i, lanes), own),
                       lanes);
        }
    }
}

INLINE void rescale_along(bool exponentiate, cv_rescaling by, cv_slices from, cv_slices to) {
    int64_t whole = from.length / LANES * LANES;
    part tail = part_of(from.length - whole);
    for (int64_t s = 0; s < from.count; s++, from.data += from.stride, to.data += to.stride) {
        coefficients own = {splat(by.centres[s]), splat(by.scales[s]), splat(by.shifts[s])};
        for (int64_t i = 0; i < whole; i += LANES)
            store(to.data + i, rescaled(exponentiate, load(from.data + i), own));
        if (whole < from.length)
            store_part(to.data + whole,
                       rescaled(exponentiate, load_part(from.data + whole, tail), own), tail);
    }
}

static void rescale_any(cv_rescaling by, cv_slices from, cv_slices to) {
    if (from.step != 1 && by.exponentiate)
        rescale_across(true, by, from, to);
    else if (from.step != 1)
        rescale_across(false, by, from, to);
    else if (by.exponentiate)
        rescale_along(true, by, from, to);
    else
        rescale_along(false, by, from, to);
}

void KERNEL(rescale)(const cv_rescaling *by, const cv_slices *from, const cv_slices *to) {
    if (!are_narrow(from) || !are_narrow(to)) {
        rescale_any(*by, *from, *to);
        return;
    }
    repeated_row repeated[3];
    cv_rescaling joined = {by->exponentiate, repeat_row(by->centres, from->count, repeated[0]),
                           repeat_row(by->scales, from->count, repeated[1]),
                           repeat_row(by->shifts, from->count, repeated[2])};
    rescale_any(joined, joined_rows(from), joined_rows(to));
    cv_slices rest = remaining_rows(from);
    rest.count *= rest.length, rest.length = 1;
    rescale_any(joined, rest, remaining_rows(to));
}
