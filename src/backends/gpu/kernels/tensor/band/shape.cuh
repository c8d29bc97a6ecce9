// Where a block's band lies, and the patch of the convolution's output that its windows cover.
#pragma once
#include "tensor/mma.cuh"

constexpr int CHUNK = CONFIG.chunk, BLOCK_ROWS = THREADS / 2;
constexpr int PATCH_PIXELS = CONFIG.patch_height * CONFIG.patch_width;
constexpr int BAND_PIXELS = CONFIG.height * CONFIG.width;
constexpr int PATCH_ROUNDS = (PATCH_PIXELS + BLOCK_ROWS - 1) / BLOCK_ROWS;
constexpr int BAND_ROUNDS = (BAND_PIXELS + BLOCK_ROWS - 1) / BLOCK_ROWS;

// A chunk in shared memory is planes of the channels that a quad makes together. They lie an odd
// number of pixels apart, so that a warp that reads both meets no bank twice.
constexpr int LANES = CONV_SHAPE.result_lanes, PLANE = 4 * LANES;

template <class Element, int PIXELS>
DEVICE Element *chunk_element(char *chunk, int pixel, int channel) {
    return (Element *)chunk + (channel / PLANE * (PIXELS | 1) + pixel) * PLANE + channel % PLANE;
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
        number = block_in_turn(args);
        first_chunk =
            (int)take_coordinate(number, FixedDivisor<CONFIG.chunk_groups>()) * CONFIG.chunks;
        chunks = CONFIG.all_chunks % CONFIG.chunks == 0
                     ? CONFIG.chunks
                     : fn_min(CONFIG.chunks, CONFIG.all_chunks - first_chunk);
        image = number;
        left = take_coordinate(image, BANDS_X) * CONFIG.width;
        top = take_coordinate(image, BANDS_Y) * CONFIG.height;
    }

    // Negative for a pixel past the edge of the band or of the output.
    DEVICE Index out_row(const Arguments &args, int y, int x) const {
        return y < CONFIG.height && top + y < OUT_HEIGHT && left + x < OUT_WIDTH
                   ? (image * OUT_HEIGHT + top + y) * OUT_WIDTH + left + x
                   : -1;
    }
};

struct BandPixel {
    Index out_row;
};

DEVICE BandPixel band_pixel(const Arguments &args, const Band &band, unsigned pixel) {
    return {band.out_row(args, pixel / CONFIG.width, pixel % CONFIG.width)};
}

struct PatchPlace {
    Index top, left;     // in the convolution's output
    unsigned inside = 0; // a bit for each of the thread's pixels that is not the window's padding
    char *source;        // the image, or the fragments that each chunk multiplies again

    DEVICE PatchPlace(const Arguments &args, const Band &band, char *shared) : source(shared) {
        top = band.top * STRIDE_HEIGHT - PAD_HEIGHT;
        left = band.left * STRIDE_WIDTH - PAD_WIDTH;
#pragma unroll
        for (int i = 0; i < 2 * PATCH_ROUNDS; i++) {
            unsigned pixel = pixel_in_round(i / 2, i % 2);
            if (is_within(top + (int)(pixel / CONFIG.patch_width), IN_HEIGHT) &&
                is_within(left + (int)(pixel % CONFIG.patch_width), IN_WIDTH))
                inside |= 1u << i;
        }
    }
};
