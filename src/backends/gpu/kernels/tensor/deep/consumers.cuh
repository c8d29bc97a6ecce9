// The warpgroups of deep_gemm.cuh that multiply, and finish the results.
#pragma once
#include "tensor/deep/products.cuh"
#include "tensor/norm_sums.cuh"
#include "tensor/results.cuh"

constexpr int LANES = SHAPE.result_lanes, OPERAND_GROUPS = CONFIG.operand_columns / (4 * LANES);
typedef SharedConstants<Epilogue, LANES> Constants;
typedef NormSums<M_TILES, COLUMNS> Norms;

struct Row {
    Index out_row; // negative if there is no such output

    // The padding that strips hold has rows too, which are dropped.
    DEVICE void move_to(const Arguments &args, Index row) {
        out_row = row < ROWS ? row : -1;
        if (CONFIG.strip_axes > 0 && out_row >= 0) {
            Index x = take_coordinate(row, LINE_ROWS), y = 0;
            if (CONFIG.strip_axes > 1) {
                y = take_coordinate(row, PLANE_LINES);
                row = row * CONV_OUT_HEIGHT + y;
            }
            out_row = x < CONV_OUT_WIDTH && y < CONV_OUT_HEIGHT ? row * CONV_OUT_WIDTH + x : -1;
        }
    }
};

struct DeepEpilogue : TileEpilogue<Epilogue, M_TILES, COLUMNS, LANES> {
    static constexpr bool ARE_WHOLE = SHAPE.outputs % COLUMNS == 0;
    static constexpr int MOST_CHANNELS = 1 << 24;

    // Seeing its low bits, the compiler would give each group's address registers of its own.
    static DEVICE int opaque(int column) {
        asm volatile("" : "+r"(column));
        return column & (MOST_CHANNELS - 1);
    }

    DEVICE explicit DeepEpilogue(int first_column)
        : TileEpilogue(opaque(first_column), ARE_WHOLE ? 2 * MOST_CHANNELS : SHAPE.outputs) {}

    DEVICE void finish(const Arguments &args, const Row (&rows)[M_TILES][2],
                       const Constants &shared, const TileSums &sums, Norms &norms, Index warp) {
        if (!norms.ARE_MANY)
            norms.find_moments();
        OutputTo<Output> output;
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            take_constants(shared, group);
            for_each_vector(rows, EveryVector(), group, [&](int tile, int row, Index out_row) {
                Sum values[LANES];
                sums[tile].read(group, row, values);
                norms.apply(tile, row, values, operands[tile][group][row]);
                const auto stored = results(args, tile, group, row, values);
                norms.add(tile, row, stored);
                output.store(args, tile, group, row, out_row, channel(group), stored);
            });
            norms.end_group(args, rows, EveryVector(), group, first_channel - quad_lane() * LANES,
                            warp);
            fetch(args, rows, EveryVector(), group + OPERAND_GROUPS, group + OPERAND_GROUPS + 1);
        }
        output.finish(args, rows);
    }
};

DEVICE void consume(const Arguments &args, int consumer, const Constants &constants) {
    wait_for_inputs();
    Multiplier multiplier = {consumer};
    const int skipped = CONFIG.takes_turns ? consumer : 0;
    if (skipped && !CONFIG.has_one_tile)
        multiplier.skip_tile();
    int round = 0;
    for_each_tile(args, skipped, CONSUMERS / SHARERS, [&](const Tile &tile) {
        const int first_row =
            tile.first_row + multiplier.first_row() + threadIdx.x % 128 / 32 * 16 + row_in_warp();
        Row rows[M_TILES][2];
#pragma unroll
        for (int i = 0; i < 2 * M_TILES; i++)
            rows[i / 2][i % 2].move_to(args, first_row + i / 2 * 64 + i % 2 * 8);
        prefetch_operands<Epilogue, COLUMNS>(args, rows, tile.first_column);
        Norms norms;
        norms.fetch(args, rows);
        if (norms.ARE_MANY)
            norms.find_moments();

        if (CONFIG.takes_turns)
            wait_for_phase(barriers().turns + consumer, (round++ + consumer + 1) % 2);
        TileSums sums;
        DeepEpilogue epilogue(tile.first_column);
        multiplier.multiply_tile(
            sums, [&] { epilogue.fetch(args, rows, EveryVector(), 0, OPERAND_GROUPS); });
        if (CONFIG.takes_turns)
            multiplier.skip_tile();
        wait_for_phase(barriers().constants, 0);
        epilogue.finish(args, rows, constants, sums, norms,
                        (unsigned)first_row / (64 * M_TILES) * 4 + threadIdx.x % 128 / 32);
    });
}
