// Up to three layers over the same pixels, each taking its input from the registers of the one
// before: a bottleneck's tail and the next one's head, or LayerNorm and an MLP.
//
//   head    a convolution, a normalisation or a plain load; its whole result stays in registers
//   middle  a 1x1 convolution, made 64 channels at a time, and stored if anything else needs it
//   tail    optionally a 1x1 convolution, which sums over the middle's chunks as they come
#pragma once
#if HEAD == CONVOLVES
#include "tensor/gather.cuh"
#endif
#include "tensor/results.cuh"
#include "tensor/weight_stream.cuh"

constexpr int CHUNK = 64, CHUNK_LINE_BYTES = CHUNK * LINE_BYTES;
constexpr int HELD_SLABS = (HELD_CHANNELS + 31) / 32;
constexpr int STEPS_PER_CHUNK = 1 + HAS_TAIL;

struct Row {
    Index out_row; // negative past the end
};

typedef Row Rows[1][2];

struct Constants {
#if HEAD != LOADS
    SharedConstants<HeadEpilogue> head;
#endif
    SharedConstants<MiddleEpilogue> middle;
#if HAS_TAIL
    SharedConstants<TailEpilogue> tail;
#endif
};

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

#if HEAD == CONVOLVES
constexpr int HEAD_STEPS = CONV_LINES;

template <class Weights, class Staged>
DEVICE void run_head(const Arguments &args, const Rows &rows, Index first_row, Staged &staged,
                     const Weights &weights, const Constants &constants,
                     Line (&held)[MIDDLE_LINES]) {
    const Group group(0);
    Pixel pixels[1][2];
    pixels[0][0].move_to(args, group, first_row);
    pixels[0][1].move_to(args, group, first_row + 8);
    if constexpr (STAGED_DEPTH > 0)
        staged.acquire(pixels);
    Sums<CONV_PACKED_COLUMNS> sums[1];
    // The head needs little from memory, so the middle's operands can come meanwhile.
    convolve<CONV_LINES, AHEAD, OVERLAPS>(args, group, pixels, 0, weights, sums, [&](int step) {
        if (PREFETCHES && step < CHUNKS)
            prefetch_operands<MiddleEpilogue, CHUNK>(args, rows, step * CHUNK);
    });
    if constexpr (STAGED_DEPTH > 0)
        staged.release(args);
    TileEpilogue<HeadEpilogue, 1, CONV_PACKED_COLUMNS> epilogue(0, HELD_CHANNELS);
    epilogue.fetch(args, rows, EveryVector());
#pragma unroll
    for (int i = 0; i < 2 * HELD_SLABS; i++) {
        float values[8];
        epilogue.take_constants(constants.head, i / 2);
        sums[0].read(i / 2, i % 2, values);
        epilogue.apply(0, i / 2, i % 2, values);
        held[i / 4].parts[i / 2 % 2][i % 2] =
            operand_from<HELD_CHANNELS>(values, slab_channel(i / 2));
    }
}
#else
constexpr int HEAD_STEPS = 0;

// Sums term(element) over one of the thread's rows, which its quad shares.
template <class Term>
DEVICE float sum_row(Line (&held)[MIDDLE_LINES], int row, bool exists, Term term) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < 8 * HELD_SLABS; i++)
        if (HELD_CHANNELS % 32 == 0 || slab_channel(i / 8) < HELD_CHANNELS)
            sums[i % 4] += term(held[i / 16].parts[i / 8 % 2][row][i % 8]);
            // Hides that the next pass converts the same halves: keeping the floats would spill.
#pragma unroll
    for (int i = 0; i < 4 * HELD_SLABS; i++)
        mask_word(held[i / 8].parts[i / 4 % 2][row].parts[i % 4], exists ? ~0u : 0);
    float sum = sums[0] + sums[1] + (sums[2] + sums[3]);
    sum += shuffle_xor(sum, 1);
    return sum + shuffle_xor(sum, 2);
}

template <class Weights>
DEVICE void run_head(const Arguments &args, const Rows &rows, Index, int, const Weights &,
                     const Constants &constants, Line (&held)[MIDDLE_LINES]) {
#pragma unroll
    for (int i = 0; i < 2 * HELD_SLABS; i++)
        if (HELD_CHANNELS % 32 == 0 || slab_channel(i / 2) < HELD_CHANNELS)
            held[i / 4].parts[i / 2 % 2][i % 2] =
                Input::load(args, fn_max(rows[0][i % 2].out_row, (Index)0), slab_channel(i / 2));
#if HEAD == STANDARDIZES
    float mean[2], scale[2];
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float sum = sum_row(held, row, rows[0][row].out_row >= 0, [](float x) { return x; });
        // The second step makes the mean of equal elements exact.
        mean[row] = sum * (1.0f / HELD_CHANNELS);
        mean[row] += fmaf(mean[row], -HELD_CHANNELS, sum) * (1.0f / HELD_CHANNELS);
        float squares = sum_row(held, row, rows[0][row].out_row >= 0,
                                [&](float x) { return (x - mean[row]) * (x - mean[row]); });
        scale[row] = rsqrtf(squares * (1.0f / HELD_CHANNELS) + (float)EPSILON);
    }
#pragma unroll
    for (int slab = 0; slab < HELD_SLABS; slab++) {
        if (HELD_CHANNELS % 32 != 0 && slab_channel(slab) >= HELD_CHANNELS)
            break;
        const HeadEpilogue epilogue = {constants.head[slab_channel(slab)]};
#pragma unroll
        for (int row = 0; row < 2; row++) {
            SlabPart &part = held[slab / 2].parts[slab % 2][row];
            float values[8];
#pragma unroll
            for (int lane = 0; lane < 8; lane++)
                values[lane] = (part[lane] - mean[row]) * scale[row];
            epilogue.apply(values);
            part = operand_from<HELD_CHANNELS>(values, slab_channel(slab));
        }
    }
#endif
}
#endif

DEVICE void start_middle_products(Sums<CHUNK> (&sums)[1], Fragments (&held)[MIDDLE_LINES][1],
                                  const char *weights) {
#pragma unroll
    for (int line = 0; line < HELD_SLABS / 2; line++)
        start_products<2>(sums, held[line], weights + line * CHUNK_LINE_BYTES);
    if (HELD_SLABS % 2)
        start_products<1>(sums, held[MIDDLE_LINES - 1],
                          weights + (MIDDLE_LINES - 1) * CHUNK_LINE_BYTES);
}

// Makes the operands anew for each chunk. If they are constant in the loop, NVIDIA's assembler
// (13.0) sometimes gives their registers to other values after the first lap, and results are
// wrong.
DEVICE void renew(Fragments (&held)[MIDDLE_LINES][1], const Rows &rows) {
#pragma unroll
    for (int i = 0; HAS_WARPGROUP_MMA && i < 8 * HELD_SLABS; i++)
        mask_word(held[i / 16][0].words[i / 4 % 4][i % 4], rows[0][i % 2].out_row < 0 ? 0 : ~0u);
}

typedef TileEpilogue<MiddleEpilogue, 1, CHUNK> ChunkEpilogue;

// Returns the chunk as the tail's left operand.
DEVICE Fragments finish_chunk(const Arguments &args, const Rows &rows, const Constants &constants,
                              ChunkEpilogue &epilogue, const Sums<CHUNK> (&sums)[1]) {
    Line line = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int group = i / 2, row = i % 2, channel = epilogue.channel(group);
        if (MIDDLE_OUTPUTS % CHUNK != 0 && channel >= MIDDLE_OUTPUTS)
            break;
        float values[8];
        sums[0].read(group, row, values);
        epilogue.take_constants(constants.middle, group);
        epilogue.apply(0, group, row, values);
        line.parts[group][row] = operand_from<MIDDLE_OUTPUTS>(values, channel);
#if STORES_MIDDLE
        if (rows[0][row].out_row >= 0)
            MiddleOutput::store(args, rows[0][row].out_row, channel, values);
#endif
    }
    return fragments_of(line);
}

// The tail's operands, and the next tile's input.
DEVICE void prefetch_for_later(const Arguments &args, const Rows &rows) {
#if HAS_TAIL
    prefetch_operands<TailEpilogue, TAIL_OUTPUTS>(args, rows, 0);
#endif
#if HEAD != CONVOLVES
#pragma unroll
    for (int row = 0; row < 2; row++)
        if (Index later = rows[0][row].out_row + TILE_STRIDE * (THREADS / 2); later < ROWS)
            prefetch_operand<Input, HELD_CHANNELS>(args, later, 0);
#endif
}

KERNEL(THREADS, BLOCKS_PER_SM)(const Arguments args) {
    start_dependents();
    Index tile = (int)blockIdx.x;
    const int first_chunk = (int)take_coordinate(tile, FixedDivisor<CHUNK_GROUPS>()) * CHUNKS;
    char *shared = shared_memory();
    auto copy_step = [&](int step, auto copy) {
        int chunk = first_chunk + (step - HEAD_STEPS) / STEPS_PER_CHUNK;
#if HEAD == CONVOLVES
        constexpr int HEAD_BYTES = CONV_PACKED_COLUMNS * LINE_BYTES;
        if (step < HEAD_STEPS)
            return copy(0, (const char *)CONV_WEIGHTS + step * HEAD_BYTES, HEAD_BYTES);
#endif
#if HAS_TAIL
        constexpr int TAIL_BYTES = TAIL_PACKED_COLUMNS * LINE_BYTES;
        if ((step - HEAD_STEPS) % 2)
            return copy(0, (const char *)TAIL_WEIGHTS + chunk * TAIL_BYTES, TAIL_BYTES);
#endif
#pragma unroll
        for (int line = 0; line < MIDDLE_LINES; line++)
            copy(line * CHUNK_LINE_BYTES,
                 (const char *)MIDDLE_WEIGHTS +
                     (line * MIDDLE_PACKED_COLUMNS + chunk * CHUNK) * LINE_BYTES,
                 CHUNK_LINE_BYTES);
    };
    constexpr int STEPS = HEAD_STEPS + CHUNKS * STEPS_PER_CHUNK;
    int laps = KEEPS_WEIGHTS ? 1 : (int)((ROW_TILES - tile - 1) / TILE_STRIDE) + 1;
    auto weights = stream_weights<STAGES, SLOT_BYTES>(
        shared, shared + STAGES * SLOT_BYTES, laps * STEPS,
        [&](unsigned step, auto copy) { copy_step(step % STEPS, copy); });
    const Constants constants = {
#if HEAD != LOADS
        {args, shared + HEAD_CONSTANTS_AT, 0, HELD_CHANNELS, 0},
#endif
        {args, shared + MIDDLE_CONSTANTS_AT, first_chunk * CHUNK,
         fn_min((first_chunk + CHUNKS) * CHUNK, MIDDLE_OUTPUTS)},
#if HAS_TAIL
        {args, shared + TAIL_CONSTANTS_AT, 0, TAIL_OUTPUTS, THREADS / 32 - 1},
#endif
    };
    __syncthreads();
    wait_for_inputs();

#if STAGED_DEPTH > 0
    StagedInput staged(args, shared + STAGED_AT, tile, TILE_STRIDE);
#else
    int staged = 0;
#endif

    do {
        Index first_row = tile * (THREADS / 2) + (int)threadIdx.x / 32 * 16 + row_in_warp();
        const Rows rows = {
            {{first_row < ROWS ? first_row : -1}, {first_row + 8 < ROWS ? first_row + 8 : -1}}};
        ChunkEpilogue next(first_chunk * CHUNK, MIDDLE_OUTPUTS);
        Line lines[MIDDLE_LINES] = {};
        run_head(args, rows, first_row, staged, weights, constants, lines);
        if (FETCHES_AHEAD)
            next.fetch(args, rows, EveryVector());
        if (PREFETCHES)
            prefetch_for_later(args, rows);
        Fragments held[MIDDLE_LINES][1];
#pragma unroll
        for (int line = 0; line < MIDDLE_LINES; line++)
            held[line][0] = fragments_of(lines[line]);
#if HAS_TAIL
        Sums<TAIL_PACKED_COLUMNS> sums[1];
        sums[0].clear();
#endif
#pragma unroll 1
        for (int i = 0; i < CHUNKS; i++) {
            int step = HEAD_STEPS + i * STEPS_PER_CHUNK;
            ChunkEpilogue epilogue = next;
            next.first_channel += CHUNK;
            if (!FETCHES_AHEAD)
                epilogue.fetch(args, rows, EveryVector());
            else if (i + 1 < CHUNKS)
                next.fetch(args, rows, EveryVector());
            renew(held, rows);
            Sums<CHUNK> middle[1];
            middle[0].clear();
            pin(middle);
            start_middle_products(middle, held, weights.acquire(step));
            finish_products(middle);
            weights.release(step);
            Fragments chunk[1] = {finish_chunk(args, rows, constants, epilogue, middle)};
#if HAS_TAIL
            multiply_line<2>(sums, chunk, weights.acquire(step + 1));
            weights.release(step + 1);
#endif
        }
#if HAS_TAIL
        TileEpilogue<TailEpilogue, 1, TAIL_PACKED_COLUMNS> epilogue(0, TAIL_OUTPUTS);
        epilogue.fetch(args, rows, EveryVector());
        epilogue.store<Output>(args, rows, constants.tail, sums);
#endif
        weights.skipped += KEEPS_WEIGHTS ? 0 : STEPS;
        tile += TILE_STRIDE;
    } while (tile < ROW_TILES);
}
