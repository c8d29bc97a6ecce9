// A band's depthwise filter or max pooling. It needs WindowEpilogue and WindowOutput, what
// common/window.cuh does, and for a mean Total, BAND_TOTALS and TOTAL_SCALE.
#pragma once
#include "common/window.cuh"
#include "tensor/band/shape.cuh"

// A mean takes floats from before their rounding, and bytes as they are stored.
template <class Results>
DEVICE void add_to_total(float &total, const Results &, float unrounded, int) {
    total += unrounded;
}

template <class Results>
DEVICE void add_to_total(int &total, const Results &results, float, int lane) {
    total += results[lane];
}

// A thread's part in sliding the window: WIDTH channels of every SLIDERS-th tile of the band.
struct Slider {
    static constexpr int VECTORS = CHUNK / WIDTH, SLIDERS = THREADS / VECTORS;
    static constexpr int TILES_X = CONFIG.width / TILE_WIDTH;
    static constexpr int TILES = CONFIG.height / TILE_HEIGHT * TILES_X;
    int in_chunk, channel;
    bool exists;
    Filters filters;
    WindowEpilogue epilogue;
    Total totals[WIDTH] = {};

    DEVICE Slider(const Arguments &args, int chunk_number)
        : in_chunk(threadIdx.x % VECTORS * WIDTH), channel(chunk_number * CHUNK + in_chunk),
          exists(GATHER.outputs % CHUNK == 0 || channel < GATHER.outputs),
          filters(args, ON_BYTES && !exists ? 0 : channel) {
        if (exists)
            epilogue.fetch_constants(args, channel);
    }

    template <class Value>
    DEVICE void emit(const Arguments &args, const Band &band, char *filtered, int y, int x,
                     Value (&values)[WIDTH]) {
        auto results = epilogue.results(args, values);
        if constexpr (CONFIG.projects) {
            Vector<Stored, WIDTH> operand = results;
            clear_spare_lanes<GATHER.outputs % CHUNK != 0>(operand, GATHER.outputs - channel);
            store_run<WIDTH>(
                operand, 0,
                chunk_element<Stored, BAND_PIXELS>(filtered, y * CONFIG.width + x, in_chunk));
            return;
        }
        if (!exists || (!CONFIG.are_whole && band.out_row(args, y, x) < 0))
            return;
        Index row = (band.image * OUT_HEIGHT + band.top + y) * OUT_WIDTH + band.left + x;
        WindowOutput::store(args, row, channel, results);
        if constexpr (CONFIG.sums_channels) {
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                add_to_total(totals[lane], results, epilogue.at(args, values[lane], lane), lane);
        }
    }

    DEVICE void slide(const Arguments &args, const Band &band, char *chunk, char *filtered) {
#pragma unroll 1
        for (unsigned tile = threadIdx.x / VECTORS; tile < TILES; tile += SLIDERS) {
            int y = tile / TILES_X * TILE_HEIGHT, x = tile % TILES_X * TILE_WIDTH;
            const Cell *origin = chunk_element<Cell, PATCH_PIXELS>(
                chunk, y * STRIDE_HEIGHT * CONFIG.patch_width + x * STRIDE_WIDTH, in_chunk);
            auto load_cell = [&](int cell_y, int cell_x) {
                return load_whole<WIDTH, WIDTH>(origin +
                                                (cell_y * CONFIG.patch_width + cell_x) * PLANE);
            };
            Tile results;
            if constexpr (WINDOW == FILTER) {
                fill_tile(results, WindowResult(-0.0f));
                convolve_tile(results, load_cell, filters);
            } else {
                maximize_tile(results, load_cell);
            }
#pragma unroll
            for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH; i++)
                emit(args, band, filtered, y + i / TILE_WIDTH, x + i % TILE_WIDTH,
                     results[i / TILE_WIDTH][i % TILE_WIDTH]);
        }
        if (CONFIG.sums_channels)
            store_lanes<WIDTH, 2>((Total *)filtered + threadIdx.x * WIDTH, 1, WIDTH, totals);
    }
};

// Each channel's sum over the band, scaled so that the mean of these is the mean of the pixels.
// Integers are left as sums.
DEVICE void store_band_totals(const Arguments &args, const Band &band, int chunk_number,
                              const Total *by_slider) {
    int channel = chunk_number * CHUNK + threadIdx.x;
    if (threadIdx.x >= CHUNK || channel >= GATHER.outputs)
        return;
    Total total = 0;
#pragma unroll
    for (int slider = 0; slider < Slider::SLIDERS; slider++)
        total += by_slider[slider * CHUNK + threadIdx.x];
    BAND_TOTALS[band.number * GATHER.outputs + channel] = total * (Total)TOTAL_SCALE;
}
