// The mean of BINS Weights under the softmax of a pixel's channels. A thread makes one pixel.
#pragma once
#include "common/item.cuh"

DEVICE void find_mean(const Arguments &args, Index row, Index channel) {
    Input::Loaded scores[(BINS + 7) / 8];
#pragma unroll
    for (int i = 0; i < BINS; i += 8)
        scores[i / 8] = Input::load_at(args, row_start(args, row) + channel * CHANNEL_STRIDE, i);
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

// A follower's operands are means that this block has stored, or constants.
template <class Steps, class Target>
DEVICE void follow(const Arguments &args, Index row, Index channel) {
    const int no_subjects[1] = {};
    Steps steps;
    steps.fetch_constants(args, channel);
    steps.fetch(args, row, channel);
    Target::store(args, row, channel, steps.results(args, no_subjects));
}

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    const bool exists = begin_item(args, row, channel);
    if (exists)
        find_mean(args, row, channel);
    if (HAS_FOLLOWERS)
        __syncthreads();
#define FOLLOW(Steps, Target, channels)                                                            \
    if (exists && channel < channels)                                                              \
        follow<Steps, Target>(args, row, channel);
    EACH_FOLLOWER(FOLLOW)
}
