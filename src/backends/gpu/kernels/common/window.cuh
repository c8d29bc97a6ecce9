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

constexpr int PLANE_TAPS = KERNEL_HEIGHT * KERNEL_WIDTH;

// The filters of a thread's channels, in registers if they are few. A pooling has none.
struct Filters {
    static constexpr bool HELD = WINDOW == FILTER && UNROLLED_AXES == 2 && KERNEL_DEPTH == 1;
    Vector<float, WIDTH> held[HELD ? PLANE_TAPS : 1];
    const float *packed;

    DEVICE Filters(const Arguments &args, Index channel) : packed(FILTERS + channel) {
#pragma unroll
        for (int tap = 0; HELD && tap < PLANE_TAPS; tap++)
            held[tap] = load(tap);
    }
    DEVICE Vector<float, WIDTH> load(int tap) const {
        return load_whole<WIDTH, (WIDTH < 4 ? WIDTH : 4)>(packed + tap * FILTER_PITCH);
    }
    DEVICE Vector<float, WIDTH> operator()(int tap) const {
        return HELD ? held[HELD ? tap : 0] : load(tap);
    }
};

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

// What padding counts as: minus infinity for a maximum, and otherwise zero.
template <class Stored, int LANES>
DEVICE Vector<Stored, LANES> padding_vector() {
    float values[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = WINDOW == MAXIMUM ? negative_infinity() : 0.0f;
    return Vector<Stored, LANES>::from(values);
}

// Pools along each row of cells first, since the windows above and below share that.
template <class Pooled, class LoadCell, class Combine>
DEVICE void pool_tile(Tile &tile, LoadCell load_cell, Combine combine) {
    Pooled results[TILE_HEIGHT][TILE_WIDTH];
#pragma unroll UNROLL_Y
    for (int y = 0; y < CELLS_Y; y++) {
        Pooled along_row[TILE_WIDTH];
#pragma unroll UNROLL_X
        for (int x = 0; x < CELLS_X; x++) {
            Pooled cell = load_cell(y, x);
#pragma unroll
            for (int out_x = 0; out_x < TILE_WIDTH; out_x++)
                if (int tap = x - out_x * CELL_STEP_X; is_within(tap, KERNEL_WIDTH))
                    along_row[out_x] = tap == 0 ? cell : combine(along_row[out_x], cell);
        }
#pragma unroll
        for (int out = 0; out < TILE_HEIGHT * TILE_WIDTH; out++) {
            Pooled &result = results[out / TILE_WIDTH][out % TILE_WIDTH];
            if (int tap = y - out / TILE_WIDTH * CELL_STEP_Y; is_within(tap, KERNEL_HEIGHT))
                result = tap == 0 ? along_row[out % TILE_WIDTH]
                                  : combine(result, along_row[out % TILE_WIDTH]);
        }
    }
#pragma unroll
    for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH * WIDTH; i++) {
        int out_y = i / WIDTH / TILE_WIDTH, out_x = i / WIDTH % TILE_WIDTH;
        tile[out_y][out_x][i % WIDTH] = results[out_y][out_x][i % WIDTH];
    }
}

DEVICE float larger_part(float a, float b) {
    return fn_max(a, b);
}

DEVICE unsigned larger_part(unsigned a, unsigned b) {
#if HAS_PAIRED_MATH
    return max_of_half_pairs(a, b);
#else
    Vector<half, 2> left = {{a}}, right = {{b}};
    return pack_halves(fn_max(left[0], right[0]), fn_max(left[1], right[1]));
#endif
}

template <class LoadCell>
DEVICE void maximize_tile(Tile &tile, LoadCell load_cell) {
    typedef Vector<Stored, WIDTH> Cell;
    pool_tile<Cell>(tile, load_cell, [](Cell a, const Cell &b) {
#pragma unroll
        for (int part = 0; part < (int)(sizeof a.parts / 4); part++)
            a.parts[part] = larger_part(a.parts[part], b.parts[part]);
        return a;
    });
}

template <class LoadCell>
DEVICE void sum_tile(Tile &tile, LoadCell load_cell) {
    typedef Vector<float, WIDTH> Cell;
    auto load_floats = [&](int y, int x) {
        auto stored = load_cell(y, x);
        Cell cell;
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            cell.parts[lane] = stored[lane];
        return cell;
    };
    pool_tile<Cell>(tile, load_floats, [](Cell a, const Cell &b) {
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            a.parts[lane] += b.parts[lane];
        return a;
    });
}
