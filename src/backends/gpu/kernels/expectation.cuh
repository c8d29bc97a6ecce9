// The mean of BINS Weights under the softmax of a pixel's channels. A thread makes one pixel.
#pragma once
#include "common/item.cuh"

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    Input::Loaded scores[(BINS + 7) / 8];
#pragma unroll
    for (int i = 0; i < BINS; i += 8)
        scores[i / 8] = Input::load_at(args, row_start(args, row) + channel * BINS, i);
    float largest = scores[0][0], total = 0;
#pragma unroll
    for (int i = 1; i < BINS; i++)
        largest = fn_max(largest, scores[i / 8][i % 8]);
    Result mean[1] = {};
#pragma unroll
    for (int i = 0; i < BINS; i++) {
        const float gap = scores[i / 8][i % 8] - largest;
        const float share = IS_ROUGH ? rough_exp(gap) : fn_exp(gap);
        total += share;
        mean[0] += share * Weights::load(args, 0, i / 8 * 8)[i % 8];
    }
    mean[0] /= total;
    finish(args, row, channel, mean);
}
