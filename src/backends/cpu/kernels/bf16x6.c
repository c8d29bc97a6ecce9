/* Splits floats into bf16 terms, for AMX. Word i of a step pairs its floats i and i + 16. */
#include "backends/cpu/kernels/entries.h"

#ifdef HAS_BF16
enum { TILE = LANES * LANES };

typedef uint32_t words __attribute__((vector_size(sizeof(vec))));

/* The terms are truncated, so they sum to x exactly. An infinity or a NaN goes whole into the last
 * term, after two of +-1: that one meets only the other factor's first, which is never a spurious
 * zero. */
INLINE void split(vec x, vec *terms) {
    bits kept = (bits)choose(magnitude(x) < INFINITY, splat_word(0xffff0000), splat(-1));
    terms[0] = (vec)((bits)x & kept);
    x -= terms[0];
    terms[1] = (vec)((bits)x & kept);
    terms[2] = x - terms[1];
}

/* Writes one row of each term's tile. */
INLINE void store_terms(float *to, vec first, vec second) {
    vec low[3], high[3];
    split(first, low);
    split(second, high);
    UNROLL
    for (int i = 0; i < 3; i++)
        store(to + i * TILE, (vec)((words)low[i] >> 16 | ((words)high[i] & 0xffff0000)));
}

/* For a step that crosses the end of a run, from `k` floats into `run`. */
static void split_across_runs(const cv_product *product, const float *const *rows, int64_t run,
                              int64_t k, float *to) {
    vec joined[LANES][2] = {0};
    for (int64_t done = 0; done < CV_BF16X6_FLOATS && run < product->run_count;) {
        int64_t count = cv_min(cv_min(LANES, CV_BF16X6_FLOATS - done), product->run_length - k);
        int64_t offset = product->run_offsets[run] + k;
        part lanes = part_of(count);
        for (int i = 0; i < LANES; i++)
            store_part((float *)joined[i] + done, load_part(rows[i] + offset, lanes), lanes);
        done += count;
        k += count;
        if (k == product->run_length)
            k = 0, run++;
    }
    for (int i = 0; i < LANES; i++)
        store_terms(to + i * LANES, joined[i][0], joined[i][1]);
}

void KERNEL(split_rows)(const cv_product *product, int64_t first_step, int64_t steps,
                        float *result) {
    for (int64_t row = 0; row < product->result.rows; row += LANES) {
        const float *rows[2 * LANES]; /* and the next ones, which are fetched */
        for (int i = 0; i < 2 * LANES; i++)
            rows[i] = row_start(product, cv_min(row + i, product->result.rows - 1));
        for (int64_t step = first_step; step < first_step + steps;
             step++, result += CV_BF16X6_STEP) {
            int64_t run = step * CV_BF16X6_FLOATS / product->run_length;
            int64_t k = step * CV_BF16X6_FLOATS % product->run_length;
            if (k + CV_BF16X6_FLOATS > product->run_length) {
                split_across_runs(product, rows, run, k, result);
                continue;
            }
            k += product->run_offsets[run];
            for (int i = 0; i < LANES; i++) {
                __builtin_prefetch(rows[LANES + i] + k, 0, 2);
                __builtin_prefetch(rows[LANES + i] + k + LANES, 0, 2);
                store_terms(result + i * LANES, load(rows[i] + k), load(rows[i] + k + LANES));
            }
        }
    }
}

/* From the end, since the terms take more room than the floats. */
void KERNEL(split_weights)(float *panel, int64_t width, int64_t steps) {
    float lines[CV_BF16X6_FLOATS * CV_MAX_PANEL_COLUMNS];
    for (int64_t step = steps - 1; step >= 0; step--) {
        memcpy(lines, panel + step * CV_BF16X6_FLOATS * width,
               (size_t)(CV_BF16X6_FLOATS * width) * sizeof(float));
        for (int64_t column = 0; column < width; column += LANES)
            for (int64_t i = 0; i < LANES; i++)
                store_terms(panel + (step * width + column) * CV_BF16X6_WORDS + i * LANES,
                            load(lines + i * width + column),
                            load(lines + (i + LANES) * width + column));
    }
}
#endif
