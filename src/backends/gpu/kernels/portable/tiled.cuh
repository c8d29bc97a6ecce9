// A convolution or matrix product as tiles of rows (pixels) by columns (output channels). A block
// walks the depth in steps through two stages of shared memory, and a thread sums in registers.
#pragma once
#include "portable/tiled_fetch.cuh"

constexpr int ROW_FOURS = THREAD_ROWS / 4, COLUMN_FOURS = THREAD_COLUMNS / 4;
constexpr int THREADS_ACROSS = TILE_COLUMNS / THREAD_COLUMNS;

// A thread's outputs: squares of 4 by 4, spread evenly over the tile. In each four threads, two
// share their rows and two their columns, which halves the cost of reading shared memory.
struct Sums {
    int first_row = (threadIdx.x / (2 * THREADS_ACROSS) * 2 + threadIdx.x % 2) * 4;
    int first_column = threadIdx.x / 2 % THREADS_ACROSS * 4;
    Result values[THREAD_ROWS][COLUMN_FOURS][4] = {};

    DEVICE int row(int i) const {
        return first_row + i / 4 * (TILE_ROWS / ROW_FOURS) + i % 4;
    }
    DEVICE int column(int j) const {
        return first_column + j * (TILE_COLUMNS / COLUMN_FOURS);
    }

    DEVICE void add_products(const Stage &stage) {
#pragma unroll
        for (int k = 0; k < TILE_DEPTH; k++) {
            Four inputs[ROW_FOURS], weights[COLUMN_FOURS];
#pragma unroll
            for (int i = 0; i < ROW_FOURS; i++)
                inputs[i] = load_four(&stage.inputs[k][row(4 * i)]);
#pragma unroll
            for (int j = 0; j < COLUMN_FOURS; j++)
                weights[j] = load_four(&stage.weights[k][column(j)]);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i++) {
                Result input = inputs[i / 4].parts[i % 4];
#pragma unroll
                for (int j = 0; j < THREAD_COLUMNS; j++)
                    values[i][j / 4][j % 4] =
                        add_product(values[i][j / 4][j % 4], input, weights[j / 4].parts[j % 4]);
            }
        }
    }

    // Visits each vector with its number, its row and channel in the output, and whether that row
    // exists.
    template <class Visit>
    DEVICE void for_each(const Arguments &args, const Tile &tile, Visit visit) {
#pragma unroll
        for (int j = 0; j < COLUMN_FOURS; j++) {
            if (!tile.has_column(args, column(j)))
                continue;
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i++)
                visit(values[i][j], i * COLUMN_FOURS + j, tile.output_row(args, row(i)),
                      tile.output_channel(args, column(j)), tile.has_row(args, row(i)));
        }
    }
};

DEVICE void write_results(const Arguments &args, const Tile &tile, Sums &sums) {
#if IS_SPLIT
    sums.for_each(args, tile, [&](Result(&values)[4], int, Index row, Index channel, bool exists) {
        if (exists)
            store_four(PARTIAL_SUMS + (tile.split * ROWS + row) * PARTIAL_PITCH + channel, values);
    });
#else
    // Operands are all fetched before the first store, which they could not be moved past.
    Epilogue::Results results[THREAD_ROWS * COLUMN_FOURS];
    sums.for_each(args, tile, [&](Result(&values)[4], int at, Index row, Index channel, bool) {
        Epilogue epilogue;
        epilogue.fetch_constants(args, channel);
        epilogue.fetch(args, row, channel);
        results[at] = epilogue.results(args, values);
    });
    sums.for_each(args, tile, [&](Result(&)[4], int at, Index row, Index channel, bool exists) {
        if (exists)
            Output::store(args, row, channel, results[at]);
    });
#endif
}

KERNEL(THREADS, BLOCKS_PER_SM)(const Arguments args) {
    __shared__ Stage stages[2];
    start_dependents();
    const Tile tile(args);
    InputFetcher inputs(args, tile);
    WeightFetcher weights(args, tile);
    Sums sums;
    Index depth = IS_SPLIT ? tile.split * STEPS * TILE_DEPTH : 0;
    wait_for_inputs();
    inputs.fetch(args, tile.phase, depth);
    weights.fetch(args, tile.phase, depth);

    // One barrier a step is enough: a stage is refilled two barriers after it was filled.
#pragma unroll 1
    for (Index step = 0; step < STEPS; step++) {
        Stage &stage = stages[step & 1];
        inputs.stage(args, stage);
        weights.stage(stage);
        // Before the barrier, or the compiler would move the loads after the products.
        if (step + 1 < STEPS) {
            depth += TILE_DEPTH;
            inputs.fetch(args, tile.phase, depth);
            weights.fetch(args, tile.phase, depth);
        }
        __syncthreads();
        sums.add_products(stage);
    }
    write_results(args, tile, sums);
}
