// A block adds up the PARTS of one group's sums, each of RUN channels. MOMENTS gets the mean and
// the reciprocal deviation, once for each channel.
#pragma once
#include "image_norm/origin.cuh"

constexpr int GROUPS = CHANNELS / GROUP_CHANNELS, GROUP_RUNS = GROUP_CHANNELS / RUN;

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    const Index image = blockIdx.x / GROUPS;
    const int group = blockIdx.x % GROUPS;
    wait_for_inputs();
    const float origin = HAS_ORIGIN ? origin_of(args, image, group * GROUP_CHANNELS) : 0;
    double sum = 0, squares = 0;
    for (Index first = threadIdx.x; first < PARTS * GROUP_RUNS; first += TERMS_EACH * THREADS) {
        Vector<float, 2> pairs[TERMS_EACH] = {};
#pragma unroll
        for (int i = 0; i < TERMS_EACH; i++) {
            Index part = first + i * THREADS;
            const Index run = take_coordinate(part, FixedDivisor<GROUP_RUNS>());
            if (part < PARTS)
                pairs[i] = load_whole<2, 2>(
                    SUMS + (((image * PARTS + part) * GROUPS + group) * GROUP_RUNS + run) * 2);
        }
#pragma unroll
        for (const auto &pair : pairs) {
            sum += pair[0];
            squares += pair[1];
        }
    }

    constexpr int FAN = 16;
    static_assert(THREADS == FAN * FAN, "two rounds must reach every thread");
    double *shared = (double *)shared_memory();
#pragma unroll
    for (int step = FAN; step >= 1; step /= FAN) {
        if (threadIdx.x < FAN * step) {
            shared[threadIdx.x] = sum;
            shared[THREADS + threadIdx.x] = squares;
        }
        __syncthreads();
        sum = squares = 0;
#pragma unroll
        for (int i = 0; i < FAN && (step == 1 || threadIdx.x < FAN); i++) {
            sum += shared[threadIdx.x % step + i * step];
            squares += shared[THREADS + threadIdx.x % step + i * step];
        }
        __syncthreads();
    }

    const double share = 1.0 / ((double)PIXELS * GROUP_CHANNELS), mean = sum * share;
    const float variance = max_or_nan((float)(squares * share - mean * mean), 0);
    const float moments[2] = {(float)(origin + mean), rsqrtf(variance + (float)EPSILON)};
    for (int i = threadIdx.x; i < GROUP_CHANNELS; i += THREADS)
        store_whole<2, 2>(MOMENTS + ((Index)blockIdx.x * GROUP_CHANNELS + i) * 2, 1, moments);
}
