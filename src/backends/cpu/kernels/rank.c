/* The best few elements of each lane, by insertion into a sorted list of vectors. */
#include <stdalign.h>

#include "backends/cpu/kernels/entries.h"

enum { ROWS_TOGETHER = 64 };

/* Integers in the order of the floats, with one zero, and with NaN above them all. Neither these
 * nor their complements are ever INT32_MIN. */
INLINE bits ordered(vec x) {
    bits word = (bits)choose(x >= -INFINITY, x + 0, (vec)((bits){0} + (INT32_MAX - 1)));
    return word ^ (word >> 31 & INT32_MAX);
}

INLINE bits choose_bits(bits condition, bits yes, bits no) {
    return (condition & yes) | (~condition & no);
}

INLINE void insert(bits key, bits position, int k, bits *keys, bits *positions) {
    UNROLL
    for (int i = 0; i < k; i++) {
        int place = k - 1 - i, above = place > 0 ? place - 1 : 0;
        bits enters = key > keys[place], passes = place > 0 ? key > keys[above] : (bits){0};
        keys[place] = choose_bits(passes, keys[above], choose_bits(enters, key, keys[place]));
        positions[place] =
            choose_bits(passes, positions[above], choose_bits(enters, position, positions[place]));
    }
}

/* Keeps `most`, which is no fewer than are wanted. */
INLINE void rank(const cv_ranking *ranking, int most) {
    alignas(vec) float rows[ROWS_TOGETHER * LANES];
    bits keys[CV_MAX_FEW_BEST], positions[CV_MAX_FEW_BEST];
    UNROLL
    for (int i = 0; i < most; i++)
        keys[i] = positions[i] = (bits){0} + INT32_MIN;
    int32_t flip = ranking->largest ? 0 : -1;
    part lanes = part_of(ranking->columns);
    for (int64_t first = 0; first < ranking->rows; first += ROWS_TOGETHER) {
        int64_t count = cv_min(ROWS_TOGETHER, ranking->rows - first);
        cv_block from = block_from(ranking->values, first, 0);
        KERNEL(copy)(&from, &(cv_area){rows, LANES, count, ranking->columns});
        for (int64_t i = 0; i < count; i++)
            insert(ordered(load_part(rows + i * LANES, lanes)) ^ flip,
                   (bits){0} + (int32_t)(first + i), most, keys, positions);
    }
    UNROLL
    for (int i = 0; i < most; i++)
        store((float *)ranking->positions + i * LANES, (vec)positions[i]);
}

void KERNEL(rank)(const cv_ranking *ranking) {
    if (ranking->k == 1)
        rank(ranking, 1);
    else if (ranking->k <= CV_MAX_FEW_BEST / 2)
        rank(ranking, CV_MAX_FEW_BEST / 2);
    else
        rank(ranking, CV_MAX_FEW_BEST);
}
