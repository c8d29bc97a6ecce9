// A convolution, then a depthwise filter or a max pooling, then perhaps a 1x1 projection, with the
// wide tensors between them in shared memory. It runs inverted residuals, and stems.
//
// A block makes a band of output pixels. For one CHUNK of the wide channels at a time it
//   1. convolves the patch of pixels that the band's windows cover, on the tensor cores;
//   2. slides the window over the patch;
//   3. adds the chunk's share to the projection, or else stores the chunk.
#pragma once
#if IS_STEM
#include "tensor/image_patch.cuh"
#else
#include "tensor/gather.cuh"
#endif
#include "tensor/results.cuh"
#include "tensor/weight_stream.cuh"
#if HAS_WINDOW
#include "common/window.cuh"
#endif

constexpr int PATCH_PIXELS = PATCH_HEIGHT * PATCH_WIDTH, BAND_PIXELS = BAND_HEIGHT * BAND_WIDTH;
constexpr int BLOCK_ROWS = THREADS / 2;
constexpr int PATCH_ROUNDS = (PATCH_PIXELS + BLOCK_ROWS - 1) / BLOCK_ROWS;
constexpr int BAND_ROUNDS = (BAND_PIXELS + BLOCK_ROWS - 1) / BLOCK_ROWS;
constexpr int LINE_PART_BYTES = CHUNK * LINE_BYTES, LINES_AT_ONCE = 2;
constexpr int UNROLLED_ROUNDS = IS_STEM && HAS_WINDOW ? 1 : PATCH_ROUNDS;

// A chunk in shared memory is planes of 32 channels. They lie an odd number of pixels apart, so
// that a warp that reads both meets no bank twice.
template <int PIXELS>
DEVICE half *chunk_element(char *chunk, int pixel, int channel) {
    return (half *)chunk + (channel / 32 * (PIXELS | 1) + pixel) * 32 + channel % 32;
}

// One of the thread's two rows of a product over pixels, in the given round.
DEVICE int pixel_in_round(int round, int row) {
    return round * BLOCK_ROWS + (int)threadIdx.x / 32 * 16 + row * 8 + row_in_warp();
}

DEVICE bool warpgroup_has_pixels(int round, int pixels) {
    return round * BLOCK_ROWS + (int)threadIdx.x / 128 * 64 < pixels;
}

struct Band {
    Index number, image, top, left; // in the output
    int first_chunk, chunks;

    DEVICE explicit Band(const Arguments &args) {
        number = (int)blockIdx.x;
        first_chunk = (int)take_coordinate(number, FixedDivisor<CHUNK_GROUPS>()) * CHUNKS;
        chunks = ALL_CHUNKS % CHUNKS == 0 ? CHUNKS : fn_min(CHUNKS, ALL_CHUNKS - first_chunk);
        image = number;
        left = take_coordinate(image, BANDS_X) * BAND_WIDTH;
        top = take_coordinate(image, BANDS_Y) * BAND_HEIGHT;
    }

    // Negative for a pixel past the edge of the band or of the output.
    DEVICE Index out_row(const Arguments &args, int y, int x) const {
        return y < BAND_HEIGHT && top + y < OUT_HEIGHT && left + x < OUT_WIDTH
                   ? (image * OUT_HEIGHT + top + y) * OUT_WIDTH + left + x
                   : -1;
    }
};

struct BandPixel {
    Index out_row;
};

DEVICE BandPixel band_pixel(const Arguments &args, const Band &band, unsigned pixel) {
    return {band.out_row(args, pixel / BAND_WIDTH, pixel % BAND_WIDTH)};
}

// The convolution's left operand, for every pixel of the patch.
struct Patch {
    Index top, left;     // in the convolution's output
    unsigned inside = 0; // a bit for each of the thread's pixels that is not the window's padding
    char *source;        // the image, or the fragments that each chunk multiplies again

    DEVICE Patch(const Arguments &args, const Band &band, char *shared) : source(shared) {
        top = band.top * STRIDE_HEIGHT - PAD_HEIGHT;
        left = band.left * STRIDE_WIDTH - PAD_WIDTH;
#pragma unroll
        for (int i = 0; i < 2 * PATCH_ROUNDS; i++) {
            unsigned pixel = pixel_in_round(i / 2, i % 2);
            if (is_within(top + (int)(pixel / PATCH_WIDTH), IN_HEIGHT) &&
                is_within(left + (int)(pixel % PATCH_WIDTH), IN_WIDTH))
                inside |= 1u << i;
        }
    }

#if IS_STEM
    DEVICE void load(const Arguments &args, const Band &band) const {
        ImagePatch<PATCH_HEIGHT, PATCH_WIDTH>{(half *)source}.fill(args, band.image, top, left);
    }

    DEVICE Fragments fragments(int round, int line) const {
        return ImagePatch<PATCH_HEIGHT, PATCH_WIDTH>{(half *)source}.load(
            pixel_in_round(round, 0) - row_in_warp(), line);
    }
#else
    // Each thread has its own, so they need no barrier.
    DEVICE uint4 *kept(int round, int line, int step) const {
        return (uint4 *)source + (line * 2 * CONV_SLABS + step) * PATCH_THREADS + round * THREADS +
               threadIdx.x;
    }

    DEVICE void load(const Arguments &args, const Band &band) const {
        const Group group(0);
        Pixel pixels[PATCH_ROUNDS][2];
#pragma unroll
        for (int i = 0; i < 2 * PATCH_ROUNDS; i++) {
            unsigned pixel = fn_min(pixel_in_round(i / 2, i % 2), PATCH_PIXELS - 1);
            Index y = fn_min(fn_max(top + (int)(pixel / PATCH_WIDTH), (Index)0), IN_HEIGHT - 1);
            Index x = fn_min(fn_max(left + (int)(pixel % PATCH_WIDTH), (Index)0), IN_WIDTH - 1);
            pixels[i / 2][i % 2].out_row = (band.image * IN_HEIGHT + y) * IN_WIDTH + x;
            pixels[i / 2][i % 2].move_to(args, group, band.image, 0, y, x);
        }
        gather_lines<CONV_LINES, AHEAD>(
            args, group, pixels, 0, [&](Fragments(&rounds)[PATCH_ROUNDS], int line, bool, bool) {
#pragma unroll
                for (int i = 0; i < PATCH_ROUNDS * 2 * CONV_SLABS; i++) {
                    int round = i % PATCH_ROUNDS, step = i / PATCH_ROUNDS;
                    const unsigned *words = rounds[round].words[step];
                    if (warpgroup_has_pixels(round, PATCH_PIXELS))
                        *kept(round, line, step) = uint4{words[0], words[1], words[2], words[3]};
                }
            });
    }

    DEVICE Fragments fragments(int round, int line) const {
        Fragments result;
#pragma unroll
        for (int step = 0; step < 2 * CONV_SLABS; step++) {
            uint4 words = *kept(round, line, step);
            result.words[step][0] = words.x, result.words[step][1] = words.y;
            result.words[step][2] = words.z, result.words[step][3] = words.w;
        }
        return result;
    }
#endif
};

DEVICE void convolve_patch(const Arguments &args, const Band &band, const Patch &patch,
                           const SharedConstants<ConvEpilogue> &constants, int chunk_number,
                           const char *weights, char *chunk) {
    TileEpilogue<ConvEpilogue, 1, CHUNK> epilogue(chunk_number * CHUNK, CONV_OUTPUTS);
#pragma unroll
    for (int group = 0; HAS_WINDOW && group < epilogue.GROUPS; group++)
        epilogue.take_constants(constants, group);
#pragma unroll UNROLLED_ROUNDS
    for (int round = 0; round < PATCH_ROUNDS; round++) {
        if (!warpgroup_has_pixels(round, PATCH_PIXELS))
            break;
        Sums<CHUNK> sums[1];
        sums[0].clear();
#pragma unroll
        for (int first = 0; first < CONV_LINES; first += LINES_AT_ONCE) {
            Fragments lines[LINES_AT_ONCE][1];
#pragma unroll
            for (int i = 0; i < LINES_AT_ONCE && first + i < CONV_LINES; i++)
                lines[i][0] = patch.fragments(round, first + i);
            pin(sums);
#pragma unroll
            for (int i = 0; i < LINES_AT_ONCE && first + i < CONV_LINES; i++) {
                const char *line_weights = weights + (first + i) * LINE_PART_BYTES;
                if (2 * (first + i) + 1 == CONV_ALL_SLABS)
                    start_products<1>(sums, lines[i], line_weights);
                else
                    start_products<2>(sums, lines[i], line_weights);
            }
            finish_products(sums);
        }
#if HAS_WINDOW
#pragma unroll
        for (int i = 0; i < 2 * epilogue.GROUPS; i++) {
            int group = i / 2, row = i % 2, pixel = pixel_in_round(round, row);
            float values[8];
            sums[0].read(group, row, values);
            epilogue.apply(0, group, row, values);
            bool is_padding = !(patch.inside >> (2 * round + row) & 1);
            auto vector = is_padding ? padding_vector<half, 8>() : SlabPart::from(values);
            if (pixel < PATCH_PIXELS)
                store_run<8>(
                    vector, 0,
                    chunk_element<PATCH_PIXELS>(chunk, pixel, group * 32 + quad_lane() * 8));
        }
#else
        const BandPixel pixels[1][2] = {{band_pixel(args, band, pixel_in_round(round, 0)),
                                         band_pixel(args, band, pixel_in_round(round, 1))}};
        epilogue.fetch(args, pixels, EveryVector());
        epilogue.store<Output>(args, pixels, constants, sums);
#endif
    }
}

#if HAS_WINDOW
// A thread's part in sliding the window: WIDTH channels of every SLIDERS-th tile of the band.
struct Slider {
    static constexpr int VECTORS = CHUNK / WIDTH, SLIDERS = THREADS / VECTORS;
    static constexpr int TILES_X = BAND_WIDTH / TILE_WIDTH;
    static constexpr int TILES = BAND_HEIGHT / TILE_HEIGHT * TILES_X;
    int in_chunk, channel;
    bool exists;
#if WINDOW == FILTER
    Filters filters;
#endif
    WindowEpilogue epilogue;
    float totals[WIDTH] = {};

    DEVICE Slider(const Arguments &args, int chunk_number)
        : in_chunk(threadIdx.x % VECTORS * WIDTH), channel(chunk_number * CHUNK + in_chunk),
          exists(CONV_OUTPUTS % CHUNK == 0 || channel < CONV_OUTPUTS)
#if WINDOW == FILTER
          ,
          filters(args, channel)
#endif
    {
        if (exists)
            epilogue.fetch_constants(args, channel);
    }

    DEVICE void emit(const Arguments &args, const Band &band, char *filtered, int y, int x,
                     float (&values)[WIDTH]) {
        epilogue.apply(values);
#if PROJECTS
        // Channels past the last meet zero weights, and must not be NaN.
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            if (CONV_OUTPUTS % CHUNK != 0 && channel + lane >= CONV_OUTPUTS)
                values[lane] = 0;
        store_lanes<WIDTH, WIDTH>(
            chunk_element<BAND_PIXELS>(filtered, y * BAND_WIDTH + x, in_chunk), 1, WIDTH, values);
#else
        if (!exists || (!BANDS_ARE_WHOLE && band.out_row(args, y, x) < 0))
            return;
        Index row = (band.image * OUT_HEIGHT + band.top + y) * OUT_WIDTH + band.left + x;
        Output::store(args, row, channel, values);
#pragma unroll
        for (int lane = 0; SUMS_CHANNELS && lane < WIDTH; lane++)
            totals[lane] += values[lane];
#endif
    }

    DEVICE void slide(const Arguments &args, const Band &band, char *chunk, char *filtered) {
#pragma unroll 1
        for (unsigned tile = threadIdx.x / VECTORS; tile < TILES; tile += SLIDERS) {
            int y = tile / TILES_X * TILE_HEIGHT, x = tile % TILES_X * TILE_WIDTH;
            const half *origin = chunk_element<PATCH_PIXELS>(
                chunk, y * STRIDE_HEIGHT * PATCH_WIDTH + x * STRIDE_WIDTH, in_chunk);
            auto load_cell = [&](int cell_y, int cell_x) {
                return load_whole<WIDTH, WIDTH>(origin + (cell_y * PATCH_WIDTH + cell_x) * 32);
            };
            Tile results;
#if WINDOW == FILTER
            fill_tile(results, -0.0f);
            convolve_tile(results, load_cell, filters);
#else
            maximize_tile(results, load_cell);
#endif
#pragma unroll
            for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH; i++)
                emit(args, band, filtered, y + i / TILE_WIDTH, x + i % TILE_WIDTH,
                     results[i / TILE_WIDTH][i % TILE_WIDTH]);
        }
        if (SUMS_CHANNELS)
            store_lanes<WIDTH, 2>((float *)filtered + threadIdx.x * WIDTH, 1, WIDTH, totals);
    }
};
#endif

#if SUMS_CHANNELS
// Each channel's sum over the band, scaled so that the mean of these is the mean of the pixels.
DEVICE void store_band_totals(const Arguments &args, const Band &band, int chunk_number,
                              const float *by_slider) {
    int channel = chunk_number * CHUNK + threadIdx.x;
    if (threadIdx.x >= CHUNK || channel >= CONV_OUTPUTS)
        return;
    float total = 0;
#pragma unroll
    for (int slider = 0; slider < Slider::SLIDERS; slider++)
        total += by_slider[slider * CHUNK + threadIdx.x];
    BAND_TOTALS[band.number * CONV_OUTPUTS + channel] = total * (float)TOTAL_SCALE;
}
#endif

#if PROJECTS
DEVICE void project_chunk(Sums<PROJECT_PACKED_COLUMNS> (&sums)[BAND_ROUNDS], char *filtered,
                          const char *weights) {
    Fragments fragments[BAND_ROUNDS];
#pragma unroll
    for (int round = 0; round < BAND_ROUNDS; round++) {
        Line line = {};
#pragma unroll
        for (int i = 0; i < CHUNK / 16; i++)
            line.parts[i / 2][i % 2] = load_whole<8, 8>(chunk_element<BAND_PIXELS>(
                filtered, fn_min(pixel_in_round(round, i % 2), BAND_PIXELS - 1),
                i / 2 * 32 + quad_lane() * 8));
        fragments[round] = fragments_of(line);
    }
    multiply_line<CHUNK / 32>(sums, fragments, weights);
}
#endif

KERNEL(THREADS, BLOCKS_PER_SM)(const Arguments args) {
    start_dependents();
    char *shared = shared_memory(), *chunk = shared + CHUNK_AT, *filtered = shared + FILTERED_AT;
    const Band band(args);
    auto copy_chunk = [&](int step, auto copy) {
        int first = (band.first_chunk + step) * CHUNK;
#pragma unroll
        for (int line = 0; line < CONV_LINES; line++)
            copy(line * LINE_PART_BYTES,
                 (const char *)CONV_WEIGHTS + (line * CONV_PACKED_COLUMNS + first) * LINE_BYTES,
                 LINE_PART_BYTES);
#if PROJECTS
        constexpr int BYTES = PROJECT_PACKED_COLUMNS * LINE_BYTES;
        copy(CONV_LINES * LINE_PART_BYTES, (const char *)PROJECT_WEIGHTS + first / 64 * BYTES,
             BYTES);
#endif
    };
    auto weights =
        stream_weights<STAGES, SLOT_BYTES>(shared, shared + BARRIERS_AT, band.chunks, copy_chunk);
    const Patch patch(args, band, shared + SOURCE_AT);
    const SharedConstants<ConvEpilogue> constants(
        args, shared + CONSTANTS_AT, band.first_chunk * CHUNK,
        fn_min((band.first_chunk + CHUNKS) * CHUNK, CONV_OUTPUTS));
#if PROJECTS
    const SharedConstants<ProjectEpilogue> last_constants(args, shared + PROJECT_CONSTANTS_AT, 0,
                                                          PROJECT_OUTPUTS, 3);
    Sums<PROJECT_PACKED_COLUMNS> projected[BAND_ROUNDS];
#pragma unroll
    for (int round = 0; round < BAND_ROUNDS; round++)
        projected[round].clear();
#endif
    auto load_input = [&] {
        wait_for_inputs();
        patch.load(args, band);
        __syncthreads();
    };
    if (CHUNKS > 1)
        load_input();

#pragma unroll 1
    for (int step = 0; step < band.chunks; step++) {
        int chunk_number = band.first_chunk + step;
#if HAS_WINDOW
        Slider slider(args, chunk_number);
#endif
        // A block with one chunk can have all its constants before the input is ready.
        if (CHUNKS == 1)
            load_input();
        const char *slot = weights.acquire(step);
        convolve_patch(args, band, patch, constants, chunk_number, slot, chunk);
#if HAS_WINDOW
        __syncthreads();
        slider.slide(args, band, chunk, filtered);
        if (CHUNKS > 1 || PROJECTS || SUMS_CHANNELS)
            __syncthreads();
#endif
#if SUMS_CHANNELS
        store_band_totals(args, band, chunk_number, (const float *)filtered);
#endif
#if PROJECTS
        project_chunk(projected, filtered,
                      slot + CONV_LINES * LINE_PART_BYTES + chunk_number * CHUNK % 64 * 2);
#endif
        weights.release(step);
    }

#if PROJECTS
    BandPixel pixels[BAND_ROUNDS][2];
#pragma unroll
    for (int i = 0; i < 2 * BAND_ROUNDS; i++)
        pixels[i / 2][i % 2] = band_pixel(args, band, pixel_in_round(i / 2, i % 2));
    TileEpilogue<ProjectEpilogue, BAND_ROUNDS, PROJECT_PACKED_COLUMNS> last(0, PROJECT_OUTPUTS);
    last.fetch(args, pixels, EveryVector());
    last.store<Output>(args, pixels, last_constants, projected);
#endif
}
