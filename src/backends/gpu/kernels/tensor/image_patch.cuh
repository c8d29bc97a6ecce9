// A stem's left operand. The block copies its part of the image, in whatever layout and type the
// model has it, to shared memory as pixels of four halves. A vector is then two taps of a row.
#pragma once
#include "tensor/product.cuh"

// The image that Height x WIDTH outputs of the convolution read.
template <int Height, int Columns>
struct ImagePatch {
    static constexpr int ROWS = (Height - 1) * CONV_STRIDE_HEIGHT + CONV_KERNEL_HEIGHT;
    static constexpr int PITCH = (Columns - 1) * CONV_STRIDE_WIDTH + CONV_KERNEL_WIDTH;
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
                for (int channel = 0; channel < CONV_CHANNELS; channel++)
                    values[i][channel] = load_element(source + channel * IMAGE_CHANNEL_STRIDE);
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i * THREADS < ROWS * PITCH)
                    store_lanes<4, 4>(pixels + (first + i * THREADS) * 4, 1, 4, values[i]);
        }
    }

    // `outputs` number the thread's two rows within the Height x Columns. A tap that does not exist
    // has a zero weight, and reads one that does.
    DEVICE Fragments load(const int (&outputs)[2], int line_number) const {
        Fragments fragments;
#pragma unroll
        for (int i = 0; i < 2 * CONV_SLABS; i++) {
            unsigned slab = line_number * 2 + i / 2, output = outputs[i % 2], quad = quad_lane();
            // Spelled so that, for most kernels, the slab adds just a constant to the address.
            unsigned tap_y = 4 % PAIRS ? (slab * 4 + quad) / PAIRS : quad / PAIRS + slab * (4 / PAIRS);
            unsigned tap_x = (4 % PAIRS ? slab * 4 + quad : quad) % PAIRS * 2;
            if (slab * 4 + 3 >= CONV_TAPS && tap_y >= CONV_KERNEL_HEIGHT)
                tap_y = 0;
            // One word at a time goes straight to the register that the product wants it in.
            const volatile unsigned *left = (const unsigned *)pixels + tap_x * 2 +
                (output / Columns * CONV_STRIDE_HEIGHT * PITCH + output % Columns * CONV_STRIDE_WIDTH) * 2;
            const volatile unsigned *right = left + (tap_x + 1 < CONV_KERNEL_WIDTH ? 2 : 0);
#pragma unroll
            for (int word = 0; word < 4; word++)
                fragments.words[i / 2 * 2 + word / 2][word % 2 * 2 + i % 2] =
                    (word < 2 ? left : right)[(int)tap_y * PITCH * 2 + word % 2];
        }
        return fragments;
    }
};
