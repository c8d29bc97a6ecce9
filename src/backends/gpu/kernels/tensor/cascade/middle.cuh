// A cascade's middle, a chunk at a time, and the tail's products, which take the chunks as they
// come. It follows a Head.
#pragma once
#include "tensor/cascade/rows.cuh"

constexpr int STRETCH = CONFIG.stretch, STEP_CHUNKS = CONFIG.pairs_chunks ? 2 : 1;
constexpr int MIDDLE_STEPS = STRETCH / STEP_CHUNKS,
              STEPS_PER_STRETCH = MIDDLE_STEPS + CONFIG.has_tail;
constexpr int MIDDLE_BYTES = STEP_CHUNKS * CHUNK_BYTES; // of a K-tile, in a step
constexpr int STRETCHES = CONFIG.chunks / STRETCH;
constexpr int TAIL_COLUMNS = CONFIG.has_tail ? TAIL_SHAPE.columns : GROUP_COLUMNS;

DEVICE void start_middle_products(Accumulators<CHUNK> (&sums)[1],
                                  Fragments (&held)[HELD_K_TILES][1], const char *weights) {
#pragma unroll
    for (int k_tile = 0; k_tile < HELD_SLABS / 2; k_tile++)
        start_products<2>(sums, held[k_tile], weights + k_tile * MIDDLE_BYTES);
    if (HELD_SLABS % 2)
        start_products<1>(sums, held[HELD_K_TILES - 1],
                          weights + (HELD_K_TILES - 1) * MIDDLE_BYTES);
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

// For one tile of rows.
struct Middle {
    const Arguments &args;
    const Rows &rows;
    const StageConstants<MiddleEpilogue> &constants;
    Fragments (&held)[HELD_K_TILES][1];
    int first_chunk;
    // For each chunk of a stretch.
    ChunkEpilogue epilogues[2] = {{first_chunk * CHUNK, MIDDLE_SHAPE.outputs},
                                  {(first_chunk + 1) * CHUNK, MIDDLE_SHAPE.outputs}};

    DEVICE void fetch(int i) {
        epilogues[i].fetch(args, rows, EveryVector());
    }

    DEVICE void move_past(int stretch, int i) {
        epilogues[i].first_channel += STRETCH * CHUNK;
        if (CONFIG.fetches_ahead && stretch + 1 < STRETCHES)
            fetch(i);
    }

    DEVICE void start_sums(Accumulators<CHUNK> (&sums)[1], int stretch, int i) const {
        constants.start(sums[0], (first_chunk + stretch * STRETCH + i) * CHUNK);
        pin(sums);
    }

    template <class Weights>
    DEVICE void run_singly(Weights &weights, Accumulators<TAIL_COLUMNS> (&tail)[1]) {
#pragma unroll 1
        for (int stretch = 0; stretch < STRETCHES; stretch++) {
            const int step = Head::STEPS + stretch * STEPS_PER_STRETCH;
            KTile made = {};
#pragma unroll
            for (int i = 0; i < STRETCH; i++) {
                if (!CONFIG.fetches_ahead)
                    fetch(i);
                ChunkEpilogue epilogue = epilogues[i];
                if (STRETCH == 1)
                    move_past(stretch, i);
                renew(held, rows);
                Accumulators<CHUNK> sums[1];
                start_sums(sums, stretch, i);
                start_middle_products(sums, held, weights.acquire(step + i));
                finish_products(sums);
                weights.release(step + i);
                finish_chunk(args, rows, constants, epilogue, sums[0], made.parts + i);
                if (STRETCH > 1)
                    move_past(stretch, i);
            }
            if constexpr (CONFIG.has_tail) {
                Fragments operand[1] = {fragments_of(made)};
                multiply_k_tile<2>(tail, operand, weights.acquire(step + MIDDLE_STEPS));
                weights.release(step + MIDDLE_STEPS);
            }
        }
    }

    // The second chunk's products run while the first is finished, and the tail's run on into the
    // next stretch.
    template <class Weights>
    DEVICE void run_in_pairs(Weights &weights, Accumulators<TAIL_COLUMNS> (&tail)[1]) {
        if (CONFIG.has_tail)
            pin(tail);
#pragma unroll 1
        for (int stretch = 0; stretch < STRETCHES; stretch++) {
            const int step = Head::STEPS + stretch * STEPS_PER_STRETCH;
            renew(held, rows);
            Accumulators<CHUNK> sums[2][1];
            const char *slot = nullptr;
#pragma unroll
            for (int i = 0; i < 2; i++) {
                start_sums(sums[i], stretch, i);
                slot = i == 0 ? weights.acquire(step) : slot + CHUNK_BYTES;
                start_middle_products(sums[i], held, slot);
                end_product_group();
            }
            KTile made = {};
            auto finish = [&](int i) {
                finish_chunk(args, rows, constants, epilogues[i], sums[i][0], made.parts + i);
                move_past(stretch, i);
            };
            wait_for_products<1>();
            pin(sums[0]);
            if (CONFIG.has_tail && stretch > 0)
                weights.release(step - 1);
            finish(0);
            wait_for_products<0>();
            pin(sums[1]);
            weights.release(step);
            finish(1);
            if constexpr (CONFIG.has_tail) {
                Fragments operand[1] = {fragments_of(made)};
                start_products<2>(tail, operand, weights.acquire(step + 1));
                end_product_group();
            }
        }
        if constexpr (CONFIG.has_tail) {
            wait_for_products<0>();
            pin(tail);
            weights.release(CONFIG.steps - 1);
        }
    }

    template <class Weights>
    DEVICE void run(Weights &weights, Accumulators<TAIL_COLUMNS> (&tail)[1]) {
#pragma unroll
        for (int i = 0; CONFIG.fetches_ahead && i < STRETCH; i++)
            fetch(i);
        if constexpr (CONFIG.pairs_chunks)
            run_in_pairs(weights, tail);
        else
            run_singly(weights, tail);
    }
};
