// Attention for one head. A warp holds 16 queries, and the block brings keys and values through
// shared memory a tile at a time. Each row keeps the largest score so far, and rescales its sums
// when that grows, so one pass is enough.
//
// A thread has two rows, 8 apart. Of every 8 scores or results in a row, it has 2.
#pragma once

typedef Vector<half, 8> Halves;
constexpr int DEPTH_SLABS = (DEPTH + 31) / 32, VALUE_STEPS = (VALUE_CHANNELS + 15) / 16;
constexpr int VALUES_AT = TILE_KEYS * KEY_PITCH;

DEVICE int quad_lane() {
    return threadIdx.x % 4;
}

DEVICE int row_in_warp() {
    return threadIdx.x % 32 / 4;
}

// Lanes past the last channel become zero.
template <int Channels, class Stored>
DEVICE Halves to_halves(const Vector<Stored, 8> &loaded, int channel) {
    if constexpr (Channels % 8 == 0 && sizeof(Stored) == 2) {
        return loaded;
    } else {
        float values[8];
#pragma unroll
        for (int lane = 0; lane < 8; lane++)
            values[lane] = channel + lane < Channels ? loaded[lane] : 0;
        return Halves::from(values);
    }
}

// A tile of keys or values on its way to shared memory, padded with zeros to Vectors in each row.
template <class Tensor, int Channels, int Vectors, int Pitch>
struct PendingTile {
    static constexpr int COUNT = (TILE_KEYS * Vectors + THREADS - 1) / THREADS;
    typename Tensor::Loaded loaded[COUNT];

    template <class Visit>
    static DEVICE void for_each_vector(Visit visit) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (unsigned at = i * THREADS + threadIdx.x; at < TILE_KEYS * Vectors)
                visit(i, (int)(at / Vectors), (int)(at % Vectors * 8));
    }

    DEVICE void fetch(const Arguments &args, Index matrix, Index first_key) {
        for_each_vector([&](int i, int key, int channel) {
            loaded[i] = {};
            if (first_key + key < KEY_COUNT && channel < Channels)
                loaded[i] = Tensor::load(args, matrix * KEY_COUNT + first_key + key, channel);
        });
    }

    DEVICE void put(char *shared) const {
        for_each_vector([&](int i, int key, int channel) {
            store_run<8>(to_halves<Channels>(loaded[i], channel), 0,
                         (half *)(shared + key * Pitch) + channel);
        });
    }
};

// By group of 8 keys, then row and key.
typedef float Scores[TILE_KEYS / 8][4];

// Calls visit(score, row, key), where `key` counts from the thread's first.
template <class Visit>
DEVICE void for_each_score(Scores &scores, Visit visit) {
#pragma unroll
    for (int i = 0; i < TILE_KEYS / 2; i++)
        visit(scores[i / 4][i % 4], i % 4 / 2, i / 4 * 8 + i % 2);
}

// Queries and keys give a thread the same 8 channels of each slab, so both are plain vectors.
DEVICE void multiply_keys(Scores &scores, const Halves (&queries)[DEPTH_SLABS][2],
                          const char *keys) {
#pragma unroll
    for (int i = 0; i < TILE_KEYS / 8 * DEPTH_SLABS; i++) {
        int group = i % (TILE_KEYS / 8), slab = i / (TILE_KEYS / 8);
        Halves key =
            load_whole<8, 8>((const half *)(keys + (group * 8 + row_in_warp()) * KEY_PITCH) +
                             slab * 32 + quad_lane() * 8);
        const Halves(&rows)[2] = queries[slab];
#pragma unroll
        for (int word = 0; word < 4; word += 2)
            mma_f16(scores[group],
                    {rows[0].parts[word], rows[1].parts[word], rows[0].parts[word + 1],
                     rows[1].parts[word + 1]},
                    key.parts[word], key.parts[word + 1]);
    }
}

DEVICE void multiply_values(float (&sums)[2 * VALUE_STEPS][4], const Scores &weights,
                            const char *values) {
    values += threadIdx.x % 16 * VALUE_PITCH + threadIdx.x % 32 / 16 * 16;
#pragma unroll
    for (int step = 0; step < TILE_KEYS / 16; step++) {
        unsigned pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            pairs[i] = pack_halves(weights[2 * step + i / 2][i % 2 * 2],
                                   weights[2 * step + i / 2][i % 2 * 2 + 1]);
#pragma unroll
        for (int i = 0; i < VALUE_STEPS; i++) {
            unsigned words[4];
            load_transposed_matrices(words, values + step * 16 * VALUE_PITCH + i * 32);
            mma_f16(sums[2 * i], pairs, words[0], words[1]);
            mma_f16(sums[2 * i + 1], pairs, words[2], words[3]);
        }
    }
}

DEVICE void fetch_biases(const Arguments &args, Scores &biases, const Index (&rows)[2],
                         Index first_key) {
#if BIASES > 0
    for_each_score(biases, [&](float &bias, int row, int key) {
        Index column = fn_min(first_key + key, KEY_COUNT - 1);
        bias = FirstBias::load(args, rows[row], column)[0];
#if BIASES > 1
        bias += SecondBias::load(args, rows[row], column)[0];
#endif
    });
#endif
}

// A row's softmax so far.
struct Running {
    float largest = negative_infinity(), centre = 0, total = 0;

    // Takes in `largest` from the quad, and returns the factor for what was summed before.
    DEVICE float recentre(float earlier) {
        largest = fmaxf(largest, shuffle_xor(largest, 1));
        largest = fmaxf(largest, shuffle_xor(largest, 2));
        // A mask may have hidden every key so far.
        centre = largest == negative_infinity() ? 0 : largest;
        float factor = rough_exp(earlier - centre);
        total *= factor;
        return factor;
    }
};

KERNEL(THREADS, BLOCKS_PER_SM)(const Arguments args) {
    start_dependents();
    char *shared = shared_memory();
    Index matrix = (int)blockIdx.x;
    const Index warp_query =
        take_coordinate(matrix, QUERY_BLOCKS) * (THREADS / 2) + (int)threadIdx.x / 32 * 16;
    const Index query = warp_query + row_in_warp();
    const Index rows[2] = {matrix * QUERY_COUNT + fn_min(query, QUERY_COUNT - 1),
                           matrix * QUERY_COUNT + fn_min(query + 8, QUERY_COUNT - 1)};
    wait_for_inputs();

    PendingTile<Keys, DEPTH, DEPTH_SLABS * 4, KEY_PITCH> keys;
    PendingTile<Values, VALUE_CHANNELS, VALUE_STEPS * 2, VALUE_PITCH> values;
    keys.fetch(args, matrix, 0);
    values.fetch(args, matrix, 0);
    Halves queries[DEPTH_SLABS][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * DEPTH_SLABS; i++)
        if (int channel = i / 2 * 32 + quad_lane() * 8; channel < DEPTH)
            queries[i / 2][i % 2] =
                to_halves<DEPTH>(Queries::load(args, rows[i % 2], channel), channel);

    Running running[2];
    float sums[2 * VALUE_STEPS][4] = {};
#pragma unroll 1
    for (Index first_key = 0; first_key < KEY_COUNT; first_key += TILE_KEYS) {
        Scores scores = {}, biases = {};
        const Index own_key = first_key + quad_lane() * 2;
        fetch_biases(args, biases, rows, own_key);
        if (first_key > 0)
            __syncthreads();
        keys.put(shared);
        values.put(shared + VALUES_AT);
        __syncthreads();
        if (first_key + TILE_KEYS < KEY_COUNT) {
            keys.fetch(args, matrix, first_key + TILE_KEYS);
            values.fetch(args, matrix, first_key + TILE_KEYS);
        }
        if (warp_query >= QUERY_COUNT)
            continue;

        multiply_keys(scores, queries, shared);
        const float earlier[2] = {running[0].largest, running[1].largest};
        for_each_score(scores, [&](float &score, int row, int key) {
            score = score * (float)SCALE + biases[key / 8][2 * row + key % 2];
            if (own_key + key >= KEY_COUNT)
                score = negative_infinity();
            running[row].largest = fmaxf(running[row].largest, score);
        });
        const float factors[2] = {running[0].recentre(earlier[0]), running[1].recentre(earlier[1])};
#pragma unroll
        for (int i = 0; i < 8 * VALUE_STEPS; i++)
            sums[i / 4][i % 4] *= factors[i % 4 / 2];
        for_each_score(scores, [&](float &score, int row, int) {
            score = rough_exp(score - running[row].centre);
            running[row].total += score;
        });
        multiply_values(sums, scores, shared + VALUES_AT);
    }

#pragma unroll
    for (int row = 0; row < 2; row++) {
        float total = running[row].total + shuffle_xor(running[row].total, 1);
        float scale = quick_reciprocal(total + shuffle_xor(total, 2));
#pragma unroll
        for (int group = 0; group < 2 * VALUE_STEPS; group++) {
            float results[2] = {sums[group][2 * row] * scale, sums[group][2 * row + 1] * scale};
            int channel = group * 8 + quad_lane() * 2;
            if (query + 8 * row < QUERY_COUNT && channel < VALUE_CHANNELS)
                finish(args, rows[row], channel, results);
        }
    }
}
