// Attention on mma.sync. A warp holds 16 queries, and the block brings keys and values through
// shared memory a tile at a time.
//
// Where there are few queries, SHARES groups of four warps take turns at the tiles, and their sums
// are joined at the end.
//
// Printed ahead of it: what softmax.cuh lists; QUERY_BLOCKS; Stored, the operands' type.
#pragma once
#include "attention/shares.cuh"
#include "attention/tiles.cuh"
#include "tensor/fragments.cuh"

constexpr int SHARES = CONFIG.shares;
constexpr int DEPTH_SLABS = (HEAD.depth + 31) / 32;
constexpr int SHARE_THREADS = 128;

// 16 of depth of a left operand of floats, for the three products of tensor/fragments.cuh.
struct SplitRows {
    unsigned whole[2][4], finite[2][4], low[2][4];

    // element(row, i) is the i-th of the four that a thread has in each row.
    template <class Element>
    DEVICE SplitRows(Element element) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            whole[i / 4][i % 4] = word_of(element(i % 2, i / 2));
            split_float(whole[i / 4][i % 4], finite[i / 4][i % 4], low[i / 4][i % 4]);
        }
    }

    DEVICE void multiply(float (&sums)[4], const Vector<float, 4> &column) const {
#if HAS_WIDE_MMA
        unsigned column_finite[4], column_low[4];
        float fresh[4] = {};
#pragma unroll
        for (int i = 0; i < 4; i++)
            split_float(word_of(column[i]), column_finite[i], column_low[i]);
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            mma_tf32(fresh, low[i / 2], column_finite[i], column_finite[i + 1]);
            mma_tf32(fresh, finite[i / 2], column_low[i], column_low[i + 1]);
        }
#pragma unroll
        for (int i = 0; i < 4; i += 2)
            mma_tf32(fresh, whole[i / 2], word_of(column[i]), word_of(column[i + 1]));
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] += fresh[i];
#endif
    }
};

// Queries and keys give a thread the same 8 channels of each slab, so both are plain vectors.
DEVICE void multiply_keys(Scores<TILE_KEYS / 8> &scores,
                          const Vector<half, 8> (&queries)[DEPTH_SLABS][2], const half *keys) {
#pragma unroll
    for (int i = 0; i < TILE_KEYS / 8 * DEPTH_SLABS; i++) {
        int group = i % (TILE_KEYS / 8), slab = i / (TILE_KEYS / 8);
        auto key = load_whole<8, 8>(keys + (group * 8 + row_in_warp()) * CONFIG.key_pitch +
                                    slab * 32 + quad_lane() * 8);
        const auto &rows = queries[slab];
#pragma unroll
        for (int word = 0; word < 4; word += 2)
            mma_f16(scores[group],
                    {rows[0].parts[word], rows[1].parts[word], rows[0].parts[word + 1],
                     rows[1].parts[word + 1]},
                    key.parts[word], key.parts[word + 1]);
    }
}

DEVICE void multiply_values(Sums &sums, const Scores<TILE_KEYS / 8> &weighed, const half *values) {
    Weights weights;
    round_weights(weights, weighed);
    values += threadIdx.x % 16 * CONFIG.value_pitch + threadIdx.x % 32 / 16 * 8;
#pragma unroll
    for (int step = 0; step < TILE_KEYS / 16; step++) {
#pragma unroll
        for (int i = 0; i < VALUE_STEPS; i++) {
            unsigned words[4];
            load_transposed_matrices(words, values + step * 16 * CONFIG.value_pitch + i * 16);
            mma_f16(sums[2 * i], weights[step], words[0], words[1]);
            mma_f16(sums[2 * i + 1], weights[step], words[2], words[3]);
        }
    }
}

DEVICE void multiply_keys(Scores<TILE_KEYS / 8> &scores,
                          const Vector<float, 8> (&queries)[DEPTH_SLABS][2], const float *keys) {
    keys += row_in_warp() * CONFIG.key_pitch + quad_lane() * 8;
#pragma unroll
    for (int step = 0; step < 2 * DEPTH_SLABS; step++) {
        const SplitRows rows(
            [&](int row, int i) { return queries[step / 2][row][step % 2 * 4 + i]; });
#pragma unroll
        for (int group = 0; group < TILE_KEYS / 8; group++)
            rows.multiply(scores[group], load_whole<4, 4>(keys + group * 8 * CONFIG.key_pitch +
                                                          step / 2 * 32 + step % 2 * 4));
    }
}

DEVICE void multiply_values(Sums &sums, const Scores<TILE_KEYS / 8> &weighed, const float *values) {
    values += quad_lane() * 2 * CONFIG.value_pitch + row_in_warp();
#pragma unroll
    for (int step = 0; step < TILE_KEYS / 16; step++) {
        const SplitRows rows(
            [&](int row, int i) { return weighed[2 * step + i / 2][2 * row + i % 2]; });
#pragma unroll
        for (int group = 0; group < (HEAD.value_channels + 7) / 8; group++) {
            Vector<float, 4> column;
#pragma unroll
            for (int i = 0; i < 4; i++)
                column.set(
                    i, values[(step * 16 + i / 2 * 8 + i % 2) * CONFIG.value_pitch + group * 8]);
            rows.multiply(sums[group], column);
        }
    }
}

ENTRY(CONFIG.blocks_per_sm)(const Arguments args) {
    start_dependents();
    const int share = SHARES > 1 ? threadIdx.x / SHARE_THREADS : 0;
    Stored *shared = (Stored *)shared_memory() + share * CONFIG.tile_size;
    Index matrix = block_in_turn(args);
    const Index warp_query = take_coordinate(matrix, QUERY_BLOCKS) * (SHARE_THREADS / 2) +
                             (int)threadIdx.x % SHARE_THREADS / 32 * 16;
    const OwnRows rows = {matrix, warp_query};
    wait_for_inputs();

    PendingTile<Keys, HEAD.depth, TILE_KEYS, DEPTH_SLABS * 4, SHARE_THREADS> keys = {
        Keys::row_offset(args, matrix * KEY_COUNT), KEY_STEP, KEY_COUNT};
    PendingTile<Values, HEAD.value_channels, TILE_KEYS, VALUE_STEPS * 2, SHARE_THREADS> values = {
        Values::row_offset(args, matrix * KEY_COUNT), VALUE_STEP, KEY_COUNT};
    keys.fetch(args, share * TILE_KEYS);
    values.fetch(args, share * TILE_KEYS);
    Vector<Stored, 8> queries[DEPTH_SLABS][2];
#pragma unroll
    for (int i = 0; i < 2 * DEPTH_SLABS; i++) {
        int channel = i / 2 * 32 + quad_lane() * 8;
        queries[i / 2][i % 2] = padded<Stored, HEAD.depth>(
            load_vector<Queries, HEAD.depth>(args, Queries::row_offset(args, rows.at(args, i % 2)),
                                             channel),
            channel);
    }

    Running running[2];
    Sums sums = {};
#pragma unroll 1
    for (Index round = 0; round < KEY_COUNT; round += SHARES * TILE_KEYS) {
        const Index first_key = round + share * TILE_KEYS;
        Scores<TILE_KEYS / 8> scores = {};
        Biases<TILE_KEYS> biases;
        biases.fetch(args, rows, first_key);
        if (round > 0)
            __syncthreads();
        keys.put(shared, CONFIG.key_pitch, TILE_KEYS);
        values.put(shared + CONFIG.values_at, CONFIG.value_pitch, KEY_COUNT - first_key);
        __syncthreads();
        if (round + SHARES * TILE_KEYS < KEY_COUNT) {
            keys.fetch(args, first_key + SHARES * TILE_KEYS);
            values.fetch(args, first_key + SHARES * TILE_KEYS);
        }
        if (warp_query >= QUERY_COUNT)
            continue;

        multiply_keys(scores, queries, shared);
        add_biases(scores, biases);
        if (first_key + TILE_KEYS > KEY_COUNT)
            hide_keys_from(scores, KEY_COUNT - first_key);
        float factors[2];
        recentre(running, scores, factors);
        rescale(sums, factors);
        weigh(running, scores);
        multiply_values(sums, scores, shared + CONFIG.values_at);
    }

    if constexpr (SHARES > 1)
        join_shares<SHARES>(running, sums);
    if (share > 0)
        return;
    store_results(args, rows, running, sums);
}
