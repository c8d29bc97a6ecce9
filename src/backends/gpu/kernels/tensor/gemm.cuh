// Convolution and matrix products as an implicit GEMM: pixels by taps-and-channels, times packed
// weights. Where the block's weights fit in shared memory it keeps them, and goes on to further
// pixels. Where there are few pixels, several blocks share K.
//
// Printed ahead of it: CONFIG, SHAPE and PACKED_WEIGHTS; what gather.cuh needs; Epilogue and
// Output; the sizes CONV_GROUPS, ROW_TILES and TILE_STRIDE.
#pragma once
#include "tensor/gather.cuh"
#include "tensor/norm_sums.cuh"
#include "tensor/results.cuh"
#include "tensor/staged_input.cuh"
#include "tensor/weight_stream.cuh"
#if HAS_CLUSTERS
#include "tensor/split_in_cluster.cuh"
#else
#include "tensor/split_in_memory.cuh"
#endif

constexpr int M_TILES = CONFIG.m_tiles, COLUMNS = CONFIG.columns;
constexpr int BLOCK_ROWS = THREADS / 2 * M_TILES, PART_BYTES = COLUMNS * K_TILE_BYTES;
constexpr int LANES = SHAPE.result_lanes, OPERAND_GROUPS = CONFIG.operand_columns / (4 * LANES);
constexpr bool NORMS_INPUT = TAKEN_BY_STEPS && GATHER.has_prologue;
// A short kernel that cannot start early must not wait for its constants before it loads its input.
constexpr bool SHARES_CONSTANTS = HAS_BULK_COPY || GATHER.has_prologue || !CONFIG.fetches_early;

// merged_groups.cuh is there only for the layers that need it.
template <int Merged, int Tiles, class Sums>
DEVICE void part_merged_groups(const Arguments &args, const Group &group,
                               const Pixel (&pixels)[Tiles][2], int first_column,
                               Sums (&sums)[Tiles]) {
    if constexpr (Merged > 1 && !SUMS_INTEGERS) {
#pragma unroll
        for (int i = 0; i < Tiles; i++)
            keep_groups_apart(args, group, pixels[i], first_column, sums[i]);
    }
}

// Elsewhere the epilogue does this, but the phases of a transposed convolution differ in weights.
DEVICE void take_away_zero_point(const Arguments &args, int phase, int channel,
                                 Sum (&sums)[LANES]) {
    const auto weights = load_whole<LANES, 1>(PHASE_SUMS + phase * SHAPE.outputs + channel);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        sums[lane] -= (int)INPUT_ZERO * weights[lane];
}

ENTRY(CONFIG.blocks_per_sm)(const Arguments args) {
    start_dependents();
    // Blocks that read the same pixels are neighbours, and so find them in the L2 cache.
    Index first_tile = (int)blockIdx.x;
    const int first_column =
        (int)take_coordinate(first_tile, FixedDivisor<CONFIG.column_tiles>()) * COLUMNS;
    const int group_index = (int)take_coordinate(first_tile, CONV_GROUPS);
    const int share = CONFIG.split > 1 ? blockIdx.z : 0;
    Group group(group_index);
    char *shared = shared_memory();

    const SplitSums<CONFIG.split, M_TILES, COLUMNS, LANES> split(
        shared + CONFIG.inbox_at, CONFIG.constants_at - CONFIG.inbox_at);
    auto wanted = [&](int group, int row) { return split.owns(group, row); };
    if (!SHAPE.is_constant)
        wait_for_inputs();
    auto copy_k_tile = [&](int step, auto copy) {
        long long k_tile =
            (long long)group_index * SHAPE.padded_k_tiles + share * CONFIG.k_tiles + step;
#pragma unroll
        for (int part = 0; part < WEIGHT_PARTS; part++) {
            long long column = (k_tile * WEIGHT_PARTS + part) * SHAPE.columns + first_column;
            copy(part * PART_BYTES, (const char *)PACKED_WEIGHTS + column * K_TILE_BYTES,
                 PART_BYTES);
        }
    };
    auto weights = stream_weights<CONFIG.ring.stages, CONFIG.ring.slot_bytes>(
        shared, shared + CONFIG.ring.barriers_at, CONFIG.k_tiles, copy_k_tile);
    if (CONFIG.ring.stages < CONFIG.k_tiles)
        prefetch_weights(PACKED_WEIGHTS, (long long)CONV_GROUPS * SHAPE.k_tiles * SHAPE.columns *
                                             WEIGHT_PARTS * K_TILE_BYTES);

    const int first_output = group.first_column + first_column;
    const int end_output = fn_min(
        group.first_column + fn_min(first_column + COLUMNS, GATHER.group_outputs), SHAPE.outputs);
    const SharedConstants<Epilogue, LANES> constants(shared + CONFIG.constants_at, first_output);
    TileEpilogue<Epilogue, M_TILES, COLUMNS, LANES> epilogue(first_output, end_output);
    if constexpr (SHARES_CONSTANTS) {
        constants.fill(args, end_output);
        if constexpr (GATHER.has_prologue) {
            group.prologue_constants = shared + CONFIG.prologue_at;
            PrologueConstants(group.prologue_constants).fill(args, GATHER.channels, 2);
        }
        __syncthreads();
    } else {
        epilogue.fetch_constants(args);
    }
    split.wait_until_open();
    Index tile = in_turn(args, first_tile, ROW_TILES);
    auto input = stage_input(args, shared, tile, step_in_turn(args, TILE_STRIDE));

    do {
        Pixel pixels[M_TILES][2];
        Index first_row = tile * BLOCK_ROWS + (int)threadIdx.x / 32 * 16 * M_TILES +
                          row_in_warp() * (GATHER.has_strips ? 2 * M_TILES : 1);
#pragma unroll
        for (int i = 0; i < 2 * M_TILES; i++)
            pixels[i / 2][i % 2].move_to(args, group, first_row + i * (GATHER.has_strips ? 1 : 8));
        wait_for_inputs();
        NormSums<M_TILES, COLUMNS> norms;
        if (CONFIG.fetches_early)
            epilogue.fetch(args, pixels, wanted);
        const bool fetches_sums_early = CONFIG.fetches_early || !norms.ARE_MANY || NORMS_INPUT;
        if (fetches_sums_early)
            norms.fetch(args, pixels);

        input.acquire(pixels);
        Accumulators<COLUMNS> sums[M_TILES];
#pragma unroll
        for (int i = 0; i < M_TILES; i++)
            sums[i].clear();
        convolve<CONFIG.k_tiles, CONFIG.ahead, CONFIG.overlaps>(
            args, group, pixels, share, weights, sums, [&](int step) {
                if (NORMS_INPUT && step == BEFORE_OPERANDS) {
                    norms.find_moments();
#pragma unroll
                    for (int i = 0; i < 2 * M_TILES; i++)
                        pixels[i / 2][i % 2].moments = norms.moments[i / 2][i % 2];
                }
                // Any earlier, and the first K-tile would queue behind these.
                if (!CONFIG.fetches_early && step == 0)
                    prefetch_operands<Epilogue, COLUMNS>(args, pixels, first_output);
            });
        part_merged_groups<GATHER.merged_groups>(args, group, pixels, first_column, sums);
        input.release(args);

        if (!CONFIG.fetches_early)
            epilogue.fetch(args, pixels, wanted, 0, OPERAND_GROUPS);
        if (!fetches_sums_early)
            norms.fetch(args, pixels);
        if (!split.exchange(args, sums))
            return;
        if (!NORMS_INPUT)
            norms.find_moments();
        decltype(epilogue)::OutputTo<Output> output;
#pragma unroll
        for (int i = 0; i < epilogue.GROUPS; i++) {
            if (SHARES_CONSTANTS)
                epilogue.take_constants(constants, i);
            epilogue.for_each_vector(pixels, wanted, i, [&](int tile, int row, Index out_row) {
                Sum values[LANES];
                sums[tile].read(i, row, values);
                split.add_others(i, row, values);
                if constexpr (GATHER.centres_input)
                    take_away_zero_point(args, group_index, epilogue.channel(i), values);
                norms.apply(tile, row, values, epilogue.operands[tile][i][row]);
                const auto results = epilogue.results(args, tile, i, row, values);
                norms.add(tile, row, results);
                output.store(args, tile, i, row, out_row, epilogue.channel(i), results);
            });
            norms.end_group(args, pixels, wanted, i, first_column,
                            tile * (THREADS / 32) + threadIdx.x / 32);
            if (!CONFIG.fetches_early)
                epilogue.fetch(args, pixels, wanted, i + OPERAND_GROUPS, i + OPERAND_GROUPS + 1);
        }
        output.finish(args, pixels);
        tile += step_in_turn(args, TILE_STRIDE);
    } while (CONFIG.keeps_weights && is_within(tile, ROW_TILES));
}
