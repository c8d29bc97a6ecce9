// Convolution and matrix products on Hopper, with both operands in shared memory. One warpgroup
// keeps two rings full through the copy engine, and the others, the consumers, multiply. Where two
// take turns, one applies the epilogue while the other keeps the tensor cores busy. Blocks go on
// from tile to tile.
//
// Printed ahead of it: CONFIG, SHAPE and PACKED_WEIGHTS; Stored, INPUT_MAP and INPUT_ZERO; the
// window, with the prefix CONV_; Epilogue and Output; what norm_sums.cuh and rewriters.cuh need;
// and the sizes TILES, ROWS, LINE_ROWS and PLANE_LINES, which count the padding that strips hold.
#pragma once
#include "tensor/deep/consumers.cuh"
#include "tensor/deep/producers.cuh"
#include "tensor/weight_stream.cuh"

ENTRY(1)(const Arguments args, const __grid_constant__ TensorMaps<1> maps) {
    start_dependents();
    const int warp = same_in_warp(threadIdx.x / 32), warpgroup = warp / 4;
    if (warp == 4 * CONSUMERS && is_elected())
        prefetch_map(INPUT_MAP);
    open_barriers(warp);
    const Constants constants(shared_memory() + CONFIG.constants_at);
    constants.fill(args, SHAPE.outputs, 0);
    arrive(barriers().constants);
    if (CONFIG.weights.slots < SHAPE.k_tiles)
        prefetch_weights(PACKED_WEIGHTS, (long long)SHAPE.k_tiles * SHAPE.columns * K_TILE_BYTES);
    if (warpgroup == CONSUMERS) {
        give_up_registers<CONFIG.producer_registers>();
        produce(args, INPUT_MAP, warp % 4);
    } else {
        take_registers<CONFIG.consumer_registers>();
        consume(args, warpgroup, constants);
    }
    // The others still tell this block of the slots that they have emptied.
    if constexpr (CLUSTER > 1)
        sync_cluster();
}
