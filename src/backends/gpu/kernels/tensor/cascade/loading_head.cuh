// A cascade's head that loads the tensor Input. If it standardises, it needs EPSILON and
// HeadEpilogue.
#pragma once
#include "tensor/cascade/rows.cuh"

// Sums term(element) over the thread's part of one of its rows.
template <class Term>
DEVICE float sum_row(KTile (&held)[HELD_K_TILES], int row, bool exists, Term term) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < 8 * HELD_SLABS; i++)
        if (is_held(i / 8))
            sums[i % 4] += term(held[i / 16].parts[i / 8 % 2][row][i % 8]);
            // Hides that the next pass converts the same halves: keeping the floats would spill.
#pragma unroll
    for (int i = 0; i < 4 * HELD_SLABS; i++)
        mask_word(held[i / 8].parts[i / 4 % 2][row].parts[i % 4], exists ? ~0u : 0);
    return sums[0] + sums[1] + (sums[2] + sums[3]);
}

DEVICE void standardize(const Arguments &args, const Rows &rows,
                        const StageConstants<HeadEpilogue> &constants,
                        KTile (&held)[HELD_K_TILES]) {
    RowMoments moments[2];
#pragma unroll
    for (int row = 0; row < 2; row++)
        moments[row] = moments_in_quad<CONFIG.held_channels, true>((float)EPSILON, [&](auto term) {
            return sum_row(held, row, rows[0][row].out_row >= 0, term);
        });
#pragma unroll
    for (int slab = 0; slab < HELD_SLABS; slab++) {
        if (!is_held(slab))
            break;
        const HeadEpilogue epilogue = {constants[slab_channel(slab)]};
#pragma unroll
        for (int row = 0; row < 2; row++) {
            SlabPart &part = held[slab / 2].parts[slab % 2][row];
            float values[8];
#pragma unroll
            for (int lane = 0; lane < 8; lane++)
                values[lane] = (part[lane] - moments[row].mean) * moments[row].scale;
            part = operand_from<CONFIG.held_channels>(epilogue.results(args, values),
                                                      slab_channel(slab));
        }
    }
}

struct Head {
    static constexpr int STEPS = 0; // of weights

    DEVICE Head(const Arguments &, char *, Index) {}

    template <class Copy>
    static DEVICE void copy_weights(const Arguments &, int, Copy) {}

    static DEVICE void prefetch_next_rows(const Arguments &args, const Rows &rows) {
#pragma unroll
        for (int row = 0; row < 2; row++)
            if (Index later = rows[0][row].out_row + step_in_turn(args, TILE_STRIDE) * BLOCK_ROWS;
                is_within(later, ROWS))
                prefetch_operand<Input, CONFIG.held_channels>(args, later, 0);
    }

    template <class Weights>
    DEVICE void run(const Arguments &args, const Rows &rows, Index, Weights &,
                    const StageConstants<HeadEpilogue> &constants,
                    KTile (&held)[HELD_K_TILES]) const {
#pragma unroll
        for (int i = 0; i < 2 * HELD_SLABS; i++)
            if (is_held(i / 2))
                held[i / 4].parts[i / 2 % 2][i % 2] = Input::load(
                    args, fn_max(rows[0][i % 2].out_row, (Index)0), slab_channel(i / 2));
        if constexpr (CONFIG.standardizes)
            standardize(args, rows, constants, held);
    }
};
