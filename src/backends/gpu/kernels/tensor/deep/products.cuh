// The main loop of a consumer in deep_gemm.cuh.
#pragma once
#include "intrinsics/wgmma_shared.cuh"
#include "tensor/deep/rings.cuh"
#include "tensor/mma.cuh"

typedef Accumulators<COLUMNS> TileSums[M_TILES];

// Each K-tile's products are queued before those of the one before have ended, so slots are
// released one K-tile late.
struct Multiplier {
    int consumer;
    WeightSlot weights, earlier_weights;
    InputSlot input, earlier_input;

    DEVICE int first_row() const {
        return CONFIG.takes_turns ? 0 : consumer * 64 * M_TILES;
    }

    DEVICE void skip_tile() {
        weights.advance(SHAPE.k_tiles);
        input.advance(STEPS);
    }

    template <int Depth>
    DEVICE void start_k_tile(TileSums &sums, int tap, bool adds) const {
        const char *rows = input.data() + first_row() * K_TILE_BYTES;
        const int skipped = tap / CONV_KERNEL_WIDTH * CONV_DILATION_HEIGHT * CONFIG.strip_pitch +
                            tap % CONV_KERNEL_WIDTH * CONV_DILATION_WIDTH;
        begin_products();
#pragma unroll
        for (int k = 0; k < Depth; k++)
#pragma unroll
            for (int i = 0; i < M_TILES; i++)
                wgmma_shared<COLUMNS, Stored>(sums[i].values, rows,
                                              (i * 64 + skipped) * K_TILE_BYTES + k * 32,
                                              weights.data(), k * 32, adds || k > 0);
        end_product_group();
    }

    // The sums start anew at the step `fresh`.
    template <int Depth>
    DEVICE void start_steps(TileSums &sums, int first, int end, int fresh) {
#pragma unroll UNROLLED_STEPS
        for (int step = first; step < end; step++, earlier_input = input, input.advance()) {
#pragma unroll
            for (int tap = 0; tap < CONFIG.strip_taps;
                 tap++, earlier_weights = weights, weights.advance()) {
                const bool follows = tap > 0 || step > fresh;
                if (tap == 0)
                    input.wait_until_filled();
                weights.wait_until_filled();
                start_k_tile<Depth>(sums, tap, follows);
                if (CONFIG.takes_turns && tap == CONFIG.strip_taps - 1 && step == STEPS - 1 &&
                    threadIdx.x % 32 == 0)
                    arrive(barriers().turns + (consumer ^ 1));
                wait_for_products<1>();
                if (follows)
                    earlier_weights.release();
                if (follows && tap == 0)
                    earlier_input.release();
            }
        }
    }

    DEVICE void start(TileSums &sums, int first, int end) {
        constexpr int WHOLE_STEPS = CONFIG.last_depth == 4 ? STEPS : STEPS - RUN_STEPS;
        if constexpr (WHOLE_STEPS > 0)
            start_steps<4>(sums, first, fn_min(end, WHOLE_STEPS), first);
        if constexpr (WHOLE_STEPS < STEPS)
            start_steps<CONFIG.last_depth>(sums, fn_max(first, WHOLE_STEPS), end, first);
    }

    DEVICE void finish(TileSums &sums) const {
        wait_for_products<0>();
        pin(sums);
        earlier_weights.release();
        earlier_input.release();
    }

    // `meanwhile` runs under the last products.
    template <class Meanwhile>
    DEVICE void multiply_tile(TileSums &sums, Meanwhile meanwhile) {
        if constexpr (CONFIG.narrow_steps == 0) {
            start(sums, 0, STEPS);
            meanwhile();
            finish(sums);
        } else {
            TileSums narrow; // if left undefined, it would keep its registers in the epilogue
#pragma unroll
            for (int i = 0; i < M_TILES; i++) {
                sums[i].clear();
                narrow[i].clear();
            }
#pragma unroll 1
            for (int first = 0; first < STEPS; first += CONFIG.narrow_steps) {
                start(narrow, first, fn_min(first + CONFIG.narrow_steps, STEPS));
                finish(narrow);
#pragma unroll
                for (int i = 0; i < M_TILES; i++)
                    sums[i].add(narrow[i]);
            }
            meanwhile();
        }
    }
};
