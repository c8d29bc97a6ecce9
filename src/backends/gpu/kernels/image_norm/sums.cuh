// Adds up an image's ROWS, in SHARES blocks that each leave FLOATS at SUMS: a sum and a sum of
// squares for each run of channels. The rows are the image's pixels, or else such sums at TERMS.
#pragma once
#include "image_norm/origin.cuh"

constexpr int ROWS_AT_ONCE = THREADS / VECTORS, OWN = FLOATS / VECTORS;

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    Index image = (int)blockIdx.x;
    const Index share = take_coordinate(image, SHARES);
    const int vector = threadIdx.x % VECTORS, own_row = threadIdx.x / VECTORS;
    float sums[OWN] = {};
    wait_for_inputs();
#if READS_IMAGE
    float origins[8];
#pragma unroll
    for (int lane = 0; lane < 8; lane++)
        origins[lane] = origin_of(args, image, vector * 8 + lane);
    auto load = [&](Index row) { return Input::load(args, row, vector * 8); };
    auto add = [&](Input::Loaded pixel) {
#pragma unroll
        for (int lane = 0; lane < 8; lane++) {
            const float distance = pixel[lane] - origins[lane];
            sums[2 * lane] += distance;
            sums[2 * lane + 1] += distance * distance;
        }
    };
#else
    auto load = [&](Index row) {
        return load_whole<OWN, (OWN < 4 ? OWN : 4)>(TERMS + row * FLOATS + vector * OWN);
    };
    auto add = [&](Vector<float, OWN> terms) {
#pragma unroll
        for (int lane = 0; lane < OWN; lane++)
            sums[lane] += terms[lane];
    };
#endif
    for (Index first = share * ROWS_EACH * ROWS_AT_ONCE + own_row;
         own_row < ROWS_AT_ONCE && first < ROWS; first += SHARES * ROWS_EACH * ROWS_AT_ONCE) {
        decltype(load(0)) rows[ROWS_EACH];
#pragma unroll
        for (int i = 0; i < ROWS_EACH; i++)
            rows[i] = load(image * ROWS + fn_min(first + i * ROWS_AT_ONCE, ROWS - 1));
#pragma unroll
        for (int i = 0; i < ROWS_EACH; i++)
            if (first + i * ROWS_AT_ONCE < ROWS)
                add(rows[i]);
    }

    float *shared = (float *)shared_memory();
    if (own_row < ROWS_AT_ONCE)
        store_whole<OWN, (OWN < 4 ? OWN : 4)>(shared + threadIdx.x * OWN, 1, sums);
    __syncthreads();
    for (int i = threadIdx.x; i < FLOATS; i += THREADS) {
        float total = 0;
#pragma unroll 16
        for (int row = 0; row < ROWS_AT_ONCE; row++)
            total += shared[row * FLOATS + i];
        SUMS[(Index)blockIdx.x * FLOATS + i] = total;
    }
}
