// Brings one step of a tile's inputs and weights from device memory to shared memory. They wait in
// registers while the step before is multiplied.
#pragma once
#include "portable/factors.cuh"
#include "portable/sums.cuh"
#if HAS_WINDOW
#include "portable/taps.cuh"
#endif
#if HAS_PHASES
#include "portable/phases.cuh"
#else
struct Phase {
    DEVICE void take(Index &) {}
    DEVICE Index output_row(const Arguments &, Index row) const {
        return row;
    }
    DEVICE Index full_depth(const Arguments &, Index depth) const {
        return depth;
    }
};
#endif

// Depth comes first in both, so that a thread reads its rows and its columns as vectors. The
// padding spreads the transposing stores over the banks.
struct alignas(16) Stage {
    Result inputs[TILE_DEPTH][TILE_ROWS + 4];
    Result weights[TILE_DEPTH][TILE_COLUMNS];
};

// A block's share of the work. Rows and columns count within its group.
struct Tile {
    Index first_row, first_column, group, split;
    Phase phase;

    DEVICE Tile(const Arguments &args) {
        split = blockIdx.x;
        first_column = take_coordinate(split, COLUMN_TILES) * TILE_COLUMNS;
        first_row = take_coordinate(split, ROW_TILES) * TILE_ROWS;
        group = take_coordinate(split, GROUPS);
        phase.take(split);
    }
    // A row that does not exist repeats one that does, and is not stored.
    DEVICE Index output_row(const Arguments &args, int row) const {
        Index found = phase.output_row(args, fn_min(first_row + row, GROUP_ROWS - 1));
        return HAS_PHASES && found < 0 ? 0 : found + (GROUPS_ARE_CHANNELS ? 0 : group * GROUP_ROWS);
    }
    DEVICE bool has_row(const Arguments &args, int row) const {
        return first_row + row < GROUP_ROWS &&
               (!HAS_PHASES || phase.output_row(args, first_row + row) >= 0);
    }
    DEVICE Index output_channel(const Arguments &args, int column) const {
        return first_column + column + (GROUPS_ARE_CHANNELS ? group * GROUP_COLUMNS : 0);
    }
    DEVICE bool has_column(const Arguments &args, int column) const {
        return WHOLE_COLUMNS || first_column + column < GROUP_COLUMNS;
    }
};

// A thread fetches the same four factors of a few rows.
struct InputFetcher {
    static constexpr int ROW_VECTORS = TILE_DEPTH / 4, ROW_STRIDE = THREADS / ROW_VECTORS;
    static constexpr int COUNT = (TILE_ROWS + ROW_STRIDE - 1) / ROW_STRIDE;
    // Lanes past the channels may hold anything, and a prologue may make something of zeros.
    // Weights of zero cancel any integer.
    static constexpr bool NEEDS_MASK =
        is_real<Result> && (!WHOLE_VECTORS || (HAS_PROLOGUE && !WHOLE_DEPTH));
    int own_row = threadIdx.x / ROW_VECTORS, own_depth = threadIdx.x % ROW_VECTORS * 4;
    Index first_channel, lanes;
#if HAS_WINDOW
    Window windows[COUNT];
#else
    Index rows[COUNT];
#endif
    Input::Loaded vectors[COUNT];
    Prologue::Constants constants;
    Prologue::Operands operands[COUNT];

    DEVICE InputFetcher(const Arguments &args, const Tile &tile)
        : first_channel(GROUPS_ARE_CHANNELS ? tile.group * GROUP_CHANNELS : 0) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
#if HAS_WINDOW
            windows[i].place(args, tile.output_row(args, own_row + i * ROW_STRIDE));
#else
            rows[i] = tile.output_row(args, own_row + i * ROW_STRIDE);
#endif
        }
    }

    DEVICE bool is_idle() const {
        return TILE_ROWS < ROW_STRIDE && own_row >= TILE_ROWS;
    }

    DEVICE void fetch(const Arguments &args, const Phase &phase, Index first_depth) {
        Index depth = phase.full_depth(args, first_depth + own_depth), tap = depth;
        Index channel = (HAS_WINDOW ? take_coordinate(tap, TAP_DEPTH) : depth) * FACTOR_CHANNELS;
        lanes =
            WHOLE_DEPTH || depth < FULL_DEPTH ? (WHOLE_VECTORS ? 4 : GROUP_CHANNELS - channel) : 0;
        bool is_wanted = lanes > 0 && !is_idle();
        channel += first_channel;
        if (is_wanted)
            constants.fetch_constants(args, channel);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            fill_with_zero(vectors[i], INPUT_ZERO);
#if HAS_WINDOW
            Index offset;
            if (windows[i].find(args, Tap(tap), offset) & is_wanted)
                vectors[i] = Input::load_at(args, offset, channel);
#else
            if (is_wanted) {
                vectors[i] = Input::load(args, rows[i], channel);
                operands[i].fetch(args, rows[i], channel);
            }
#endif
        }
    }

    DEVICE void stage(const Arguments &args, Stage &target) const {
#pragma unroll
        for (int i = 0; i < COUNT && !is_idle(); i++) {
            Result values[4];
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                values[lane] = input_factor(args, vectors[i], lane);
#if HAS_PROLOGUE
            Prologue{constants, operands[i]}.apply(args, values);
#endif
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                target.inputs[own_depth + lane][own_row + i * ROW_STRIDE] =
                    !NEEDS_MASK || lane < lanes ? values[lane] : 0;
        }
    }
};

// A thread fetches the same four columns at a few depths.
struct WeightFetcher {
    static constexpr int ROW_VECTORS = TILE_COLUMNS / 4, DEPTH_STRIDE = THREADS / ROW_VECTORS;
    static constexpr int COUNT = (TILE_DEPTH + DEPTH_STRIDE - 1) / DEPTH_STRIDE;
    int own_depth = threadIdx.x / ROW_VECTORS, own_column = threadIdx.x % ROW_VECTORS * 4;
    const Result *source;
    bool has_column;
    Four vectors[COUNT];

    DEVICE WeightFetcher(const Arguments &args, const Tile &tile)
        : source(WEIGHTS + (tile.group * GROUP_COLUMNS + tile.first_column + own_column)),
          has_column(tile.has_column(args, own_column)) {}

    DEVICE bool is_idle() const {
        return TILE_DEPTH < DEPTH_STRIDE && own_depth >= TILE_DEPTH;
    }

    DEVICE void fetch(const Arguments &args, const Phase &phase, Index first_depth) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            Index depth = phase.full_depth(args, first_depth + own_depth + i * DEPTH_STRIDE);
            vectors[i] = {};
            if (has_column && !is_idle() && (WHOLE_DEPTH || depth < FULL_DEPTH))
                vectors[i] = load_four(source + depth * WEIGHT_PITCH);
        }
    }

    DEVICE void stage(Stage &target) const {
#pragma unroll
        for (int i = 0; i < COUNT && !is_idle(); i++)
            store_four(&target.weights[own_depth + i * DEPTH_STRIDE][own_column], vectors[i].parts);
    }
};
