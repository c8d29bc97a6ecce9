/* Depthwise convolution in integers. Each word holds one channel's inputs from several kernel rows,
 * so one instruction adds a whole column of the kernel. */
#include "backends/cpu/kernels/entries.h"

enum { MAX_CELLS = CV_LEAST_CELLS, MAX_TAPS = 7 };

/* A pass takes `taps` at once, and loads each word once for all of them. With 1, any window fits.
 */
typedef struct {
    cv_word word;
    int taps, stride, cells;
} pattern;

INLINE void add_pass(pattern shape, const float *from, int64_t step, const float *weights,
                     int64_t weight_step, vec *sums) {
    vec lines[MAX_TAPS];
    UNROLL
    for (int t = 0; t < shape.taps; t++)
        lines[t] = load(weights + t * weight_step);
    UNROLL
    for (int j = 0; j < (shape.cells - 1) * shape.stride + shape.taps; j++) {
        vec word = load_once(from);
        UNROLL
        for (int t = 0; t < shape.taps; t++) {
            int i = (j - t) / shape.stride;
            if (j >= t && (j - t) % shape.stride == 0 && i < shape.cells)
                sums[i] = add_products(shape.word, word, lines[t], sums[i]);
        }
        ADVANCE(from, step);
    }
}

INLINE void multiply_cells(const cv_channel_product *work, pattern shape, int64_t first) {
    const float *weights = work->weights;
    int64_t step = (shape.taps == 1 ? work->stride : 1) * work->channels;
    int64_t passes = shape.taps == 1 ? work->taps : 1, tap_floats = work->stacks * LANES;
    for (int64_t channel = 0; channel < work->channels; channel += LANES) {
        vec sums[MAX_CELLS];
        UNROLL
        for (int i = 0; i < shape.cells; i++)
            sums[i] = load((const float *)work->starts + channel);
        const float *from = work->words + first * work->stride * work->channels + channel;
        for (int64_t stack = 0; stack < work->stacks; stack++, from += work->stack_step)
            for (int64_t tap = 0; tap < passes; tap++)
                add_pass(shape, from + tap * work->dilation * work->channels, step,
                         weights + tap * tap_floats + stack * LANES, tap_floats, sums);
        weights += work->taps * tap_floats;
        float *to = (float *)work->sums + first * work->pitch + channel;
        UNROLL
        for (int i = 0; i < shape.cells; i++) {
            store(to, sums[i]);
            ADVANCE(to, work->pitch);
        }
    }
}

/* The last tile overlaps the one before it, or reaches past a short line. */
INLINE void multiply_line(cv_channel_product work, pattern shape) {
    for (int64_t next = 0; next < work.cells; next += shape.cells)
        multiply_cells(&work, shape, cv_max(0, cv_min(next, work.cells - shape.cells)));
}

INLINE void multiply_pattern(const cv_channel_product *work, int taps, int stride) {
    /* Sides that are multiples of 7 are as usual as those of 8. */
    bool sevens = cv_ceil_div(work->cells, MAX_CELLS - 1) == cv_ceil_div(work->cells, MAX_CELLS);
    if (work->word == CV_BYTE_WORD && sevens)
        multiply_line(*work, (pattern){CV_BYTE_WORD, taps, stride, MAX_CELLS - 1});
    else if (work->word == CV_BYTE_WORD)
        multiply_line(*work, (pattern){CV_BYTE_WORD, taps, stride, MAX_CELLS});
    else if (sevens)
        multiply_line(*work, (pattern){CV_SHORT_WORD, taps, stride, MAX_CELLS - 1});
    else
        multiply_line(*work, (pattern){CV_SHORT_WORD, taps, stride, MAX_CELLS});
}

#define EACH_PATTERN(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE_PATTERN(taps, stride)                                                               \
    static                                                                                         \
        __attribute__((noinline)) void multiply_##taps##_##stride(const cv_channel_product *p) {   \
        multiply_pattern(p, taps, stride);                                                         \
    }
EACH_PATTERN(DEFINE_PATTERN)
DEFINE_PATTERN(1, 1)

void KERNEL(multiply_channels)(const cv_channel_product *product) {
#define TRY_PATTERN(count, step)                                                                   \
    if (product->taps == (count) && product->stride == (step) && product->dilation == 1) {         \
        multiply_##count##_##step(product);                                                        \
        return;                                                                                    \
    }
    EACH_PATTERN(TRY_PATTERN)
    multiply_1_1(product);
}
