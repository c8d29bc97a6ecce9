// The left operand of a convolution that is three taps wide and keeps the image's size. A thread's
// rows are consecutive pixels, so the three taps of all of them are one strip of pixels, which it
// loads once. That is less than half the loads, and L1 is what limits such layers.
//
// K runs through all the taps of one slab of channels before the next.
#pragma once
#include "tensor/pixel.cuh"

constexpr int STRIP_TAPS = 3, SIGN_BIT = 8 * sizeof(Index) - 1;

// What the strips of a thread share.
template <int Tiles>
struct StripMasks {
    static constexpr int PIXELS = 2 * Tiles + STRIP_TAPS - 1;
    unsigned inside = 0;                  // a bit for each pixel of each row of taps
    unsigned kept[2 * Tiles][STRIP_TAPS]; // all ones, unless the tap is past the image's side

    DEVICE StripMasks(const Arguments &args, const Pixel (&pixels)[Tiles][2]) {
#pragma unroll
        for (int row = 0; row < 2 * Tiles; row++) {
            const Pixel &pixel = pixels[row / 2][row % 2];
            // Made by arithmetic, since the assembler would turn a condition back into moves.
            kept[row][0] = ~(unsigned)(pixel.x >> SIGN_BIT);
            kept[row][1] = ~(unsigned)(pixels[0][0].out_row >> SIGN_BIT);
            kept[row][2] = (unsigned)((pixel.x + 2 - CONV_IN_WIDTH) >> SIGN_BIT);
#pragma unroll
            for (int tap = 0; tap < GATHER.taps; tap++) {
                const int at = row + tap % STRIP_TAPS;
                if (tap % STRIP_TAPS == 1 || at == 0 || at == PIXELS - 1)
                    inside |= (pixel.out_row >= 0 ? pixel.mask >> tap & 1 : 0)
                              << (tap / STRIP_TAPS * PIXELS + at);
            }
        }
        asm volatile("" : "+r"(inside));
    }
};

template <int Tiles>
struct Strip {
    static constexpr int PIXELS = StripMasks<Tiles>::PIXELS;
    SlabPart vectors[PIXELS];

    DEVICE void start_loading(const Arguments &args, const Stored *first, unsigned inside,
                              unsigned padding) {
        SlabPart outside;
#pragma unroll
        for (auto &part : outside.parts)
            part = padding;
#pragma unroll
        for (int i = 0; i < PIXELS; i++)
            vectors[i] = inside >> i & 1
                             ? load_whole<VECTOR_LANES, VECTOR_LANES>(first + i * IN_PITCH)
                             : outside;
    }

    DEVICE void take(const StripMasks<Tiles> &masks, unsigned padding, int tap, int slab,
                     Fragments (&fragments)[Tiles]) const {
#pragma unroll
        for (int i = 0; i < 8 * Tiles; i++) {
            const int row = i / 4, part = i % 4;
            unsigned &word = fragments[row / 2].words[slab * 2 + part / 2][part % 2 * 2 + row % 2];
            word = word_of(vectors[row + tap].parts[part]);
            keep_or_pad(word, masks.kept[row][tap], padding);
        }
    }
};

// As gather_k_tiles, with one strip in flight. KTiles is a multiple of the taps.
template <int KTiles, int Slabs, int Tiles, class Multiply>
DEVICE void gather_strips(const Arguments &args, const Group &group,
                          const Pixel (&pixels)[Tiles][2], int share, Multiply multiply) {
    // A warp loads the next strip into the registers of the last, under its third tap's products.
    constexpr int TAPS = GATHER.taps, BUFFERS = Slabs, LOADING_TAP = BUFFERS > 1 ? 0 : 2;
    const StripMasks<Tiles> masks(args, pixels);
    const unsigned padding = padding_word(args);
    Strip<Tiles> strips[BUFFERS];
    // `number` counts slabs from `first_step`.
    auto start_loading = [&](int first_step, int number) {
        int first_vector = (unsigned)(KTiles * share + first_step) / TAPS * 8 + number / TAPS * 4;
        strips[number / STRIP_TAPS % BUFFERS].start_loading(
            args,
            pixels[0][0].address(args, Tap(group, number % TAPS)) + first_vector * VECTOR_LANES,
            masks.inside >> number % TAPS / STRIP_TAPS * masks.PIXELS, padding);
    };
    start_loading(0, 0);
#pragma unroll 1
    for (int first_step = 0; first_step < KTiles; first_step += TAPS) {
#pragma unroll
        for (int first = 0; first < 2 * TAPS; first += Slabs) {
            Fragments fragments[Tiles];
#pragma unroll
            for (int number = first; number < first + Slabs; number++) {
                const int tap = number % STRIP_TAPS, next = number - tap + STRIP_TAPS;
                strips[number / STRIP_TAPS % BUFFERS].take(masks, padding, tap, number - first,
                                                           fragments);
                if (tap == LOADING_TAP && (next < 2 * TAPS || first_step + TAPS < KTiles))
                    start_loading(first_step, next);
            }
            multiply(fragments, first_step + first / 2, first % 2, first < 2,
                     first / 2 == TAPS - 1);
        }
    }
}
