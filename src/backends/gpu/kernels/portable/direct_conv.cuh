// A convolution whose groups are too narrow for tiles. A thread makes four output channels of a few
// pixels. COLUMN_RUN of those channels at a time belong to one group, and so share their inputs.
#pragma once
#include "common/item.cuh"
#include "portable/factors.cuh"
#include "portable/sums.cuh"
#include "portable/taps.cuh"

constexpr int RUNS = WIDTH / COLUMN_RUN;

// Adds CHANNEL_RUN input channels of one pixel, for the run of outputs that starts at `first_lane`.
DEVICE void add_products(const Arguments &args, Result (&sums)[WIDTH], int first_lane,
                         const Input::Loaded &inputs, const Four (&weights)[CHANNEL_RUN]) {
#pragma unroll
    for (int k = 0; k < CHANNEL_RUN; k++)
#pragma unroll
        for (int lane = first_lane; lane < first_lane + COLUMN_RUN; lane++)
            sums[lane] += input_factor(args, inputs, k) * weights[k][lane];
}

KERNEL(THREADS, 1)(const Arguments args) {
    Index first_row, channel;
    if (!begin_item(args, first_row, channel))
        return;
    first_row *= ROWS_EACH;
    Index first_inputs[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; run++)
        first_inputs[run] =
            fn_min(channel + run * COLUMN_RUN, CHANNELS - 1) / GROUP_COLUMNS * GROUP_CHANNELS;
    Window windows[ROWS_EACH];
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++)
        windows[i].place(args, fn_min(first_row + i, ROWS - 1));

    Result sums[ROWS_EACH][WIDTH] = {};
    constexpr int UNROLLED_TAPS = KERNEL_WIDTH <= 5 ? KERNEL_WIDTH : 1;
#pragma unroll UNROLLED_TAPS
    for (int tap = 0; tap < WINDOW_TAPS; tap++) {
#pragma unroll 1
        for (Index depth = 0; depth < GROUP_CHANNELS; depth += CHANNEL_RUN) {
            Four weights[CHANNEL_RUN];
#pragma unroll
            for (int k = 0; k < CHANNEL_RUN; k++)
                weights[k] = load_four(WEIGHTS + (tap * GROUP_CHANNELS + depth + k) * WEIGHT_PITCH +
                                       channel);
#pragma unroll
            for (int i = 0; i < ROWS_EACH * RUNS; i++) {
                Index offset;
                Input::Loaded inputs;
                fill_with_zero(inputs, INPUT_ZERO);
                if (windows[i / RUNS].find(args, Tap(tap), offset))
                    inputs = Input::load_at(args, offset, first_inputs[i % RUNS] + depth);
                add_products(args, sums[i / RUNS], i % RUNS * COLUMN_RUN, inputs, weights);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++)
        if (first_row + i < ROWS)
            finish(args, first_row + i, channel, sums[i]);
}
