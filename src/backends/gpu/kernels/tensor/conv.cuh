// Convolution and matrix products as an implicit GEMM: pixels by taps-and-channels, times packed
// weights. A block makes COLUMNS output channels for TILES * 64 pixels in each of its warpgroups.
//
// Where the block's weights fit in shared memory it keeps them, and goes on to further pixels.
// Where there are few pixels, a cluster of SPLIT blocks shares the depth.
#pragma once
#include "tensor/gather.cuh"
#include "tensor/results.cuh"
#include "tensor/weight_stream.cuh"
#if MERGED_GROUPS > 1
#include "tensor/merged_groups.cuh"
#endif
#if SPLIT > 1
#include "tensor/split_sums.cuh"
#endif

constexpr int BLOCK_ROWS = THREADS / 2 * TILES;
constexpr int PART_BYTES = COLUMNS * LINE_BYTES, SLOT_BYTES = WEIGHT_PARTS * PART_BYTES;
constexpr int BARRIERS_AT = STAGES * SLOT_BYTES, INBOX_AT = BARRIERS_AT + 1024;
constexpr int CONSTANTS_AT = INBOX_AT + BLOCK_ROWS * COLUMNS * 4 / SPLIT * (SPLIT - 1);

#if SPLIT > 1
CLUSTER_KERNEL(THREADS, BLOCKS_PER_SM, SPLIT)(const Arguments args) {
#else
KERNEL(THREADS, BLOCKS_PER_SM)(const Arguments args) {
#endif
    start_dependents();
    // Blocks that read the same pixels are neighbours, and so find them in the L2 cache.
    Index first_tile = (int)blockIdx.x;
    const int first_column =
        (int)take_coordinate(first_tile, FixedDivisor<COLUMN_TILES>()) * COLUMNS;
    const int group_index = (int)take_coordinate(first_tile, CONV_GROUPS);
    const int first_line = SPLIT > 1 ? blockIdx.z * STEPS : 0;
    Group group(group_index);
    char *shared = shared_memory();

#if SPLIT > 1
    const SplitSums<SPLIT, COLUMNS> split(shared + INBOX_AT, (Barrier *)(shared + INBOX_AT) - 1);
    auto wanted = [&](int group, int row) { return split.owns(group, row); };
#else
    EveryVector wanted;
#endif
    if (!CONSTANT_WEIGHTS)
        wait_for_inputs();
    auto copy_line = [&](int step, auto copy) {
        long long line = (long long)group_index * CONV_PACKED_LINES + first_line + step;
#pragma unroll
        for (int part = 0; part < WEIGHT_PARTS; part++) {
            long long column = (line * WEIGHT_PARTS + part) * CONV_PACKED_COLUMNS + first_column;
            copy(part * PART_BYTES, (const char *)CONV_WEIGHTS + column * LINE_BYTES, PART_BYTES);
        }
    };
    auto weights =
        stream_weights<STAGES, SLOT_BYTES>(shared, shared + BARRIERS_AT, STEPS, copy_line);

    if (STAGES < STEPS)
        prefetch_weights(CONV_WEIGHTS, (long long)CONV_GROUPS * CONV_LINES * CONV_PACKED_COLUMNS *
                                           WEIGHT_PARTS * LINE_BYTES);
    const int first_output = group.first_column + first_column;
    const int end_output =
        fn_min(group.first_column + fn_min(first_column + COLUMNS, GROUP_OUTPUTS), CONV_OUTPUTS);
    const SharedConstants<Epilogue> constants(args, shared + CONSTANTS_AT, first_output,
                                              end_output);
    TileEpilogue<Epilogue, TILES, COLUMNS> epilogue(first_output, end_output);
#if HAS_PROLOGUE
    group.prologue_constants = shared + PROLOGUE_AT;
    const PrologueConstants filled(args, group.prologue_constants, 0, CONV_CHANNELS, 2);
#endif
    __syncthreads();
#if SPLIT > 1
    cluster_wait();
#endif
#if STAGED_DEPTH > 0
    wait_for_inputs();
    StagedInput staged(args, shared + STAGED_AT, first_tile, TILE_STRIDE);
#endif

    Index tile = first_tile;
    do {
        Pixel pixels[TILES][2];
        Index first_row = tile * BLOCK_ROWS + (int)threadIdx.x / 32 * 16 * TILES + row_in_warp();
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++)
            pixels[i / 2][i % 2].move_to(args, group, first_row + i * 8);
        wait_for_inputs();
        if (FETCHES_EARLY)
            epilogue.fetch(args, pixels, wanted);

#if STAGED_DEPTH > 0
        staged.acquire(pixels);
#endif
        Sums<COLUMNS> sums[TILES];
        convolve<STEPS, AHEAD, OVERLAPS>(
            args, group, pixels, SPLIT > 1 ? blockIdx.z : 0, weights, sums, [&](int step) {
                // Any earlier, and the first line would queue behind these.
                if (!FETCHES_EARLY && step == 0)
                    prefetch_operands<Epilogue, COLUMNS>(args, pixels, first_output);
            });
#if MERGED_GROUPS > 1
#pragma unroll
        for (int i = 0; i < TILES; i++)
            keep_groups_apart(args, group, pixels[i], first_column, sums[i]);
#endif
#if STAGED_DEPTH > 0
        staged.release(args);
#endif

        if (!FETCHES_EARLY)
            epilogue.fetch(args, pixels, wanted);
#if SPLIT > 1
        split.exchange(sums[0]);
#endif
#pragma unroll
        for (int i = 0; i < epilogue.GROUPS; i++) {
            epilogue.take_constants(constants, i);
            epilogue.for_each_vector(pixels, wanted, i, [&](int tile, int row, Index out_row) {
                float values[8];
                sums[tile].read(i, row, values);
#if SPLIT > 1
                split.add_others(i, row, values);
#endif
                epilogue.apply(tile, i, row, values);
                Output::store(args, out_row, epilogue.channel(i), values);
            });
        }
        tile += TILE_STRIDE;
    } while (KEEPS_WEIGHTS && tile < ROW_TILES);
}
