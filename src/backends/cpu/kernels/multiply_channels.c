/* Depthwise convolution in integers. Each word holds one channel's inputs from several kernel rows,
 * so one instruction adds a whole column of the kernel. */
#include "backends/cpu/kernels/entries.h"

enum { MAX_CELLS = 8 };

INLINE void multiply_cells(const cv_channel_product *work, cv_word word, int64_t first, int cells) {
    const float *weights = work->weights;
    for (int64_t channel = 0; channel < work->channels; channel += LANES) {
        vec sums[MAX_CELLS];
        UNROLL
        for (int i = 0; i < cells; i++)
            sums[i] = load((const float *)work->starts + channel);
        const float *corner = work->words + first * work->cell_step + channel;
        for (int64_t tap = 0; tap < work->taps; tap++, weights += LANES) {
            const float *from = corner + work->tap_offsets[tap];
            vec line = load_once(weights);
            UNROLL
            for (int i = 0; i < cells; i++)
                sums[i] = add_products(word, load(from + i * work->cell_step), line, sums[i]);
        }
        UNROLL
        for (int i = 0; i < cells; i++)
            store((float *)work->sums + (first + i) * work->pitch + channel, sums[i]);
    }
}

INLINE void multiply_line(cv_channel_product work, cv_word word) {
    int64_t first = 0;
    for (; first + MAX_CELLS <= work.cells; first += MAX_CELLS)
        multiply_cells(&work, word, first, MAX_CELLS);
    UNROLL
    for (int cells = 1; cells < MAX_CELLS; cells++)
        if (first + cells == work.cells)
            multiply_cells(&work, word, first, cells);
}

void KERNEL(multiply_channels)(const cv_channel_product *product) {
    if (product->word == CV_BYTE_WORD)
        multiply_line(*product, CV_BYTE_WORD);
    else
        multiply_line(*product, CV_SHORT_WORD);
}
