// Up to three layers over the same pixels, each taking its input from the registers of the one
// before: a bottleneck's tail and the next one's head, or LayerNorm and an MLP.
//
//   head    a convolution, a normalisation or a plain load; its whole result stays in registers
//   middle  a 1x1 convolution, made 64 channels at a time, and stored if anything else needs it
//   tail    optionally a 1x1 convolution, which sums over the middle's chunks as they come
//
// Printed ahead of it: CONFIG; a Head from cascade/; for MIDDLE_ and TAIL_, a SHAPE and WEIGHTS;
// MiddleEpilogue, MiddleOutput, TailEpilogue and Output; the sizes ROWS, ROW_TILES and TILE_STRIDE.
#pragma once
#include "tensor/cascade/middle.cuh"
#include "tensor/weight_stream.cuh"
#if HAS_WARPGROUP_MMA
#include "tensor/roles.cuh"
#endif

constexpr bool KEEPS_WEIGHTS = CONFIG.ring.stages == CONFIG.steps;

// The head's K-tiles, and then for each stretch the middle's weights and the tail's.
template <class Copy>
DEVICE void copy_weights(const Arguments &args, int first_chunk, int step, Copy copy) {
    constexpr int TAIL_BYTES = TAIL_COLUMNS * K_TILE_BYTES;
    if (Head::STEPS > 0 && step < Head::STEPS)
        return Head::copy_weights(args, step, copy);
    const int stretch = (step - Head::STEPS) / STEPS_PER_STRETCH,
              within = (step - Head::STEPS) % STEPS_PER_STRETCH;
    if (CONFIG.has_tail && within == MIDDLE_STEPS)
        return copy(0, (const char *)TAIL_WEIGHTS + stretch * TAIL_BYTES, TAIL_BYTES);
    const int chunk = first_chunk + stretch * STRETCH + (MIDDLE_STEPS > 1 ? within : 0);
#pragma unroll
    for (int k_tile = 0; k_tile < HELD_K_TILES; k_tile++)
        copy(k_tile * MIDDLE_BYTES,
             (const char *)MIDDLE_WEIGHTS +
                 (k_tile * MIDDLE_SHAPE.columns + chunk * CHUNK) * K_TILE_BYTES,
             MIDDLE_BYTES);
}

struct Constants {
    StageConstants<HeadEpilogue> head;
    StageConstants<MiddleEpilogue> middle;
    StageConstants<TailEpilogue, TAIL_SHAPE.result_lanes> tail;

    DEVICE Constants(const Arguments &args, char *shared, int first_chunk)
        : head(shared + CONFIG.head_constants_at),
          middle(shared + CONFIG.middle_constants_at, first_chunk * CHUNK),
          tail(shared + CONFIG.tail_constants_at) {
        if constexpr (Head::STEPS > 0 || CONFIG.standardizes)
            head.fill(args, CONFIG.held_channels, 0);
        middle.fill(args, fn_min((first_chunk + CONFIG.chunks) * CHUNK, MIDDLE_SHAPE.outputs));
        if constexpr (CONFIG.has_tail)
            tail.fill(args, TAIL_SHAPE.outputs, THREADS / 32 - 1);
    }
};

template <class Weights>
DEVICE void run_tiles(const Arguments &args, Index tile, int first_chunk,
                      const Constants &constants, Weights &weights) {
    wait_for_inputs();
    tile = in_turn(args, tile, ROW_TILES);
    Head head(args, shared_memory(), tile);
    do {
        Index first_row = tile * BLOCK_ROWS + (int)threadIdx.x / 32 * 16 + row_in_warp();
        const Rows rows = {
            {{first_row < ROWS ? first_row : -1}, {first_row + 8 < ROWS ? first_row + 8 : -1}}};
        KTile k_tiles[HELD_K_TILES] = {};
        head.run(args, rows, first_row, weights, constants.head, k_tiles);
        if (CONFIG.prefetches) {
            prefetch_operands<TailEpilogue, TAIL_SHAPE.outputs>(args, rows, 0);
            Head::prefetch_next_rows(args, rows);
        }
        Fragments held[HELD_K_TILES][1];
#pragma unroll
        for (int i = 0; i < HELD_K_TILES; i++)
            held[i][0] = fragments_of(k_tiles[i]);
        Accumulators<TAIL_COLUMNS> tail[1];
        if constexpr (CONFIG.has_tail)
            constants.tail.start(tail[0], 0);
        Middle{args, rows, constants.middle, held, first_chunk}.run(weights, tail);
        if constexpr (CONFIG.has_tail) {
            TileEpilogue<TailEpilogue, 1, TAIL_COLUMNS, TAIL_SHAPE.result_lanes> epilogue(
                0, TAIL_SHAPE.outputs);
            epilogue.fetch(args, rows, EveryVector());
            epilogue.template store<Output>(args, rows, constants.tail, tail);
        }
        weights.skipped += KEEPS_WEIGHTS ? 0 : CONFIG.steps;
        tile += step_in_turn(args, TILE_STRIDE);
    } while (is_within(tile, ROW_TILES));
}

ENTRY(CONFIG.blocks_per_sm)(const Arguments args) {
    start_dependents();
    Index tile = (int)blockIdx.x;
    const int first_chunk =
        (int)take_coordinate(tile, FixedDivisor<CONFIG.chunk_groups>()) * CONFIG.chunks;
    char *shared = shared_memory();
    int laps = KEEPS_WEIGHTS ? 1 : (int)((ROW_TILES - tile - 1) / TILE_STRIDE) + 1;
    auto weights = stream_weights<CONFIG.ring.stages, CONFIG.ring.slot_bytes, CONFIG.has_producer>(
        shared, shared + CONFIG.ring.barriers_at, laps * CONFIG.steps,
        [&](unsigned step, auto copy) {
            copy_weights(args, first_chunk, step % CONFIG.steps, copy);
        });
    const Constants constants(args, shared, first_chunk);
    __syncthreads();
#if HAS_WARPGROUP_MMA
    if constexpr (CONFIG.has_producer) {
        typedef Roles<CONFIG.warpgroups, CONFIG.blocks_per_sm> Role;
        if (same_in_warp(threadIdx.x / 128) == CONFIG.warpgroups) {
            Role::become_producer();
            return weights.produce();
        }
        Role::become_consumer();
    }
#endif
    run_tiles(args, tile, first_chunk, constants, weights);
}
