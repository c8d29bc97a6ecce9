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
#include "tensor/cascade/rows.cuh"
#include "tensor/weight_stream.cuh"

// A stretch is the chunks that make one K-tile of the tail.
constexpr int STRETCH = CONFIG.has_tail ? 2 * SLAB_LANES / CHUNK : 1;
constexpr int STEPS_PER_STRETCH = STRETCH + CONFIG.has_tail;
constexpr int TAIL_COLUMNS = CONFIG.has_tail ? TAIL_SHAPE.columns : GROUP_COLUMNS;
constexpr bool KEEPS_WEIGHTS = CONFIG.ring.stages == CONFIG.steps;

DEVICE void start_middle_products(Accumulators<CHUNK> (&sums)[1],
                                  Fragments (&held)[HELD_K_TILES][1], const char *weights) {
#pragma unroll
    for (int k_tile = 0; k_tile < HELD_SLABS / 2; k_tile++)
        start_products<2>(sums, held[k_tile], weights + k_tile * CHUNK_BYTES);
    if (HELD_SLABS % 2)
        start_products<1>(sums, held[HELD_K_TILES - 1], weights + (HELD_K_TILES - 1) * CHUNK_BYTES);
}

// Makes the operands anew for each chunk. If they are constant in the loop, NVIDIA's assembler
// (13.0) sometimes gives their registers to other values after the first lap, and results are
// wrong.
DEVICE void renew(Fragments (&held)[HELD_K_TILES][1], const Rows &rows) {
#pragma unroll
    for (int i = 0; HAS_WARPGROUP_MMA && i < 8 * HELD_SLABS; i++)
        mask_word(held[i / 16][0].words[i / 4 % 4][i % 4], rows[0][i % 2].out_row < 0 ? 0 : ~0u);
}

typedef TileEpilogue<MiddleEpilogue, 1, CHUNK, VECTOR_LANES> ChunkEpilogue;

// Leaves the chunk in `slabs`, as the tail's left operand.
template <class Epilogue>
DEVICE void finish_chunk(const Arguments &args, const Rows &rows,
                         const StageConstants<MiddleEpilogue> &constants, Epilogue &epilogue,
                         const Accumulators<CHUNK> &sums, SlabPart (*slabs)[2]) {
#pragma unroll
    for (int i = 0; i < 2 * epilogue.GROUPS; i++) {
        int group = i / 2, row = i % 2, channel = epilogue.channel(group);
        if (MIDDLE_SHAPE.outputs % (STRETCH * CHUNK) != 0 && channel >= MIDDLE_SHAPE.outputs)
            break;
        epilogue.take_constants(constants, group);
        const auto results = epilogue.results(args, 0, group, row, sums);
        if constexpr (CONFIG.has_tail)
            slabs[group][row] = operand_from<MIDDLE_SHAPE.outputs>(results, channel);
        if (CONFIG.stores_middle && rows[0][row].out_row >= 0)
            MiddleOutput::store(args, rows[0][row].out_row, channel, results);
    }
}

// The head's K-tiles, and then for each stretch the middle's weights and the tail's.
template <class Copy>
DEVICE void copy_weights(const Arguments &args, int first_chunk, int step, Copy copy) {
    constexpr int TAIL_BYTES = TAIL_COLUMNS * K_TILE_BYTES;
    if (Head::STEPS > 0 && step < Head::STEPS)
        return Head::copy_weights(args, step, copy);
    const int stretch = (step - Head::STEPS) / STEPS_PER_STRETCH,
              within = (step - Head::STEPS) % STEPS_PER_STRETCH;
    if (CONFIG.has_tail && within == STRETCH)
        return copy(0, (const char *)TAIL_WEIGHTS + stretch * TAIL_BYTES, TAIL_BYTES);
    const int chunk = first_chunk + stretch * STRETCH + (STRETCH > 1 ? within : 0);
#pragma unroll
    for (int k_tile = 0; k_tile < HELD_K_TILES; k_tile++)
        copy(k_tile * CHUNK_BYTES,
             (const char *)MIDDLE_WEIGHTS +
                 (k_tile * MIDDLE_SHAPE.columns + chunk * CHUNK) * K_TILE_BYTES,
             CHUNK_BYTES);
}

ENTRY(CONFIG.blocks_per_sm)(const Arguments args) {
    start_dependents();
    Index tile = (int)blockIdx.x;
    const int first_chunk =
        (int)take_coordinate(tile, FixedDivisor<CONFIG.chunk_groups>()) * CONFIG.chunks;
    char *shared = shared_memory();
    int laps = KEEPS_WEIGHTS ? 1 : (int)((ROW_TILES - tile - 1) / TILE_STRIDE) + 1;
    auto weights = stream_weights<CONFIG.ring.stages, CONFIG.ring.slot_bytes>(
        shared, shared + CONFIG.ring.barriers_at, laps * CONFIG.steps,
        [&](unsigned step, auto copy) {
            copy_weights(args, first_chunk, step % CONFIG.steps, copy);
        });
    const StageConstants<HeadEpilogue> head_constants(shared + CONFIG.head_constants_at);
    const StageConstants<MiddleEpilogue> middle_constants(shared + CONFIG.middle_constants_at,
                                                          first_chunk * CHUNK);
    const SharedConstants<TailEpilogue, TAIL_SHAPE.result_lanes> tail_constants(
        shared + CONFIG.tail_constants_at);
    if constexpr (Head::STEPS > 0 || CONFIG.standardizes)
        head_constants.fill(args, CONFIG.held_channels, 0);
    middle_constants.fill(args,
                          fn_min((first_chunk + CONFIG.chunks) * CHUNK, MIDDLE_SHAPE.outputs));
    if constexpr (CONFIG.has_tail)
        tail_constants.fill(args, TAIL_SHAPE.outputs, THREADS / 32 - 1);
    __syncthreads();
    wait_for_inputs();
    tile = in_turn(args, tile, ROW_TILES);
    Head head(args, shared, tile);

    do {
        Index first_row = tile * (THREADS / 2) + (int)threadIdx.x / 32 * 16 + row_in_warp();
        const Rows rows = {
            {{first_row < ROWS ? first_row : -1}, {first_row + 8 < ROWS ? first_row + 8 : -1}}};
        ChunkEpilogue next(first_chunk * CHUNK, MIDDLE_SHAPE.outputs);
        KTile k_tiles[HELD_K_TILES] = {};
        head.run(args, rows, first_row, weights, head_constants, k_tiles);
        if (CONFIG.fetches_ahead)
            next.fetch(args, rows, EveryVector());
        if (CONFIG.prefetches) {
            prefetch_operands<TailEpilogue, TAIL_SHAPE.outputs>(args, rows, 0);
            Head::prefetch_next_rows(args, rows);
        }
        Fragments held[HELD_K_TILES][1];
#pragma unroll
        for (int i = 0; i < HELD_K_TILES; i++)
            held[i][0] = fragments_of(k_tiles[i]);
        Accumulators<TAIL_COLUMNS> tail[1];
        tail[0].clear();
#pragma unroll 1
        for (int stretch = 0; stretch < CONFIG.chunks / STRETCH; stretch++) {
            const int step = Head::STEPS + stretch * STEPS_PER_STRETCH;
            KTile made = {};
#pragma unroll
            for (int i = 0; i < STRETCH; i++) {
                ChunkEpilogue epilogue = next;
                next.first_channel += CHUNK;
                if (!CONFIG.fetches_ahead)
                    epilogue.fetch(args, rows, EveryVector());
                else if (stretch * STRETCH + i + 1 < CONFIG.chunks)
                    next.fetch(args, rows, EveryVector());
                renew(held, rows);
                Accumulators<CHUNK> middle[1];
                middle[0].clear();
                pin(middle);
                start_middle_products(middle, held, weights.acquire(step + i));
                finish_products(middle);
                weights.release(step + i);
                finish_chunk(args, rows, middle_constants, epilogue, middle[0], made.parts + i);
            }
            if constexpr (CONFIG.has_tail) {
                Fragments operand[1] = {fragments_of(made)};
                multiply_k_tile<2>(tail, operand, weights.acquire(step + STRETCH));
                weights.release(step + STRETCH);
            }
        }
        if constexpr (CONFIG.has_tail) {
            TileEpilogue<TailEpilogue, 1, TAIL_COLUMNS, TAIL_SHAPE.result_lanes> epilogue(
                0, TAIL_SHAPE.outputs);
            epilogue.fetch(args, rows, EveryVector());
            epilogue.store<Output>(args, rows, tail_constants, tail);
        }
        weights.skipped += KEEPS_WEIGHTS ? 0 : CONFIG.steps;
        tile += step_in_turn(args, TILE_STRIDE);
    } while (is_within(tile, ROW_TILES));
}
