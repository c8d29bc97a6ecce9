// The warps of deep_gemm.cuh that keep its rings full.
#pragma once
#include "intrinsics/tensor_copy.cuh"
#include "intrinsics/wgmma_shared.cuh"
#include "tensor/deep/rings.cuh"

// Unrolling overfills the producers' few registers, which only a narrow tile's haste is worth.
constexpr bool UNROLLS_COPIES = IS_UNROLLED && IS_NARROW;
constexpr int UNROLLED_WEIGHTS = UNROLLS_COPIES ? SHAPE.k_tiles : 1;
// Unrolled, a window's taps are constants, and CUDA 13.0's assembler can pack those wrongly.
constexpr int UNROLLED_INPUTS = UNROLLS_COPIES && CONFIG.spatial_axes == 0 ? STEPS : 1;

// Each block of a cluster brings its part of the columns to all of them.
DEVICE void bring_weights(const Arguments &args) {
    constexpr int BYTES = WeightSlot::BYTES / CLUSTER;
    WeightSlot slot;
    auto bring = [&](const Tile &tile) {
        const unsigned char *source = PACKED_WEIGHTS + tile.first_column * (long long)K_TILE_BYTES +
                                      rank_in_cluster() * BYTES;
#pragma unroll UNROLLED_WEIGHTS
        for (int k_tile = 0; k_tile < SHAPE.k_tiles; k_tile++, slot.advance()) {
            slot.wait_until_emptied();
            arrive_expecting(slot.filled(), WeightSlot::BYTES);
            if constexpr (CLUSTER > 1)
                copy_to_blocks(CLUSTER, slot.data() + rank_in_cluster() * BYTES, source, BYTES,
                               slot.filled());
            else
                copy_bulk(slot.data(), source, BYTES, slot.filled());
            source += SHAPE.columns * (long long)K_TILE_BYTES;
        }
    };
    if constexpr (CONFIG.keeps_weights)
        bring(Tile(args, blockIdx.x));
    else
        for_each_tile(args, 0, 1, bring);
}

// Where a row's window begins in the input.
struct Corner {
    int x, y, z, image;

    DEVICE Corner(const Arguments &args, Index row) {
        x = take_coordinate(row, LINE_ROWS) * CONV_STRIDE_WIDTH - CONV_PAD_WIDTH;
        y = take_coordinate(row, PLANE_LINES) * CONV_STRIDE_HEIGHT - CONV_PAD_HEIGHT;
        z = take_coordinate(row, CONV_OUT_DEPTH) * CONV_STRIDE_DEPTH - CONV_PAD_DEPTH;
        image = row;
    }
};

// How far a step's first tap is from that corner.
struct StepTap {
    unsigned short x, y, z;

    DEVICE explicit StepTap(unsigned step)
        : x(step % STEPS_ACROSS * CONV_DILATION_WIDTH),
          y(step / STEPS_ACROSS % STEPS_DOWN * CONV_DILATION_HEIGHT),
          z(step % RUN_STEPS / (STEPS_ACROSS * STEPS_DOWN) * CONV_DILATION_DEPTH) {}
};

DEVICE void bring_inputs(const Arguments &args, const TensorMap *map) {
    wait_for_inputs();
    InputSlot slot;
    for_each_tile(args, 0, 1, [&](const Tile &tile) {
        const int row = fn_min(tile.first_row, (int)ROWS - 1); // a cluster's may be empty
        const Corner at(args, row);
#pragma unroll UNROLLED_INPUTS
        for (unsigned step = 0; step < STEPS; step++, slot.advance()) {
            const int channel = step / RUN_STEPS * (K_TILE_BYTES / sizeof(Stored));
            const StepTap tap(step);
            Barrier *barrier =
                CONFIG.fills_padding ? barriers().copied + slot.index : slot.filled();
            slot.wait_until_emptied();
            arrive_expecting(barrier, InputSlot::BYTES);
            if constexpr (CONFIG.spatial_axes == 0)
                copy_box<2>(slot.data(), map, {channel, row}, barrier);
            else if constexpr (CONFIG.spatial_axes == 2)
                copy_windows<4>(slot.data(), map, {channel, at.x, at.y, at.image}, {tap.x, tap.y},
                                barrier);
            else
                copy_windows<5>(slot.data(), map, {channel, at.x, at.y, at.z, at.image},
                                {tap.x, tap.y, tap.z}, barrier);
        }
    });
}

// A thread looks after every 64th row of each copy, and keeps a bit for each that is outside the
// image. They are worked out while the copy is on its way.
DEVICE void fill_padding(const Arguments &args) {
    constexpr int FILLERS = 32 * FILLING_WARPS, COPIED_ROWS = InputSlot::BYTES / K_TILE_BYTES;
    const int first = threadIdx.x % FILLERS;
    wait_for_inputs();
    const unsigned word = INPUT_ZERO * 0x01010101u;
    InputSlot slot;
    for_each_tile(args, 0, 1, [&](const Tile &tile) {
#pragma unroll 1
        for (unsigned step = 0; step < STEPS; step++, slot.advance()) {
            const StepTap tap(step);
            unsigned outside = 0;
#pragma unroll 1
            for (int i = 0; first + i * FILLERS < COPIED_ROWS; i++) {
                const Corner at(args, tile.first_row + first + i * FILLERS);
                outside |= !(is_within(at.x + tap.x, CONV_IN_WIDTH) &
                             is_within(at.y + tap.y, CONV_IN_HEIGHT) &
                             is_within(at.z + tap.z, CONV_IN_DEPTH))
                           << i;
            }
            wait_for_phase(barriers().copied + slot.index, slot.lap);
#pragma unroll 1
            for (int row = first; outside != 0; row += FILLERS, outside /= 2)
#pragma unroll
                for (int i = 0; outside % 2 && i < 8; i++)
                    ((uint4 *)slot.data())[row * 8 + (i ^ first % 8)] = {word, word, word, word};
            publish_to_products();
            __syncwarp();
            if (threadIdx.x % 32 == 0)
                arrive(slot.filled());
        }
    });
}

// `warp` counts those of the producers' warpgroup.
DEVICE void produce(const Arguments &args, const TensorMap *map, int warp) {
    if (warp == 0 && is_elected())
        bring_inputs(args, map);
    else if (warp == 1 && is_elected())
        bring_weights(args);
    else if (CONFIG.fills_padding && warp >= 4 - FILLING_WARPS)
        fill_padding(args);
    __syncwarp();
}
