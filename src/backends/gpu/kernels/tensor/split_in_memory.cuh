// Adds up the sums of blocks that each took a share of K, on a card without clusters. Each warp
// leaves its own in PARTIAL_SUMS and counts itself in COUNTERS. Whichever is last adds them all, in
// a fixed order, and leaves the counter at zero for the next run.
#pragma once
#include "tensor/mma.cuh"

template <int Blocks, int Tiles, int Columns, int Lanes>
struct SplitSums {
    static constexpr int VECTORS = Columns / 8; // in a thread, for each M-tile
    static constexpr int WARP_FLOATS = Tiles * VECTORS * 128;

    DEVICE SplitSums(char *, int) {}
    DEVICE void wait_until_open() const {}
    DEVICE void add_others(int, int, Sum (&)[Lanes]) const {}
    static DEVICE bool owns(int, int) {
        return true;
    }

    // Returns whether this warp now has the totals.
    DEVICE bool exchange(const Arguments &args, Accumulators<Columns> (&sums)[Tiles]) const {
        if constexpr (Blocks == 1)
            return true;
        const Index warp = thread_in_grid() / 32;
        float *shares = PARTIAL_SUMS + (warp * Blocks * WARP_FLOATS + threadIdx.x % 32 * 4);
        auto values = [&](int i) { return sums[i / VECTORS].values + i % VECTORS * 4; };
#pragma unroll
        for (int i = 0; i < Tiles * VECTORS; i++)
            store_in_l2(shares + blockIdx.z * WARP_FLOATS + i * 128, as_floats(values(i)).parts);
        if (!is_last_warp(COUNTERS + warp, Blocks))
            return false;
#pragma unroll
        for (int i = 0; i < Tiles * VECTORS * Blocks; i++) {
            const int vector = i / Blocks, block = i % Blocks;
            float share[4];
            load_from_l2(share, shares + block * WARP_FLOATS + vector * 128);
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                values(vector)[lane] =
                    block == 0 ? as_sum(share[lane]) : values(vector)[lane] + as_sum(share[lane]);
        }
        return true;
    }
};
