// The warps of deep_gemm.cuh that keep its rings full.
#pragma once
#include "intrinsics/tensor_copy.cuh"
#include "tensor/deep/rewriters.cuh"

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
            Barrier *barrier = REWRITES_INPUTS ? barriers().copied + slot.index : slot.filled();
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

// `warp` counts those of the producers' warpgroup.
DEVICE void produce(const Arguments &args, const TensorMap *map, int warp) {
    if (warp == 0 && is_elected())
        bring_inputs(args, map);
    else if (warp == 1 && is_elected())
        bring_weights(args);
    else if (REWRITES_INPUTS && warp >= 4 - REWRITING_WARPS)
        rewrite_inputs(args);
    __syncwarp();
}
