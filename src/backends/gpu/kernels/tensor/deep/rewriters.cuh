// The warps of deep_gemm.cuh that change each copy of the input before the consumers see it.
#pragma once
#include "intrinsics/wgmma_shared.cuh"
#include "tensor/deep/windows.cuh"

constexpr int REWRITERS = 32 * REWRITING_WARPS, COPIED_ROWS = InputSlot::BYTES / K_TILE_BYTES;

DEVICE void wait_until_copied(const InputSlot &slot) {
    wait_for_phase(barriers().copied + slot.index, slot.lap);
}

// A thread looks after every 64th row, and keeps a bit for each that is outside the image. They are
// worked out while the copy is on its way.
DEVICE void fill_padding(const Arguments &args, int first_row, unsigned step,
                         const InputSlot &slot) {
    const int first = threadIdx.x % REWRITERS;
    const unsigned word = INPUT_ZERO * 0x01010101u;
    unsigned outside = 0;
#pragma unroll 1
    for (int i = 0; first + i * REWRITERS < COPIED_ROWS; i++)
        outside |= !Corner(args, first_row + first + i * REWRITERS).covers(args, StepTap(step))
                   << i;
    wait_until_copied(slot);
#pragma unroll 1
    for (int row = first; outside != 0; row += REWRITERS, outside /= 2)
#pragma unroll
        for (int i = 0; outside % 2 && i < 8; i++)
            ((uint4 *)slot.data())[row * 8 + (i ^ first % 8)] = {word, word, word, word};
}

#if APPLIES_NORM
// Standardises the pixels by their image's MOMENTS, and takes them through NormEpilogue. Padding
// stays zero. A warp takes 32 rows at a time, and a thread one vector of channels from some.
DEVICE void apply_norm(const Arguments &args, int first_row, unsigned step, const InputSlot &slot) {
    constexpr int VECTORS = NORM_CHANNELS > 32 ? 8 : 4, IN_FLIGHT = 4;
    const int lane = threadIdx.x % 32, vector = lane % VECTORS;
    // Rows that are four apart start in different banks.
    const int own_row = VECTORS == 8 ? lane / 8 : lane / 8 + lane / 4 % 2 * 4;
    const int channel = step / RUN_STEPS * 64 + vector * 8;
    const bool exists = NORM_CHANNELS % (8 * VECTORS) == 0 || channel < NORM_CHANNELS;
    NormEpilogue epilogue;
    epilogue.fetch_constants(args, exists ? channel : 0);
    const int last_image = fn_min(Corner(args, first_row + COPIED_ROWS - 1).image, (int)IMAGES - 1);
#pragma unroll 1
    for (int image = fn_min(Corner(args, first_row).image, last_image); image <= last_image;
         image++) {
        auto moments = load_whole<16, 4>(
            MOMENTS + ((Index)image * NORM_CHANNELS + (exists ? channel : 0)) * 2);
#pragma unroll
        for (int i = 0; i < 16; i += 2)
            moments.parts[i] *= -moments[i + 1];
        wait_until_copied(slot);
#pragma unroll 1
        for (int first = threadIdx.x % REWRITERS / 32 * 32; first < COPIED_ROWS;
             first += REWRITERS) {
            const Corner at(args, first_row + first + lane);
            unsigned wanted = lanes_where(at.covers(args, StepTap(step)) & (at.image == image) &
                                          (first + lane < COPIED_ROWS));
            wanted = exists ? wanted >> own_row : 0;
            auto place = [&](int i) {
                const int row = own_row + i * 32 / VECTORS;
                return (half *)slot.data() + ((first + row) * 8 + (vector ^ row % 8)) * 8;
            };
#pragma unroll
            for (int batch = 0; batch < VECTORS; batch += IN_FLIGHT) {
                Vector<half, 8> pixels[IN_FLIGHT] = {};
#pragma unroll
                for (int i = batch; i < batch + IN_FLIGHT; i++)
                    if (wanted >> i * 32 / VECTORS & 1)
                        pixels[i - batch] = load_whole<8, 8>(place(i));
#pragma unroll
                for (int i = batch; i < batch + IN_FLIGHT; i++) {
                    float values[8];
#pragma unroll
                    for (int k = 0; k < 8; k++)
                        values[k] = fmaf(pixels[i - batch][k], moments[2 * k + 1], moments[2 * k]);
                    const auto results = epilogue.results(args, values);
                    if (wanted >> i * 32 / VECTORS & 1)
                        store_whole<8, 8>(place(i), 1, results);
                }
            }
        }
    }
}
#endif

DEVICE void rewrite_inputs(const Arguments &args) {
    wait_for_inputs();
    InputSlot slot;
    for_each_tile(args, 0, 1, [&](const Tile &tile) {
#pragma unroll 1
        for (unsigned step = 0; step < STEPS; step++, slot.advance()) {
#if APPLIES_NORM
            apply_norm(args, tile.first_row, step, slot);
#else
            fill_padding(args, tile.first_row, step, slot);
#endif
            publish_to_products();
            __syncwarp();
            if (threadIdx.x % 32 == 0)
                arrive(slot.filled());
        }
    });
}
