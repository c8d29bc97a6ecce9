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

template <class Weights>
DEVICE void run_head(const Arguments &args, const Rows &rows, Index first_row,
                     const Weights &weights, const Constants &constants, Line (&held)[MIDDLE_LINES]) {
    const Group group(0);
    Pixel pixels[1][2];
    pixels[0][0].move_to(args, group, first_row);
    pixels[0][1].move_to(args, group, first_row + 8);
    if (KEEPS_WEIGHTS && PREFETCHES)
        prefetch_pixels(args, pixels, TILE_STRIDE * (THREADS / 2));
    Sums<CONV_PACKED_COLUMNS> sums[1];
    convolve<CONV_LINES, AHEAD, OVERLAPS>(args, group, pixels, 0, weights, sums);
    TileEpilogue<HeadEpilogue, 1, CONV_PACKED_COLUMNS> epilogue(0, HELD_CHANNELS);
    epilogue.fetch(args, rows, EveryVector());
#pragma unroll
    for (int i = 0; i < 2 * HELD_SLABS; i++) {
        float values[8];
        epilogue.take_constants(constants.head, i / 2);
        sums[0].read(i / 2, i % 2, values);
        epilogue.apply(0, i / 2, i % 2, values);
        held[i / 4].parts[i / 2 % 2][i % 2] = operand_from<HELD_CHANNELS>(values, slab_channel(i / 2));
    }
}
#else
constexpr int HEAD_STEPS = 0;

// Sums term(element) over one of the thread's rows, which its quad shares.
template <class Term>
DEVICE float sum_row(Line (&held)[MIDDLE_LINES], int row, Term term) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < 8 * HELD_SLABS; i++)
        if (HELD_CHANNELS % 32 == 0 || slab_channel(i / 8) < HELD_CHANNELS)
            sums[i % 4] += term(held[i / 16].parts[i / 8 % 2][row][i % 8]);
    // Hides that the next pass converts the same halves: keeping the floats would spill.
#pragma unroll
    for (int i = 0; i < 4 * HELD_SLABS; i++)
        asm volatile("" : "+r"(held[i / 8].parts[i / 4 % 2][row].parts[i % 4]));
    float sum = sums[0] + sums[1] + (sums[2] + sums[3]);
    sum += shuffle_xor(sum, 1);
    return sum + shuffle_xor(sum, 2);
}

template <class Weights>
DEVICE void run_head(const Arguments &args, const Rows &rows, Index, const Weights &, const Constants &constants,
                     Line (&held)[MIDDLE_LINES]) {
#pragma unroll
    for (int i = 0; i < 2 * HELD_SLABS; i++)
        if (HELD_CHANNELS % 32 == 0 || slab_channel(i / 2) < HELD_CHANNELS)
            held[i / 4].parts[i / 2 % 2][i % 2] =
                Input::load(args, fn_max(rows[0][i % 2].out_row, (Index)0), slab_channel(i / 2));
#if HEAD == STANDARDIZES
    float mean[2], scale[2];
#pragma unroll
    for (int row = 0; row < 2; row++) {
        mean[row] = sum_row(held, row, [](float x) { return x; }) * (1.0f / HELD_CHANNELS);
        float squares = sum_row(held, row, [&](float x) { return (x - mean[row]) * (x - mean[row]); });
        scale[row] = 1 / sqrtf(squares * (1.0f / HELD_CHANNELS) + (float)EPSILON);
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
            part = SlabPart::from(values);
        }
    }
#endif
}
#endif

DEVICE void start_middle_products(Sums<CHUNK> (&sums)[1], Fragments (&held)[MIDDLE_LINES][1],
                                  const char *weights) {
    sums[0].clear();
    pin(sums);
#pragma unroll
    for (int line = 0; line < HELD_SLABS / 2; line++)
        start_products<2>(sums, held[line], weights + line * CHUNK_LINE_BYTES);
    if (HELD_SLABS % 2)
        start_products<1>(sums, held[MIDDLE_LINES - 1],
                          weights + (MIDDLE_LINES - 1) * CHUNK_LINE_BYTES);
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
    auto weights = stream_weights<STAGES, SLOT_BYTES>(shared, shared + STAGES * SLOT_BYTES,
                                                      HEAD_STEPS + CHUNKS * STEPS_PER_CHUNK, copy_step);
    const Constants constants = {
#if HEAD != LOADS
        {args, shared + HEAD_CONSTANTS_AT, 0, HELD_CHANNELS},
#endif
        {args, shared + MIDDLE_CONSTANTS_AT, first_chunk * CHUNK,
         fn_min((first_chunk + CHUNKS) * CHUNK, MIDDLE_OUTPUTS)},
#if HAS_TAIL
        {args, shared + TAIL_CONSTANTS_AT, 0, TAIL_OUTPUTS},
#endif
    };
    __syncthreads();
    wait_for_inputs();

    do {
        Index first_row = tile * (THREADS / 2) + (int)threadIdx.x / 32 * 16 + row_in_warp();
        const Rows rows = {{{first_row < ROWS ? first_row : -1},
                            {first_row + 8 < ROWS ? first_row + 8 : -1}}};
        if (PREFETCHES)
            prefetch_operands<MiddleEpilogue, CHUNKS * CHUNK>(args, rows, first_chunk * CHUNK,
                                                              MIDDLE_OUTPUTS);
        Line lines[MIDDLE_LINES] = {};
        run_head(args, rows, first_row, weights, constants, lines);
        Fragments held[MIDDLE_LINES][1];
#pragma unroll
        for (int line = 0; line < MIDDLE_LINES; line++)
            held[line][0] = fragments_of(lines[line]);
#if HAS_TAIL
        Sums<TAIL_PACKED_COLUMNS> sums[1];
        sums[0].clear();
#endif
        // One chunk's share of the tail and the next chunk's middle go to the tensor cores together.
        Sums<CHUNK> middle[1];
        ChunkEpilogue chunk_epilogue(first_chunk * CHUNK, MIDDLE_OUTPUTS);
        chunk_epilogue.fetch(args, rows, EveryVector());
        start_middle_products(middle, held, weights.acquire(HEAD_STEPS));
        finish_products(middle);
        weights.release(HEAD_STEPS);
        auto run_chunk = [&](int step, bool has_next) {
            Fragments chunk[1] = {finish_chunk(args, rows, constants, chunk_epilogue, middle)};
            chunk_epilogue.first_channel += CHUNK;
            if (has_next)
                chunk_epilogue.fetch(args, rows, EveryVector());
#if HAS_TAIL
            const char *slot = weights.acquire(step + 1);
            pin(sums);
            start_products<2>(sums, chunk, slot);
#endif
            if (has_next)
                start_middle_products(middle, held, weights.acquire(step + STEPS_PER_CHUNK));
            finish_products(middle);
#if HAS_TAIL
            pin(sums);
            weights.release(step + 1);
#endif
            if (has_next)
                weights.release(step + STEPS_PER_CHUNK);
        };
#pragma unroll 1
        for (int i = 0; i + 1 < CHUNKS; i++)
            run_chunk(HEAD_STEPS + i * STEPS_PER_CHUNK, true);
        run_chunk(HEAD_STEPS + (CHUNKS - 1) * STEPS_PER_CHUNK, false);
#if HAS_TAIL
        TileEpilogue<TailEpilogue, 1, TAIL_PACKED_COLUMNS> epilogue(0, TAIL_OUTPUTS);
        epilogue.fetch(args, rows, EveryVector());
        epilogue.store<Output>(args, rows, constants.tail, sums);
#endif
        tile += TILE_STRIDE;
    } while (KEEPS_WEIGHTS && tile < ROW_TILES);
}
