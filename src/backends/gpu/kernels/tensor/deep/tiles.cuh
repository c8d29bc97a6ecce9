// How deep_gemm.cuh's blocks divide the output.
#pragma once
#include "tensor/fragments.cuh"

constexpr int M_TILES = CONFIG.m_tiles, COLUMNS = CONFIG.columns, CLUSTER = CONFIG.cluster;
constexpr int CONSUMERS = CONFIG.consumers, SHARERS = CONFIG.takes_turns ? 1 : CONSUMERS;
constexpr int TILE_ROWS = 64 * M_TILES * SHARERS;
// A step is one copy of the input, and a K-tile of weights for each of its taps.
constexpr int STEPS_ACROSS = CONFIG.strip_axes > 0 ? 1 : CONV_KERNEL_WIDTH;
constexpr int STEPS_DOWN = CONFIG.strip_axes > 1 ? 1 : CONV_KERNEL_HEIGHT;
constexpr int RUN_STEPS = CONV_KERNEL_DEPTH * STEPS_DOWN * STEPS_ACROSS;
constexpr int STEPS = CONFIG.runs * RUN_STEPS;

// Finding a K-tile's slots takes longer than a narrow tile's products, unless they are constants.
// A wider tile is unrolled only if neither sums nor a strip's taps leave it short of registers.
constexpr bool IS_NARROW = TILE_ROWS * COLUMNS <= 64 * 128;
// The assembler's time grows with the sums and with the square of the K-tiles, up to seconds.
constexpr int MOST_UNROLLED = M_TILES * COLUMNS <= 64 ? 48 : 32;
constexpr bool IS_UNROLLED = CONFIG.has_one_tile && SHAPE.k_tiles <= MOST_UNROLLED &&
                             CONFIG.narrow_steps == 0 &&
                             (IS_NARROW || (CONFIG.strip_axes == 0 && M_TILES * COLUMNS <= 128));
constexpr int UNROLLED_STEPS = IS_UNROLLED ? STEPS : 1;

DEVICE int rank_in_cluster() {
    return CLUSTER > 1 ? blockIdx.z : 0;
}

// Tiles of the same rows run at the same time, and so find them in the L2 cache.
struct Tile {
    int first_column, first_row;

    DEVICE Tile(const Arguments &args, unsigned turn) {
        const unsigned number = in_turn(args, turn, TILES);
        first_column = number % CONFIG.column_tiles * COLUMNS;
        first_row = (number / CONFIG.column_tiles * CLUSTER + rank_in_cluster()) * TILE_ROWS;
    }
};

// Calls visit(tile) for the block's tiles: those from its `first`, `step` apart.
template <class Visit>
DEVICE void for_each_tile(const Arguments &args, int first, int step, Visit visit) {
    if constexpr (CONFIG.has_one_tile) {
        if (first == 0)
            visit(Tile(args, blockIdx.x));
    } else {
        for (int turn = blockIdx.x + first * gridDim.x; turn < TILES; turn += step * gridDim.x)
            visit(Tile(args, turn));
    }
}
