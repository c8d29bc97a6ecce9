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
        constexpr int ROUNDS = (ROWS * PITCH + THREADS - 1) / THREADS, BATCH = ROUNDS < 12 ? ROUNDS : 8;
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
                auto source = IMAGE + (image * IMAGE_STRIDE + y * IMAGE_Y_STRIDE + x * IMAGE_X_STRIDE);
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

    // `outputs` number the thread's two rows within the Height x Columns.
    DEVICE Fragments load(const int (&outputs)[2], int line_number) const {
        Line line = {};
#pragma unroll
        for (int i = 0; i < 2 * CONV_SLABS; i++) {
            unsigned tap = line_number * 8 + i / 2 * 4 + quad_lane(), output = outputs[i % 2];
            unsigned y = output / Columns * CONV_STRIDE_HEIGHT + tap / PAIRS;
            unsigned x = output % Columns * CONV_STRIDE_WIDTH + tap % PAIRS * 2;
#pragma unroll
            for (int side = 0; side < 2; side++)
                if (tap < CONV_TAPS && tap % PAIRS * 2 + side < CONV_KERNEL_WIDTH)
                    load_run<4>(line.parts[i / 2][i % 2], side * 4,
                                pixels + (y * PITCH + x + side) * 4);
        }
        return fragments_of(line);
    }
};
