// What the stages of a cascade share.
#pragma once
#include "tensor/results.cuh"

constexpr int CHUNK = 64, CHUNK_BYTES = CHUNK * K_TILE_BYTES;
constexpr int HELD_SLABS = (CONFIG.held_channels + 31) / 32, HELD_K_TILES = MIDDLE_SHAPE.k_tiles;

struct Row {
    Index out_row; // negative past the end
};

typedef Row Rows[1][2];

DEVICE int slab_channel(int slab) {
    return slab * 32 + quad_lane() * 8;
}

// Channels past the last meet zero weights, and must not be NaN.
template <int CHANNELS>
DEVICE SlabPart operand_from(float (&values)[8], int channel) {
#pragma unroll
    for (int lane = 0; lane < 8; lane++)
        if (CHANNELS % 32 != 0 && channel + lane >= CHANNELS)
            values[lane] = 0;
    return SlabPart::from(values);
}
