// Attention in plain multiply-adds. A block keeps its queries in shared memory, and tiles of keys
// and of values take turns beside them.
//
// LANES threads share each query. Each has every LANES-th score of it, and 8 of every 8 * LANES
// results.
//
// Printed ahead of it: what running.cuh lists; CONFIG, QUERY_BLOCKS, FirstBias and SecondBias.
#pragma once
#include "attention/load_biases.cuh"
#include "attention/running.cuh"
#include "attention/tiles.cuh"

typedef Vector<float, 4> Four;
constexpr int LANES = CONFIG.lanes, ROWS = CONFIG.thread_rows, ROW_GAP = THREADS / LANES;
constexpr int BLOCK_QUERIES = ROWS * ROW_GAP, TILE_KEYS = CONFIG.tile_keys,
              OWN_KEYS = TILE_KEYS / LANES;
constexpr int DEPTH_VECTORS = (HEAD.depth + 7) / 8, VALUE_VECTORS = (HEAD.value_channels + 7) / 8;
constexpr int OWN_VECTORS = (VALUE_VECTORS + LANES - 1) / LANES;

DEVICE int own_lane() {
    return threadIdx.x % LANES;
}

DEVICE int own_row(int row) {
    return threadIdx.x / LANES + row * ROW_GAP;
}

DEVICE float *shared_floats(int at) {
    return (float *)shared_memory() + at;
}

// A number from each lane, for the others to read after a barrier.
DEVICE float *lane_notes(int row) {
    return shared_floats(CONFIG.weights_at) + own_row(row) * CONFIG.weight_pitch + TILE_KEYS;
}

DEVICE void multiply_keys(float (&scores)[ROWS][OWN_KEYS]) {
    const float *keys = shared_floats(CONFIG.tile_at) + own_lane() * CONFIG.key_pitch;
#pragma unroll 4
    for (int channel = 0; channel < HEAD.depth; channel += 4) {
        Four key[OWN_KEYS];
#pragma unroll
        for (int i = 0; i < OWN_KEYS; i++)
            key[i] = load_whole<4, 4>(keys + i * LANES * CONFIG.key_pitch + channel);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            Four query = load_whole<4, 4>(shared_floats(own_row(row) * CONFIG.key_pitch + channel));
#pragma unroll
            for (int i = 0; i < 4 * OWN_KEYS; i++)
                scores[row][i % OWN_KEYS] += query[i / OWN_KEYS] * key[i % OWN_KEYS][i / OWN_KEYS];
        }
    }
}

DEVICE void multiply_values(float (&sums)[ROWS][OWN_VECTORS][8]) {
#pragma unroll 2
    for (int first = 0; first < TILE_KEYS; first += 4) {
        Four weights[ROWS];
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            weights[row] = load_whole<4, 4>(
                shared_floats(CONFIG.weights_at + own_row(row) * CONFIG.weight_pitch + first));
#pragma unroll
        for (int i = 0; i < 4 * OWN_VECTORS; i++) {
            int key = i % 4, vector = fn_min(i / 4 * LANES + own_lane(), VALUE_VECTORS - 1);
            auto value = load_whole<8, 4>(
                shared_floats(CONFIG.tile_at + (first + key) * CONFIG.value_pitch + vector * 8));
#pragma unroll
            for (int j = 0; j < 8 * ROWS; j++)
                sums[j / 8][i / 4][j % 8] += weights[j / 8][key] * value[j % 8];
        }
    }
}

ENTRY(CONFIG.blocks_per_sm)(const Arguments args) {
    start_dependents();
    Index matrix = block_in_turn(args);
    const Index first_query = take_coordinate(matrix, QUERY_BLOCKS) * BLOCK_QUERIES;
    auto row_among_all = [&](int row) {
        return matrix * QUERY_COUNT + fn_min(first_query + own_row(row), QUERY_COUNT - 1);
    };
    PendingTile<Queries, HEAD.depth, BLOCK_QUERIES, DEPTH_VECTORS, THREADS> queries = {
        Queries::row_offset(args, matrix * QUERY_COUNT), QUERY_STEP, QUERY_COUNT};
    PendingTile<Keys, HEAD.depth, TILE_KEYS, DEPTH_VECTORS, THREADS> keys = {
        Keys::row_offset(args, matrix * KEY_COUNT), KEY_STEP, KEY_COUNT};
    PendingTile<Values, HEAD.value_channels, TILE_KEYS, VALUE_VECTORS, THREADS> values = {
        Values::row_offset(args, matrix * KEY_COUNT), VALUE_STEP, KEY_COUNT};
    wait_for_inputs();
    queries.fetch(args, first_query);
    keys.fetch(args, 0);
    queries.put(shared_floats(0), CONFIG.key_pitch, BLOCK_QUERIES);

    Running running[ROWS];
    float sums[ROWS][OWN_VECTORS][8] = {};
#pragma unroll 1
    for (Index first_key = 0; first_key < KEY_COUNT; first_key += TILE_KEYS) {
        keys.put(shared_floats(CONFIG.tile_at), CONFIG.key_pitch, TILE_KEYS);
        values.fetch(args, first_key);
        __syncthreads();
        float scores[ROWS][OWN_KEYS] = {};
        multiply_keys(scores);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            float largest = negative_infinity();
#pragma unroll
            for (int i = 0; i < OWN_KEYS; i++) {
                const Index key = first_key + i * LANES + own_lane();
                float &score = scores[row][i], bias;
                load_biases(args, row_among_all(row), key, &bias);
                score = key < KEY_COUNT ? score * (float)SCALE + bias : negative_infinity();
                largest = fmaxf(largest, score);
            }
            lane_notes(row)[own_lane()] = largest;
        }
        __syncthreads();

        values.put(shared_floats(CONFIG.tile_at), CONFIG.value_pitch, KEY_COUNT - first_key);
        keys.fetch(args, first_key + TILE_KEYS);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const float earlier = running[row].largest;
            const auto largest = load_whole<LANES, 4>(lane_notes(row));
#pragma unroll
            for (int lane = 0; lane < LANES; lane++)
                running[row].largest = fmaxf(running[row].largest, largest[lane]);
            const float factor = running[row].recentre(earlier);
#pragma unroll
            for (int i = 0; i < 8 * OWN_VECTORS; i++)
                sums[row][i / 8][i % 8] *= factor;
#pragma unroll
            for (int i = 0; i < OWN_KEYS; i++) {
                const float weight = running[row].weigh(scores[row][i]);
                running[row].total += weight;
                shared_floats(CONFIG.weights_at)[own_row(row) * CONFIG.weight_pitch + i * LANES +
                                                 own_lane()] = weight;
            }
        }
        __syncthreads();
        multiply_values(sums);
        __syncthreads();
    }

#pragma unroll
    for (int row = 0; row < ROWS; row++)
        lane_notes(row)[own_lane()] = running[row].total;
    __syncthreads();
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        float total = 0;
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            total += lane_notes(row)[lane];
        const Normalizer normalized(total);
#pragma unroll
        for (int i = 0; i < OWN_VECTORS; i++) {
#pragma unroll
            for (float &sum : sums[row][i])
                sum = normalized(sum);
            const int channel = (i * LANES + own_lane()) * 8;
            if (first_query + own_row(row) < QUERY_COUNT && channel < HEAD.value_channels)
                finish(args, row_among_all(row), channel, sums[row][i]);
        }
    }
}
