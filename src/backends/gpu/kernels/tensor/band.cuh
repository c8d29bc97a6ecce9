// A convolution, then a depthwise filter or a max pooling, then perhaps a 1x1 projection, with the
// wide tensors between them in shared memory. It runs inverted residuals, and stems.
//
// A block makes a band of output pixels. For one CHUNK of the wide channels at a time it
//   1. convolves the patch of pixels that the band's windows cover, on the tensor cores;
//   2. slides the window over the patch;
//   3. adds the chunk's share to the projection, or else stores the chunk.
//
// Printed ahead of it: CONFIG; a Patch from band/; for CONV_ and PROJECTION_, a SHAPE and WEIGHTS;
// ConvEpilogue, ProjectionEpilogue and Output; Cell, the type that the window reads; what
// band/slider.cuh needs; BANDS_X and BANDS_Y.
#pragma once
#include "tensor/band/slider.cuh"
#include "tensor/results.cuh"
#include "tensor/weight_stream.cuh"

constexpr int CHUNK_BYTES = CHUNK * K_TILE_BYTES, K_TILES_AT_ONCE = HAS_WARPGROUP_MMA ? 2 : 1;
constexpr int UNROLLED_ROUNDS = Patch::IS_STEM && CONFIG.has_window ? 1 : PATCH_ROUNDS;
constexpr int PROJECTED_COLUMNS = CONFIG.projects ? PROJECTION_SHAPE.columns : GROUP_COLUMNS;
constexpr int PROJECTION_IN_SLOT = CONV_SHAPE.k_tiles * CHUNK_BYTES;

typedef SharedConstants<ConvEpilogue, LANES, SUMS_INTEGERS> ConvConstants;
typedef TileEpilogue<ConvEpilogue, 1, CHUNK, LANES> ChunkEpilogue;

template <int Rounds>
DEVICE void multiply_rounds(const Patch &patch, const ConvConstants &constants, int chunk_number,
                            int round, const char *weights, Accumulators<CHUNK> (&sums)[Rounds]) {
#pragma unroll
    for (int i = 0; i < Rounds; i++)
        constants.start(sums[i], chunk_number * CHUNK);
#pragma unroll
    for (int first = 0; first < CONV_SHAPE.k_tiles; first += K_TILES_AT_ONCE) {
        Fragments k_tiles[K_TILES_AT_ONCE][Rounds];
#pragma unroll
        for (int i = 0; i < K_TILES_AT_ONCE * Rounds && first + i / Rounds < CONV_SHAPE.k_tiles;
             i++)
            k_tiles[i / Rounds][i % Rounds] =
                patch.fragments(round + i % Rounds, first + i / Rounds);
        pin(sums);
#pragma unroll
        for (int i = 0; i < K_TILES_AT_ONCE && first + i < CONV_SHAPE.k_tiles; i++) {
            const char *tile_weights = weights + (first + i) * CHUNK_BYTES;
            if (2 * (first + i) + 1 == GATHER.all_slabs)
                start_products<1>(sums, k_tiles[i], tile_weights);
            else
                start_products<2>(sums, k_tiles[i], tile_weights);
        }
        finish_products(sums);
    }
}

// Leaves a round's results in `chunk`, with padding where the window has it.
template <class Epilogue>
DEVICE void keep_for_window(const Arguments &args, const Patch &patch, const Epilogue &epilogue,
                            int round, const Accumulators<CHUNK> &sums, char *chunk) {
#pragma unroll
    for (int i = 0; i < 2 * epilogue.GROUPS; i++) {
        int group = i / 2, row = i % 2, pixel = pixel_in_round(round, row);
        const auto results = epilogue.results(args, 0, group, row, sums);
        bool is_padding = !(patch.inside >> (2 * round + row) & 1);
        auto vector = is_padding ? padding_vector<Cell, LANES>(WINDOW_ZERO) : results;
        if (pixel < PATCH_PIXELS)
            store_run<LANES>(vector, 0,
                             chunk_element<Cell, PATCH_PIXELS>(
                                 chunk, pixel, group * PLANE + quad_lane() * LANES));
    }
}

DEVICE void convolve_patch(const Arguments &args, const Band &band, const Patch &patch,
                           const ConvConstants &constants, int chunk_number, const char *weights,
                           char *chunk) {
    ChunkEpilogue epilogue(chunk_number * CHUNK, GATHER.outputs);
#pragma unroll
    for (int group = 0; CONFIG.has_window && group < epilogue.GROUPS; group++)
        epilogue.take_constants(constants, group);
    auto finish_round = [&](int round, const Accumulators<CHUNK> &sums) {
        if constexpr (CONFIG.has_window) {
            keep_for_window(args, patch, epilogue, round, sums, chunk);
        } else {
            const BandPixel pixels[1][2] = {{band_pixel(args, band, pixel_in_round(round, 0)),
                                             band_pixel(args, band, pixel_in_round(round, 1))}};
            epilogue.fetch(args, pixels, EveryVector());
            epilogue.store<Output>(args, pixels, constants, {sums});
        }
    };
#pragma unroll UNROLLED_ROUNDS
    for (int round = 0; round < PATCH_ROUNDS; round += CONFIG.rounds_at_once) {
        if (CONFIG.rounds_at_once > 1 && warpgroup_has_pixels(round + 1, PATCH_PIXELS)) {
            Accumulators<CHUNK> sums[2];
            multiply_rounds(patch, constants, chunk_number, round, weights, sums);
            finish_round(round, sums[0]);
            finish_round(round + 1, sums[1]);
            continue;
        }
        if (!warpgroup_has_pixels(round, PATCH_PIXELS))
            break;
        Accumulators<CHUNK> sums[1];
        multiply_rounds(patch, constants, chunk_number, round, weights, sums);
        finish_round(round, sums[0]);
    }
}

DEVICE void project_chunk(Accumulators<PROJECTED_COLUMNS> (&sums)[BAND_ROUNDS], char *filtered,
                          const char *weights, int first_channel) {
    constexpr int SLABS = (CHUNK + SLAB_LANES - 1) / SLAB_LANES;
    // A chunk may be only half of a slab.
    const int own =
        quad_lane() * VECTOR_LANES - (CHUNK < SLAB_LANES ? first_channel % SLAB_LANES : 0);
    Fragments fragments[BAND_ROUNDS];
#pragma unroll
    for (int round = 0; round < BAND_ROUNDS; round++) {
        KTile k_tile = {};
#pragma unroll
        for (int i = 0; i < 2 * SLABS; i++)
            if (CHUNK >= SLAB_LANES || is_within(own, CHUNK))
                k_tile.parts[i / 2][i % 2] =
                    load_whole<VECTOR_LANES, VECTOR_LANES>(chunk_element<Stored, BAND_PIXELS>(
                        filtered, fn_min(pixel_in_round(round, i % 2), BAND_PIXELS - 1),
                        i / 2 * SLAB_LANES + own));
        fragments[round] = fragments_of(k_tile);
    }
    multiply_k_tile<SLABS>(sums, fragments, weights, first_channel % (2 * SLAB_LANES) / SLAB_LANES);
}

ENTRY(CONFIG.blocks_per_sm)(const Arguments args) {
    start_dependents();
    char *shared = shared_memory();
    char *chunk = shared + CONFIG.chunk_at, *filtered = shared + CONFIG.filtered_at;
    const Band band(args);
    auto copy_chunk = [&](int step, auto copy) {
        constexpr int BYTES = PROJECTED_COLUMNS * K_TILE_BYTES;
        int first = (band.first_chunk + step) * CHUNK;
#pragma unroll
        for (int k_tile = 0; k_tile < CONV_SHAPE.k_tiles; k_tile++)
            copy(k_tile * CHUNK_BYTES,
                 (const char *)CONV_WEIGHTS + (k_tile * CONV_SHAPE.columns + first) * K_TILE_BYTES,
                 CHUNK_BYTES);
        if constexpr (CONFIG.projects)
            copy(PROJECTION_IN_SLOT,
                 (const char *)PROJECTION_WEIGHTS + first / (2 * SLAB_LANES) * BYTES, BYTES);
    };
    auto weights = stream_weights<CONFIG.ring.stages, CONFIG.ring.slot_bytes>(
        shared, shared + CONFIG.ring.barriers_at, band.chunks, copy_chunk);
    const Patch patch(args, band, shared + CONFIG.source_at);
    const ConvConstants constants(shared + CONFIG.constants_at, band.first_chunk * CHUNK);
    const SharedConstants<ProjectionEpilogue> last_constants(shared +
                                                             CONFIG.projection_constants_at);
    constants.fill(args, fn_min((band.first_chunk + CONFIG.chunks) * CHUNK, CONV_SHAPE.outputs));
    if constexpr (CONFIG.projects)
        last_constants.fill(args, PROJECTION_SHAPE.outputs, 3);
    Accumulators<PROJECTED_COLUMNS> projected[BAND_ROUNDS];
#pragma unroll
    for (int round = 0; round < BAND_ROUNDS; round++)
        projected[round].clear();
    auto load_input = [&] {
        wait_for_inputs();
        patch.load(args, band);
        __syncthreads();
    };
    if (CONFIG.chunks > 1)
        load_input();

#pragma unroll 1
    for (int step = 0; step < band.chunks; step++) {
        int chunk_number = band.first_chunk + step;
        Slider slider(args, chunk_number);
        // A block with one chunk can have all its constants before the input is ready.
        if (CONFIG.chunks == 1)
            load_input();
        const char *slot = weights.acquire(step);
        convolve_patch(args, band, patch, constants, chunk_number, slot, chunk);
        if constexpr (CONFIG.has_window) {
            __syncthreads();
            slider.slide(args, band, chunk, filtered);
            if (CONFIG.chunks > 1 || CONFIG.projects || CONFIG.sums_channels)
                __syncthreads();
        }
        if constexpr (CONFIG.sums_channels)
            store_band_totals(args, band, chunk_number, (const Total *)filtered);
        if constexpr (CONFIG.projects)
            project_chunk(projected, filtered, slot + PROJECTION_IN_SLOT, chunk_number * CHUNK);
        weights.release(step);
    }

    if constexpr (CONFIG.projects) {
        BandPixel pixels[BAND_ROUNDS][2];
#pragma unroll
        for (int i = 0; i < 2 * BAND_ROUNDS; i++)
            pixels[i / 2][i % 2] = band_pixel(args, band, pixel_in_round(i / 2, i % 2));
        TileEpilogue<ProjectionEpilogue, BAND_ROUNDS, PROJECTED_COLUMNS> last(
            0, PROJECTION_SHAPE.outputs);
        last.fetch(args, pixels, EveryVector());
        last.store<Output>(args, pixels, last_constants, projected);
    }
}
