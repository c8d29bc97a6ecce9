// How tiles reach warpgroups.cuh: one thread has the copy engine fill two rings in shared memory.
//
// A block works through passes. In a pass, one matrix's keys and values go through their ring for a
// team of M-tiles of its queries.
//
// Printed ahead of it: CONFIG; the sizes TEAM (in M-tiles), TEAMS (in a matrix), PASSES and
// KEY_TILES (of a share); for each of queries, keys and values, inner_ and outer_ functions that
// give a matrix's coordinates in its tensor map.
#pragma once
#include "intrinsics/tensor_copy.cuh"

constexpr int M_TILE = 64, SHARES = CONFIG.shares;
// A tile lies in panels of 64 channels, with a swizzled line for each query or key.
constexpr int PANEL_CHANNELS = 64, LINE_BYTES = 128;

DEVICE Barrier *barrier_at(int index) {
    return (Barrier *)(shared_memory() + CONFIG.barriers_at) + index;
}

// A place in a ring of slots.
template <int Slots, int SlotBytes, int At, int FirstBarrier>
struct Slot {
    int index, lap;

    DEVICE Slot(unsigned count) : index(count % Slots), lap(count / Slots % 2) {}
    DEVICE void advance(int steps = 1) {
        index += steps;
        if (index >= Slots)
            index -= Slots, lap ^= 1;
    }
    DEVICE char *data() const {
        return shared_memory() + At + index * SlotBytes;
    }
    DEVICE Barrier *filled() const {
        return barrier_at(FirstBarrier + index);
    }
    DEVICE Barrier *emptied() const {
        return filled() + Slots;
    }
    // Each slot is used by this many warpgroups.
    static DEVICE void open_barriers(int readers) {
        for (Slot slot(0); slot.lap == 0; slot.advance()) {
            init_barrier(slot.filled(), 1);
            init_barrier(slot.emptied(), 4 * readers);
        }
    }
    DEVICE void begin_filling() const {
        wait_for_phase(emptied(), lap ^ 1);
        arrive_expecting(filled(), SlotBytes);
    }
    DEVICE void wait_until_filled() const {
        wait_for_phase(filled(), lap);
    }
    DEVICE void release() const {
        __syncwarp();
        if (threadIdx.x % 32 == 0)
            arrive(emptied());
    }
};

typedef Slot<CONFIG.stages, CONFIG.stage_bytes, 0, CONFIG.warpgroups> KeySlot;
typedef Slot<CONFIG.query_slots, CONFIG.query_bytes, CONFIG.queries_at,
             CONFIG.warpgroups + 2 * CONFIG.stages>
    QuerySlot;

// The block's n-th pass.
struct Pass {
    bool exists;
    Index matrix, first_query;

    DEVICE Pass(const Arguments &args, unsigned n) {
        const Index number = (Index)n * (int)gridDim.x + (int)blockIdx.x;
        exists = number < PASSES;
        matrix = in_turn(args, number, PASSES);
        first_query = take_coordinate(matrix, TEAMS) * (TEAM * M_TILE);
    }
};

// One matrix of a tensor. Rows and channels past its last arrive as zeros.
template <int Rows, int Channels>
struct Source {
    const TensorMap *map;
    Index inner, outer;

    DEVICE void copy(char *tile, Index first_row, Barrier *filled) const {
#pragma unroll
        for (int panel = 0; panel * PANEL_CHANNELS < Channels; panel++)
            copy_box(tile + panel * Rows * LINE_BYTES, map,
                     {panel * PANEL_CHANNELS, (int)first_row, (int)inner, (int)outer}, filled);
    }
};

DEVICE void fill_rings(const Arguments &args, const TensorMaps<3> &maps) {
    KeySlot stage(0);
    QuerySlot slot(0);
    for (unsigned n = 0;; n++) {
        const Pass pass(args, n);
        if (!pass.exists)
            return;
        const Index matrix = pass.matrix;
        const Source<M_TILE, HEAD.depth> queries = {QUERY_MAP, inner_queries(args, matrix),
                                                    outer_queries(args, matrix)};
        const Source<CONFIG.tile_keys, HEAD.depth> keys = {KEY_MAP, inner_keys(args, matrix),
                                                           outer_keys(args, matrix)};
        const Source<CONFIG.tile_keys, HEAD.value_channels> values = {
            VALUE_MAP, inner_values(args, matrix), outer_values(args, matrix)};
#pragma unroll 1
        for (Index tile = 0; tile < KEY_TILES * SHARES; tile++, stage.advance()) {
            stage.begin_filling();
            keys.copy(stage.data(), tile * CONFIG.tile_keys, stage.filled());
            values.copy(stage.data() + CONFIG.values_at, tile * CONFIG.tile_keys, stage.filled());
#pragma unroll 1
            for (int i = 0; i < TEAM && tile == 0; i++, slot.advance()) {
                slot.begin_filling();
                queries.copy(slot.data(), pass.first_query + i * M_TILE, slot.filled());
            }
        }
    }
}
