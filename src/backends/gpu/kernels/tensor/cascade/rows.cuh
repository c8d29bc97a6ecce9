// What the stages of a cascade share.
#pragma once
#include "tensor/results.cuh"

constexpr int BLOCK_ROWS = 64 * CONFIG.warpgroups;
constexpr int CHUNK = 64, CHUNK_BYTES = CHUNK * K_TILE_BYTES;
constexpr int HELD_SLABS = (CONFIG.held_channels + SLAB_LANES - 1) / SLAB_LANES;
constexpr int HELD_K_TILES = MIDDLE_SHAPE.k_tiles;

struct Row {
    Index out_row; // negative past the end
};

typedef Row Rows[1][2];

DEVICE int slab_channel(int slab) {
    return slab * SLAB_LANES + quad_lane() * VECTOR_LANES;
}

DEVICE bool is_held(int slab) {
    return CONFIG.held_channels % SLAB_LANES == 0 || slab_channel(slab) < CONFIG.held_channels;
}

// A layer's results from `channel` on, as the next one's operand.
template <int CHANNELS>
DEVICE SlabPart operand_from(SlabPart results, int channel) {
    clear_spare_lanes<CHANNELS % SLAB_LANES != 0>(results, CHANNELS - channel);
    return results;
}

template <class Steps, int Lanes = VECTOR_LANES>
using StageConstants = SharedConstants<Steps, Lanes, SUMS_INTEGERS>;
