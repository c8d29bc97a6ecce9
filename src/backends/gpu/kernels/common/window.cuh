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

#if ON_BYTES && WINDOW == FILTER
// A weight is a word, with four neighbouring taps of one channel.
typedef int Weight, WindowResult;
constexpr int ROW_WEIGHTS = (KERNEL_WIDTH + 3) / 4;
#else
typedef float Weight;
#if ON_BYTES
typedef unsigned char WindowResult;
#else
typedef float WindowResult;
#endif
constexpr int ROW_WEIGHTS = KERNEL_WIDTH;
#endif
constexpr int PLANE_WEIGHTS = KERNEL_HEIGHT * ROW_WEIGHTS;

// The filters of a thread's channels, in registers if they are few. A pooling has none.
struct Filters {
    static constexpr bool HELD = WINDOW == FILTER && UNROLLED_AXES == 2 && KERNEL_DEPTH == 1;
    Vector<Weight, WIDTH> held[HELD ? PLANE_WEIGHTS : 1];
    const Weight *packed;

    DEVICE Filters(const Arguments &args, Index channel) : packed(FILTERS + channel) {
#pragma unroll
        for (int number = 0; HELD && number < PLANE_WEIGHTS; number++)
            held[number] = load(number);
    }
    DEVICE Vector<Weight, WIDTH> load(int number) const {
        auto weights = load_whole<WIDTH, (WIDTH < 4 ? WIDTH : 4)>(packed + number * FILTER_PITCH);
#if ON_BYTES && WINDOW == FILTER && KERNEL_WIDTH % 4 == 1
        // A tap that is alone in its word moves to where its channel lies in a cell.
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            if (number % ROW_WEIGHTS == ROW_WEIGHTS - 1)
                weights.parts[lane] = (unsigned)weights.parts[lane] << lane % 4 * 8;
#endif
        return weights;
    }
    DEVICE Vector<Weight, WIDTH> operator()(int number) const {
        return HELD ? held[HELD ? number : 0] : load(number);
    }
};

typedef WindowResult Tile[TILE_HEIGHT][TILE_WIDTH][WIDTH];

DEVICE void fill_tile(Tile &tile, WindowResult value) {
#pragma unroll
    for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH * WIDTH; i++)
        tile[i / WIDTH / TILE_WIDTH][i / WIDTH % TILE_WIDTH][i % WIDTH] = value;
}

#if ON_BYTES && WINDOW == FILTER
// Three taps leave a byte to spare, so two neighbouring windows can share a word of cells.
constexpr bool SHARES_WORDS = KERNEL_WIDTH == 3 && CELL_STEP_X == 1 && TILE_WIDTH > 1;

// One channel of up to four neighbouring cells, as a word. Its other bytes meet weights of zero.
DEVICE unsigned taps_of_lane(const Vector<unsigned char, WIDTH> *cells, int count, int lane) {
    auto cell = [&](int i) { return cells[i].parts[lane / 4]; };
    // Two channels of two cells. Four lanes, and neighbouring windows, share these.
    auto pair = [&](int i) {
        return permute_bytes(cell(i), cell(i + 1), lane & 2 ? 0x7362 : 0x5140);
    };
    unsigned first_two = lane % 2 ? 0x32 : 0x10;
    return count == 1   ? cell(0)
           : count == 2 ? pair(0) >> lane % 2 * 16
           : count == 3 ? permute_bytes(pair(0), cell(2), first_two | (4 + lane % 4) << 8)
                        : permute_bytes(pair(0), pair(2), first_two | (first_two + 0x44) << 8);
}

template <class LoadCell, class LoadWeights>
DEVICE void convolve_tile(Tile &sums, LoadCell load_cell, LoadWeights load_weights) {
#pragma unroll UNROLL_Y
    for (int y = 0; y < CELLS_Y; y++) {
        Vector<unsigned char, WIDTH> cells[CELLS_X];
#pragma unroll
        for (int x = 0; x < CELLS_X; x++)
            cells[x] = load_cell(y, x);
#pragma unroll
        for (int out = 0; out < TILE_HEIGHT * TILE_WIDTH; out++) {
            int out_y = out / TILE_WIDTH, out_x = out % TILE_WIDTH, tap_y = y - out_y * CELL_STEP_Y;
            if (!is_within(tap_y, KERNEL_HEIGHT))
                continue;
            int skipped = SHARES_WORDS ? out_x % 2 : 0, first = out_x * CELL_STEP_X - skipped;
            int end = SHARES_WORDS ? CELLS_X : first + KERNEL_WIDTH;
#pragma unroll
            for (int word = 0; word < ROW_WEIGHTS; word++) {
                auto weights = load_weights(tap_y * ROW_WEIGHTS + word);
#pragma unroll
                for (int lane = 0, x = first + 4 * word; lane < WIDTH; lane++) {
                    int &sum = sums[out_y][out_x][lane];
                    sum = dot_bytes(taps_of_lane(cells + x, end - x, lane),
                                    (unsigned)weights[lane] << 8 * skipped, sum);
                }
            }
        }
    }
}
#else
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
#endif

// What padding counts as: the least value for a maximum, and otherwise zero.
template <class Stored, int LANES>
DEVICE Vector<Stored, LANES> padding_vector([[maybe_unused]] unsigned zero_point = 0) {
#if ON_BYTES
    Vector<Stored, LANES> vector;
    fill_with_zero(vector, zero_point);
    return vector;
#else
    float values[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = WINDOW == MAXIMUM ? negative_infinity() : 0.0f;
    return Vector<Stored, LANES>::from(values);
#endif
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
        if constexpr (ON_BYTES)
            tile[out_y][out_x][i % WIDTH] = results[out_y][out_x].stored(i % WIDTH).bits;
        else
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

template <class Element>
DEVICE Vector<Element, WIDTH> comparable(const Vector<Element, WIDTH> &cell) {
    return cell;
}

// Bytes have no instruction for a maximum. They become the last bits of halves, from 1024 up.
DEVICE Vector<half, WIDTH> comparable(const Vector<unsigned char, WIDTH> &cell) {
    Vector<half, WIDTH> halves;
#pragma unroll
    for (int part = 0; part < WIDTH / 2; part++)
        halves.parts[part] = permute_bytes(0x64, cell.parts[part / 2], part % 2 ? 0x0706 : 0x0504);
    return halves;
}

template <class LoadCell>
DEVICE void maximize_tile(Tile &tile, LoadCell load_cell) {
    auto load_comparable = [&](int y, int x) { return comparable(load_cell(y, x)); };
    typedef decltype(load_comparable(0, 0)) Cell;
    pool_tile<Cell>(tile, load_comparable, [](Cell a, const Cell &b) {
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
