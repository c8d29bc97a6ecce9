// Slides a depthwise filter or a pooling window over a tile of outputs that one thread owns.
//
// The tile's inputs form a grid of cells, one dilation apart. Each cell is loaded once, and goes
// to every output whose window covers it.
#pragma once

constexpr int CELL_STEP_Y = DILATION_HEIGHT == 1 ? STRIDE_HEIGHT : 1;
constexpr int CELL_STEP_X = DILATION_WIDTH == 1 ? STRIDE_WIDTH : 1;
constexpr int CELLS_Y = (TILE_HEIGHT - 1) * CELL_STEP_Y + KERNEL_HEIGHT;
constexpr int CELLS_X = (TILE_WIDTH - 1) * CELL_STEP_X + KERNEL_WIDTH;
// Windows too large to unroll come with a tile of one output along the rolled axis.
constexpr int UNROLL_Y = UNROLLED_AXES >= 2 ? CELLS_Y : 1;
constexpr int UNROLL_X = UNROLLED_AXES >= 1 ? CELLS_X : 1;

typedef float Tile[TILE_HEIGHT][TILE_WIDTH][WIDTH];

DEVICE void fill_tile(Tile &tile, float value) {
#pragma unroll
    for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH * WIDTH; i++)
        tile[i / WIDTH / TILE_WIDTH][i / WIDTH % TILE_WIDTH][i % WIDTH] = value;
}

template <class LoadCell, class LoadWeights>
DEVICE void convolve_tile(Tile &sums, LoadCell load_cell, LoadWeights load_weights) {
#pragma unroll UNROLL_Y
    for (int y = 0; y < CELLS_Y; y++) {
#pragma unroll UNROLL_X
        for (int x = 0; x < CELLS_X; x++) {
            auto cell = load_cell(y, x);
            float values[WIDTH];
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                values[lane] = cell[lane];
#pragma unroll
            for (int out = 0; out < TILE_HEIGHT * TILE_WIDTH; out++) {
                int out_y = out / TILE_WIDTH, out_x = out % TILE_WIDTH;
                int tap_y = y - out_y * CELL_STEP_Y, tap_x = x - out_x * CELL_STEP_X;
                if (!is_within(tap_y, KERNEL_HEIGHT) || !is_within(tap_x, KERNEL_WIDTH))
                    continue;
                auto weights = load_weights(tap_y * KERNEL_WIDTH + tap_x);
#pragma unroll
                for (int lane = 0; lane < WIDTH; lane++)
                    sums[out_y][out_x][lane] += values[lane] * weights[lane];
            }
        }
    }
}

// Pools along each row of cells first, since the windows above and below share that.
template <class LoadCell, class Combine>
DEVICE void pool_tile(Tile &results, float neutral, LoadCell load_cell, Combine combine) {
#pragma unroll UNROLL_Y
    for (int y = 0; y < CELLS_Y; y++) {
        Tile along_row;
        fill_tile(along_row, neutral);
#pragma unroll UNROLL_X
        for (int x = 0; x < CELLS_X; x++) {
            auto cell = load_cell(y, x);
#pragma unroll
            for (int i = 0; i < TILE_WIDTH * WIDTH; i++) {
                int tap_x = x - i / WIDTH * CELL_STEP_X;
                float &result = along_row[0][i / WIDTH][i % WIDTH];
                if (is_within(tap_x, KERNEL_WIDTH))
                    result = tap_x == 0 ? cell[i % WIDTH] : combine(result, cell[i % WIDTH]);
            }
        }
#pragma unroll
        for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH * WIDTH; i++) {
            int out_y = i / WIDTH / TILE_WIDTH, out_x = i / WIDTH % TILE_WIDTH, lane = i % WIDTH;
            float &result = results[out_y][out_x][lane];
            if (is_within(y - out_y * CELL_STEP_Y, KERNEL_HEIGHT))
                result = combine(result, along_row[0][out_x][lane]);
        }
    }
}

DEVICE float negative_infinity() {
    return __uint_as_float(0xff800000u);
}

// What padding counts as: minus infinity for a maximum, and otherwise zero.
template <class Stored, int LANES>
DEVICE Vector<Stored, LANES> padding_vector() {
    float values[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = WINDOW == MAXIMUM ? negative_infinity() : 0.0f;
    return Vector<Stored, LANES>::from(values);
}
