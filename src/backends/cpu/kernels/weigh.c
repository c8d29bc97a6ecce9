/* Attention's softmax, less its division. A few rows go side by side, since each has to wait for
 * its own largest score. */
#include <math.h>

#include "backends/cpu/kernels/entries.h"

enum { TOGETHER = CV_WEIGHED_TOGETHER };

typedef struct {
    float *scores[TOGETHER];
    const float *biases[CV_WEIGHING_BIASES][TOGETHER];
} rows;

/* Lanes past `count` become -infinity. With no bias the scale is left for later. */
INLINE void take_largest(const rows *at, int biases, vec scale, int64_t column, int64_t count,
                         vec *largest) {
    UNROLL
    for (int i = 0; i < TOGETHER; i++) {
        vec x = load(at->scores[i] + column);
        UNROLL
        for (int b = 0; b < biases; b++) {
            const float *from = at->biases[b][i] + column;
            vec bias = count == LANES ? load(from) : load_part(from, part_of(count));
            x = b == 0 ? multiply_add(x, scale, bias) : x + bias;
        }
        if (count < LANES)
            x = choose(lane_numbers() < (int)count, x, splat(-INFINITY));
        if (biases > 0 || count < LANES)
            store(at->scores[i] + column, x);
        largest[i] = at_least(largest[i], x);
    }
}

INLINE void weigh_rows(const cv_weighing *job, const rows *at, int biases, float *totals) {
    int64_t columns = job->scores.columns, whole = columns / LANES * LANES;
    vec largest[TOGETHER], sums[TOGETHER], scale = splat(job->scale);
    UNROLL
    for (int i = 0; i < TOGETHER; i++)
        largest[i] = splat(-INFINITY), sums[i] = splat(0);
    for (int64_t column = 0; column < whole; column += LANES)
        take_largest(at, biases, scale, column, LANES, largest);
    if (whole < columns)
        take_largest(at, biases, scale, whole, columns % LANES, largest);
    UNROLL
    for (int i = 0; i < TOGETHER; i++)
        largest[i] = splat(largest_lane(largest[i]));

    vec factor = splat(biases > 0 ? LOG2_E : LOG2_E * job->scale);
    for (int64_t column = 0; column < columns; column += LANES) {
        UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            vec weights = power_of_two((load(at->scores[i] + column) - largest[i]) * factor);
            store(at->scores[i] + column, weights);
            sums[i] += weights;
        }
    }
    UNROLL
    for (int i = 0; i < TOGETHER; i++)
        totals[i] = sum_of_lanes(sums[i]);
}

INLINE void weigh(const cv_weighing *job, int biases) {
    for (int64_t first = 0; first < job->scores.rows; first += TOGETHER) {
        rows at;
        UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            int64_t row = cv_min(first + i, job->scores.rows - 1);
            at.scores[i] = job->scores.data + (first + i) * job->scores.pitch;
            UNROLL
            for (int b = 0; b < biases; b++)
                at.biases[b][i] = block_from(job->biases[b], row, 0).data;
        }
        weigh_rows(job, &at, biases, job->totals + first);
    }
}

void KERNEL(weigh)(const cv_weighing *job) {
    switch (job->bias_count) {
    case 0: weigh(job, 0); break;
    case 1: weigh(job, 1); break;
    default: weigh(job, CV_WEIGHING_BIASES);
    }
}
