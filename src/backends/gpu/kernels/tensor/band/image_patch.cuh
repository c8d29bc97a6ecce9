// A stem's left operand. The block copies its part of the image, in whatever layout and type the
// model has it, to shared memory as pixels of four halves. A vector is then two taps of a row.
#pragma once
#include "tensor/mma.cuh"

// The image that Height x WIDTH outputs of the convolution read.
template <int Height, int Columns>
struct ImagePatch {
    static constexpr int ROWS = (Height - 1) * CONV_STRIDE_HEIGHT + CONV_KERNEL_HEIGHT;
    static constexpr int PITCH =
        ((Columns - 1) * CONV_STRIDE_WIDTH + CONV_KERNEL_WIDTH + 2) / 2 * 2;
    static constexpr int PAIRS = (CONV_KERNEL_WIDTH + 1) / 2;
    half *pixels;

    DEVICE void fill(const Arguments &args, Index image, Index first_y, Index first_x) const {
        constexpr int ROUNDS = (ROWS * PITCH + THREADS - 1) / THREADS,
                      BATCH = ROUNDS < 12 ? ROUNDS : 8;
#pragma unroll 1
        for (int first = threadIdx.x; first < ROWS * PITCH; first += BATCH * THREADS) {
            float values[BATCH][4] = {};
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                unsigned pixel = first + i * THREADS;
                Index y = first_y * CONV_STRIDE_HEIGHT - CONV_PAD_HEIGHT + (int)(pixel / PITCH);
                Index x = first_x * CONV_STRIDE_WIDTH - CONV_PAD_WIDTH + (int)(pixel % PITCH);
                if (pixel >= ROWS * PITCH || !is_within(y, CONV_IN_HEIGHT) ||
                    !is_within(x, CONV_IN_WIDTH))
                    continue;
                auto source =
                    IMAGE + (image * IMAGE_STRIDE + y * IMAGE_Y_STRIDE + x * IMAGE_X_STRIDE);
#pragma unroll
                for (int channel = 0; channel < GATHER.channels; channel++)
                    values[i][channel] = load_element(source + channel * IMAGE_CHANNEL_STRIDE);
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i * THREADS < ROWS * PITCH)
                    store_lanes<4, 4>(pixels + (first + i * THREADS) * 4, 1, 4, values[i]);
        }
    }

    // A tap past the last reads the first, and is then zeroed.
    static DEVICE int tap_offset(int tap) {
        return tap < GATHER.taps ? tap / PAIRS * PITCH + tap % PAIRS * 2 : 0;
    }

    DEVICE const half *window(unsigned output) const {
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
            // With an even stride every vector is aligned.
            if (CONV_STRIDE_WIDTH % 2 == 0)
                load_matrices(words, window(first + lane % 16) +
                                         (tap_offset(tap) +
                                          lane / 16 * (tap_offset(tap + 1) - tap_offset(tap))) *
                                             4);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if (CONV_STRIDE_WIDTH % 2 != 0)
                    words[i] = ((const unsigned *)window(
                        first + i % 2 * 8 +
                        row_in_warp()))[tap_offset(tap + i / 2) * 2 + quad_lane()];
                if (tap + i / 2 >= GATHER.taps)
                    words[i] = 0;
                // The pixel beside an odd kernel is outside the window, and might not be finite.
                if (CONV_KERNEL_WIDTH % 2 != 0 && (tap + i / 2) % PAIRS == PAIRS - 1)
                    words[i] &= quad_lane() < 2 ? ~0u : 0;
            }
        }
        return fragments;
    }
};
