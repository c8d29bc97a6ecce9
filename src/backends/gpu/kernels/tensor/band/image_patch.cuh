// A stem's left operand. The block copies its part of the image, in whatever layout and type the
// model has it, to shared memory as pixels of four channels. A vector is then several taps of a
// row. A Prologue, if there is one, loads the image itself, and quantises it.
#pragma once
#include "tensor/mma.cuh"

constexpr int VECTOR_PIXELS = VECTOR_LANES / 4;

// A pixel on its way from memory. One that is never fetched is padding.
template <class Steps>
struct ImagePixel {
    decltype(SlabPart()[0]) values[4] = {};
    Steps steps = {};
    bool is_inside = false;

    DEVICE void fetch(const Arguments &args, Index image, Index y, Index x) {
        is_inside = true;
        steps.fetch_constants(args, 0);
        steps.fetch(args, (image * CONV_IN_HEIGHT + y) * CONV_IN_WIDTH + x, 0);
        auto source = IMAGE + (image * IMAGE_STRIDE + y * IMAGE_Y_STRIDE + x * IMAGE_X_STRIDE);
#pragma unroll
        for (int channel = 0; !GATHER.has_prologue && channel < GATHER.channels; channel++)
            values[channel] = load_element(source + channel * IMAGE_CHANNEL_STRIDE);
    }

    DEVICE Vector<Stored, 4> finish(const Arguments &args) const {
        auto pixel = Vector<Stored, 4>::from(values);
        if constexpr (GATHER.has_prologue)
            pixel = steps.results(args, values);
        if (SUMS_INTEGERS && !is_inside)
            fill_with_zero(pixel, INPUT_ZERO);
        return pixel;
    }
};

// The image that Height x WIDTH outputs of the convolution read.
template <int Height, int Columns>
struct ImagePatch {
    static constexpr int ROWS = (Height - 1) * CONV_STRIDE_HEIGHT + CONV_KERNEL_HEIGHT;
    static constexpr int PITCH =
        ((Columns - 1) * CONV_STRIDE_WIDTH + CONV_KERNEL_WIDTH + 2 * VECTOR_PIXELS - 2) /
        VECTOR_PIXELS * VECTOR_PIXELS;
    static constexpr int ROW_VECTORS = (CONV_KERNEL_WIDTH + VECTOR_PIXELS - 1) / VECTOR_PIXELS;
    static constexpr bool IS_ALIGNED = CONV_STRIDE_WIDTH % VECTOR_PIXELS == 0; // every vector
    Stored *pixels;

    DEVICE void fill(const Arguments &args, Index image, Index first_y, Index first_x) const {
        constexpr int ROUNDS = (ROWS * PITCH + THREADS - 1) / THREADS,
                      BATCH = ROUNDS < 12 ? ROUNDS : 8;
#pragma unroll 1
        for (int first = threadIdx.x; first < ROWS * PITCH; first += BATCH * THREADS) {
            ImagePixel<Prologue> batch[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                unsigned pixel = first + i * THREADS;
                Index y = first_y * CONV_STRIDE_HEIGHT - CONV_PAD_HEIGHT + (int)(pixel / PITCH);
                Index x = first_x * CONV_STRIDE_WIDTH - CONV_PAD_WIDTH + (int)(pixel % PITCH);
                if (pixel < ROWS * PITCH && is_within(y, CONV_IN_HEIGHT) &&
                    is_within(x, CONV_IN_WIDTH))
                    batch[i].fetch(args, image, y, x);
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i * THREADS < ROWS * PITCH)
                    store_run<4>(batch[i].finish(args), 0, pixels + (first + i * THREADS) * 4);
        }
    }

    // A tap past the last reads the first, and is then zeroed.
    static DEVICE int tap_offset(int tap) {
        return tap < GATHER.taps ? tap / ROW_VECTORS * PITCH + tap % ROW_VECTORS * VECTOR_PIXELS
                                 : 0;
    }

    DEVICE const Stored *window(unsigned output) const {
        output = output < Height * Columns ? output : 0;
        return pixels + (output / Columns * CONV_STRIDE_HEIGHT * PITCH +
                         output % Columns * CONV_STRIDE_WIDTH) *
                            4;
    }

    // For the 16 outputs from `first`, counted within the Height x Columns.
    DEVICE Fragments load(int first, int k_tile) const {
        Fragments fragments;
#pragma unroll
        for (int step = 0; step < 2 * GATHER.slabs; step++) {
            int tap = k_tile * 8 + step * 2, lane = threadIdx.x % 32;
            unsigned(&words)[4] = fragments.words[step];
            if (tap / 4 >= GATHER.all_slabs)
                break;
            if (IS_ALIGNED)
                load_matrices(words, window(first + lane % 16) +
                                         (tap_offset(tap) +
                                          lane / 16 * (tap_offset(tap + 1) - tap_offset(tap))) *
                                             4);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if (!IS_ALIGNED)
                    words[i] = ((const unsigned *)window(
                        first + i % 2 * 8 +
                        row_in_warp()))[tap_offset(tap + i / 2) * (4 / VECTOR_PIXELS) +
                                        quad_lane()];
                if (SUMS_INTEGERS)
                    continue;
                if (tap + i / 2 >= GATHER.taps)
                    words[i] = 0;
                // The pixel beside an odd kernel is outside the window, and might not be finite.
                if (CONV_KERNEL_WIDTH % 2 != 0 && (tap + i / 2) % ROW_VECTORS == ROW_VECTORS - 1)
                    words[i] &= quad_lane() < 2 ? ~0u : 0;
            }
        }
        return fragments;
    }
};
