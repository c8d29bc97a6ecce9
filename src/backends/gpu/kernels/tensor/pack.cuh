// Packs weights for mma.cuh, as [group][K-tile][part][column][128 bytes]. They carry the 128-byte
// swizzle, so any run of columns is one plain copy away from being a tile.
//
// A thread makes one 32-bit word of each part. Beyond PACKING, its numbers are arguments, so that
// one compilation serves every layer.
#pragma once
#include "tensor/depth_order.cuh"

constexpr int WORD_LANES = 4 / sizeof(Stored), PARTS = sizeof(Stored) == 4 ? 2 : 1;

// `group` is a run of the model's groups, a matrix of a batch, or for a transposed convolution a
// phase of the output.
DEVICE float weight_at(const Arguments &args, Index group, Index column, Index tap, Index channel) {
    Index tap_x = take_coordinate(tap, TAPS_X), tap_y = take_coordinate(tap, TAPS_Y), tap_z = tap;
    if (PACKING.is_transposed) {
        tap_x = tap_x * PHASES_X + take_coordinate(group, PHASES_X);
        tap_y = tap_y * PHASES_Y + take_coordinate(group, PHASES_Y);
        tap_z = tap_z * PHASES_Z + take_coordinate(group, PHASES_Z);
    }
    if (PACKING.is_stem && channel < 4 * WORD_LANES) {
        tap_x = tap_x * WORD_LANES + channel / 4;
        channel %= 4;
    }
    if (column >= MERGED_COLUMNS || channel >= MERGED_CHANNELS)
        return 0;
    Index in_group = channel, in_channel = take_coordinate(in_group, MODEL_CHANNELS);
    Index out_group = column, out_channel = take_coordinate(out_group, MODEL_COLUMNS);
    Index model_group = group * MERGED_GROUPS + out_group;
    if (in_group != out_group || model_group >= MODEL_GROUPS || tap_x >= MODEL_TAPS_X ||
        tap_y >= MODEL_TAPS_Y || tap_z >= MODEL_TAPS_Z)
        return 0;
    return load_element(WEIGHTS + group_offset(args, model_group) + out_channel * COLUMN_STRIDE +
                        in_channel * CHANNEL_STRIDE + tap_z * STRIDE_Z + tap_y * STRIDE_Y +
                        tap_x * STRIDE_X) -
           PACKING.weight_zero;
}

// Each of these gives a word of one part.

DEVICE unsigned packed_word(half, const float *weights, int) {
    return pack_halves(weights[0], weights[1]);
}

// A weight too large to round goes in the low part, which meets only finite inputs.
DEVICE unsigned packed_word(float, const float *weights, int part) {
    const float weight = weights[0];
    unsigned high = fabsf(weight) < 3.4e38f ? (__float_as_uint(weight) + 0x1000) & 0xffffe000u : 0;
    return part == 0 ? high : __float_as_uint(weight - __uint_as_float(high));
}

DEVICE unsigned packed_word(Float8, const float *weights, int) {
    return pack_float8s(weights[0], weights[1]) | (unsigned)pack_float8s(weights[2], weights[3])
                                                      << 16;
}

// Unsigned bytes meet signed ones.
DEVICE unsigned packed_word(unsigned char, const float *weights, int) {
    unsigned word = 0;
    for (int lane = 0; lane < 4; lane++)
        word |= ((int)weights[lane] & 0xffu) << lane * 8;
    return word;
}

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    Index rest = thread_in_grid();
    int word = (int)take_coordinate(rest, 32);
    Index column = take_coordinate(rest, PACKED_COLUMNS), all_k_tiles = rest;
    Index k_tile = take_coordinate(rest, K_TILES), group = rest;
    if (group >= GROUPS)
        return;

    int chunk = word / 4 ^ (int)column % 8, quad_lane = word % 4;
    constexpr int LANES = PACKING.result_lanes;
    Index in_group = column % (4 * LANES);
    Index out_channel = column - in_group + column % 8 / 2 * LANES + in_group / 8 * 2 + column % 2;
    // An operand that comes from shared memory is in the hardware's own order.
    int vector = PACKING.reads_shared ? chunk : chunk / 4 * 4 + quad_lane;
    DepthPosition at = locate_vector(k_tile * 8 + vector, RUN_VECTORS, TAPS);
    Index channel = (at.vector * 4 + (PACKING.reads_shared ? quad_lane : chunk % 4)) * WORD_LANES;
    float weights[WORD_LANES];
    for (int lane = 0; lane < WORD_LANES; lane++)
        weights[lane] = weight_at(args, group, out_channel, at.tap, channel + lane);
    for (int part = 0; part < PARTS; part++) {
        Index line = (all_k_tiles * PARTS + part) * PACKED_COLUMNS + column;
        ((unsigned *)PACKED)[line * 32 + word] = packed_word(Stored(), weights, part);
    }
}
