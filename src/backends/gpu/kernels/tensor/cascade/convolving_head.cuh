// A cascade's head that is a convolution. It needs HEAD_SHAPE, HEAD_WEIGHTS, HeadEpilogue and what
// gather.cuh does.
#pragma once
#include "tensor/cascade/rows.cuh"
#include "tensor/gather.cuh"
#include "tensor/staged_input.cuh"

struct Head {
    static constexpr int STEPS = HEAD_SHAPE.k_tiles; // of weights
    decltype(stage_input(Arguments(), nullptr, 0, 0)) input;

    DEVICE Head(const Arguments &args, char *shared, Index first_tile)
        : input(stage_input(args, shared, first_tile, step_in_turn(args, TILE_STRIDE))) {}

    template <class Copy>
    static DEVICE void copy_weights(const Arguments &args, int step, Copy copy) {
        constexpr int BYTES = HEAD_SHAPE.columns * K_TILE_BYTES;
        copy(0, (const char *)HEAD_WEIGHTS + step * BYTES, BYTES);
    }

    static DEVICE void prefetch_next_rows(const Arguments &, const Rows &) {}

    template <class Weights>
    DEVICE void run(const Arguments &args, const Rows &rows, Index first_row, Weights &weights,
                    const StageConstants<HeadEpilogue> &constants, KTile (&held)[HELD_K_TILES]) {
        const Group group(0);
        Pixel pixels[1][2];
        pixels[0][0].move_to(args, group, first_row);
        pixels[0][1].move_to(args, group, first_row + 8);
        input.acquire(pixels);
        Accumulators<HEAD_SHAPE.columns> sums[1];
        constants.start(sums[0], 0);
        // The head needs little from memory, so the middle's operands can come meanwhile.
        convolve<STEPS, CONFIG.ahead, CONFIG.overlaps>(
            args, group, pixels, 0, weights, sums, [&](int step) {
                if (CONFIG.prefetches && is_within(step, CONFIG.chunks))
                    prefetch_operands<MiddleEpilogue, CHUNK>(args, rows, step * CHUNK);
            });
        input.release(args);
        TileEpilogue<HeadEpilogue, 1, HEAD_SHAPE.columns, VECTOR_LANES> epilogue(
            0, CONFIG.held_channels);
        epilogue.fetch(args, rows, EveryVector());
#pragma unroll
        for (int i = 0; i < 2 * HELD_SLABS; i++) {
            epilogue.take_constants(constants, i / 2);
            held[i / 4].parts[i / 2 % 2][i % 2] = operand_from<CONFIG.held_channels>(
                epilogue.results(args, 0, i / 2, i % 2, sums[0]), slab_channel(i / 2));
        }
    }
};
