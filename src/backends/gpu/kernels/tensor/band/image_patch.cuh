// A stem's left operand. The block copies its part of the image, in whatever layout and type the
// model has it, to shared memory as pixels of four channels. A vector is then several taps of a
// row. A Prologue, if there is one, quantises them.
#pragma once
#include "tensor/mma.cuh"

constexpr int VECTOR_PIXELS = VECTOR_LANES / 4;

// The image that Height x WIDTH outputs of the convolution read.
template <int Height, int Columns>
struct ImagePatch {
    static constexpr int ROWS = (Height - 1) * CONV_STRIDE_HEIGHT + CONV_KERNEL_HEIGHT;
    static constexpr int ROW_VECTORS = (CONV_KERNEL_WIDTH + VECTOR_PIXELS - 1) / VECTOR_PIXELS;
    static constexpr int PITCH =
        (((Columns - 1) * CONV_STRIDE_WIDTH + VECTOR_PIXELS - 1) / VECTOR_PIXELS + ROW_VECTORS) *
        VECTOR_PIXELS;
    static constexpr bool IS_ALIGNED = CONV_STRIDE_WIDTH % VECTOR_PIXELS == 0; // every vector
    Stored *pixels;

    // A thread keeps to one column, so that its addresses are constants apart.
    DEVICE void fill(const Arguments &args, Index image, Index first_y, Index first_x) const {
        constexpr int ACROSS = PITCH < THREADS ? PITCH : THREADS, DOWN = THREADS / ACROSS;
        constexpr int ROUNDS = (ROWS + DOWN - 1) / DOWN, BATCHES = (ROUNDS + 13) / 14;
        constexpr int BATCH = (ROUNDS + BATCHES - 1) / BATCHES;
        Prologue steps;
        steps.fetch_constants(args, 0);
        if (threadIdx.x >= ACROSS * DOWN)
            return;
#pragma unroll 1
        for (int column = threadIdx.x % ACROSS; column < PITCH; column += ACROSS) {
            const Index x = first_x * CONV_STRIDE_WIDTH - CONV_PAD_WIDTH + column;
#pragma unroll 1
            for (int batch = 0; batch < BATCHES; batch++) {
                const int row = batch * BATCH * DOWN + threadIdx.x / ACROSS;
                const Index y = first_y * CONV_STRIDE_HEIGHT - CONV_PAD_HEIGHT + row;
                const auto source =
                    IMAGE + (image * IMAGE_STRIDE + y * IMAGE_Y_STRIDE + x * IMAGE_X_STRIDE);
                const Index height = is_within(x, CONV_IN_WIDTH) ? CONV_IN_HEIGHT : 0;
                auto exists = [&](int i) {
                    return (BATCHES == 1 && i < ROWS / DOWN) || row + i * DOWN < ROWS;
                };
                decltype(load_element(IMAGE)) values[BATCH][4] = {};
#pragma unroll
                for (int i = 0; i < BATCH; i++)
#pragma unroll
                    for (int channel = 0; channel < GATHER.channels; channel++)
                        if (exists(i) && is_within(y + i * DOWN, height))
                            values[i][channel] = load_element(source + i * DOWN * IMAGE_Y_STRIDE +
                                                              channel * IMAGE_CHANNEL_STRIDE);
#pragma unroll
                for (int i = 0; i < BATCH; i++)
                    if (exists(i))
                        store_run<4>(
                            pixel_from(args, steps, values[i], is_within(y + i * DOWN, height)), 0,
                            pixels + ((row + i * DOWN) * PITCH + column) * 4);
            }
        }
    }

    template <class Steps, class Value>
    static DEVICE Vector<Stored, 4> pixel_from(const Arguments &args, const Steps &steps,
                                               const Value (&values)[4], bool is_inside) {
        Vector<Stored, 4> pixel;
        if constexpr (GATHER.has_prologue)
            pixel = steps.results(args, values);
        else
            pixel = Vector<Stored, 4>::from(values);
        if (SUMS_INTEGERS && !is_inside)
            fill_with_zero(pixel, INPUT_ZERO);
        return pixel;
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
