// What a product does for the norms on either side of it, as it finishes a tile.
//
// After a LayerNorm whose scale, shift and mean are in the weights, it divides each row by its
// deviation. With TAKEN_BY_STEPS its prologue or epilogue standardises what it reads instead. Both
// follow from TAKEN_PARTS sums and sums of squares for each row, at TAKEN_SUMS.
// Before a norm it leaves such sums at LEFT_SUMS: LEFT_PARTS for each row, or for each warp those
// of every LEFT_RUN channels. See operators/norm_sums.c.
#pragma once
#include "common/lane_sums.cuh"
#include "tensor/fragments.cuh"

// Whole warps call fetch, find_moments and end_group.
template <int Tiles, int Columns>
struct NormSums {
    static constexpr int FETCHED = (TAKEN_PARTS + 3) / 4, RUNS = LEFT_RUN ? 8 / LEFT_RUN : 1;
    static constexpr bool ARE_MANY = Tiles * FETCHED > 2; // to hold during the products
    Vector<float, 2> fetched[Tiles][2][FETCHED ? FETCHED : 1];
    RowMoments moments[Tiles][2];
    float of_rows[Tiles][4] = {}, of_runs[2 * RUNS] = {};

    template <class Pixels>
    DEVICE void fetch(const Arguments &args, const Pixels &pixels) {
#pragma unroll
        for (int i = 0; i < 2 * Tiles * FETCHED; i++) {
            const Index row = pixels[i / 2 % Tiles][i % 2].out_row;
            const int part = i / 2 / Tiles * 4 + quad_lane();
            fetched[i / 2 % Tiles][i % 2][i / 2 / Tiles] =
                row >= 0 && part < TAKEN_PARTS
                    ? load_whole<2, 2>(TAKEN_SUMS + (row * TAKEN_PARTS + part) * 2)
                    : Vector<float, 2>{};
        }
    }

    // Halves lose the spread of a row whose mean is large before these sums do. One below their
    // last bit is not believed, or it would magnify what is left of the mean in the products.
    DEVICE void find_moments() {
#pragma unroll
        for (int i = 0; TAKEN_PARTS && i < 2 * Tiles; i++) {
            float means[2] = {};
#pragma unroll
            for (int power = 0; power < 2; power++) {
#pragma unroll
                for (const auto &part : fetched[i / 2][i % 2])
                    means[power] += part[power];
                means[power] += shuffle_xor(means[power], 1);
                means[power] += shuffle_xor(means[power], 2);
                means[power] *= 1.0f / TAKEN_CHANNELS;
            }
            float variance = max_or_nan(means[1] - means[0] * means[0], means[1] * 0x1p-21f);
            moments[i / 2][i % 2] = {means[0], rsqrtf(variance + (float)TAKEN_EPSILON)};
        }
    }

    template <class Sum, int Lanes>
    DEVICE void apply(int tile, int row, Sum (&sums)[Lanes], Epilogue::Operands &operands) const {
        give_moments(&operands, moments[tile][row]);
#pragma unroll
        for (int lane = 0; TAKEN_PARTS && !TAKEN_BY_STEPS && lane < Lanes; lane++)
            sums[lane] *= moments[tile][row].scale;
    }

    // The results as they are stored, so that the mean of equal ones is exact.
    template <class Result, int Lanes>
    DEVICE void add(int tile, int row, const Vector<Result, Lanes> &results) {
#pragma unroll
        for (int lane = 0; (LEFT_PARTS || LEFT_RUN) && lane < 8; lane++) {
            float *sums = LEFT_PARTS ? of_rows[tile] + 2 * row : of_runs + lane * RUNS / 8 * 2;
            const float result = results[lane];
            sums[0] += result;
            sums[1] += result * result;
        }
    }

    // `warp` counts those of all tiles of rows. wanted(group, row) is as for TileEpilogue.
    template <class Pixels, class Wanted>
    DEVICE void end_group(const Arguments &args, const Pixels &pixels, Wanted wanted, int group,
                          int first_column, Index warp) {
        const int column = first_column + group * GROUP_COLUMNS;
        if constexpr (LEFT_RUN > 0) {
            const int channel = column + quad_lane() * 8;
            const int first = add_across_lanes<2 * RUNS, 4, 32>(of_runs);
            float *left = LEFT_SUMS + (warp * (SHAPE.outputs / 8) + channel / 8) * 2 * RUNS;
#pragma unroll
            for (int i = 0; i < 2 * RUNS; i++) {
                if (4 * i < RUNS && channel < SHAPE.outputs && warp < LEFT_WARPS)
                    left[first + i] = of_runs[i];
                of_runs[i] = 0;
            }
        } else if (LEFT_PARTS && (group + 1) * GROUP_COLUMNS % LEFT_COLUMNS == 0) {
            const int part = (unsigned)column / LEFT_COLUMNS;
#pragma unroll
            for (int tile = 0; tile < Tiles; tile++) {
                const int kept = add_across_lanes<4, 1, 4>(of_rows[tile]);
                const Index row = kept < 2 ? pixels[tile][0].out_row : pixels[tile][1].out_row;
                if (row >= 0 && part < LEFT_PARTS && wanted(group, kept / 2))
                    LEFT_SUMS[(LeftPlaces::of(args, row) * LEFT_PARTS + part) * 2 + kept % 2] =
                        of_rows[tile][0];
#pragma unroll
                for (float &sum : of_rows[tile])
                    sum = 0;
            }
        }
    }
};
