// Attention for one head. A warp holds 16 queries, and the block brings keys and values through
// shared memory a tile at a time. Each row keeps the largest score so far, and rescales its sums
// when that grows, so one pass is enough.
//
// Where there are few queries, SHARES groups of four warps take turns at the tiles, and their sums
// are joined at the end.
//
// A thread has two rows, 8 apart. Of every 8 scores or results in a row, it has 2.
//
// Printed ahead of it: CONFIG and SCALE; the tensors Queries, Keys, Values, FirstBias and
// SecondBias, and finish(); the sizes QUERY_COUNT, QUERY_BLOCKS, KEY_COUNT, KEY_STEP and
// VALUE_STEP.
#pragma once
#include "tensor/lanes.cuh"

typedef Vector<half, 8> Halves;
constexpr int SHARES = CONFIG.shares, TILE_KEYS = CONFIG.tile_keys;
constexpr int DEPTH_SLABS = (CONFIG.depth + 31) / 32,
              VALUE_STEPS = (CONFIG.value_channels + 15) / 16;
constexpr int SHARE_THREADS = THREADS / SHARES, RESULT_GROUPS = (CONFIG.value_channels + 31) / 32;

// Lanes past the last channel become zero.
template <int Channels, class Stored>
DEVICE Halves to_halves(const Vector<Stored, 8> &loaded, int channel) {
    if constexpr (Channels % 8 == 0 && sizeof(Stored) == 2) {
        return channel < Channels ? loaded : Halves{};
    } else {
        float values[8];
#pragma unroll
        for (int lane = 0; lane < 8; lane++)
            values[lane] = channel + lane < Channels ? loaded[lane] : 0;
        return Halves::from(values);
    }
}

// Past the last key or channel this reads the last again, so that no load needs a test.
template <class Tensor, int Channels>
DEVICE auto load_vector(const Arguments &args, Index offset, int channel) {
    return Tensor::load_at(args, offset, fn_min(channel, (Channels - 1) / 8 * 8));
}

// A tile of keys or values on its way to shared memory, padded with zeros to Vectors in each row.
template <class Tensor, int Channels, int Vectors, int Pitch>
struct PendingTile {
    static constexpr int COUNT = (TILE_KEYS * Vectors + SHARE_THREADS - 1) / SHARE_THREADS;
    Index start, step; // of the matrix, and between its rows
    typename Tensor::Loaded loaded[COUNT];

    template <class Visit>
    static DEVICE void for_each_vector(Visit visit) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            unsigned at = i * SHARE_THREADS + threadIdx.x % SHARE_THREADS;
            if (at < TILE_KEYS * Vectors)
                visit(i, (int)(at / Vectors), (int)(at % Vectors * 8));
        }
    }

    DEVICE void fetch(const Arguments &args, Index first_key) {
        for_each_vector([&](int i, int key, int channel) {
            Index offset = start + fn_min(first_key + key, KEY_COUNT - 1) * step;
            loaded[i] = load_vector<Tensor, Channels>(args, offset, channel);
        });
    }

    DEVICE void put(char *shared, Index keys) const {
        for_each_vector([&](int i, int key, int channel) {
            store_run<8>(key < keys ? to_halves<Channels>(loaded[i], channel) : Halves{}, 0,
                         (half *)(shared + key * Pitch) + channel);
        });
    }
};

// By group of 8 keys, then row and key.
typedef float Scores[TILE_KEYS / 8][4];
typedef float Accumulators[4 * RESULT_GROUPS][4]; // likewise, by channel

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
            load_whole<8, 8>((const half *)(keys + (group * 8 + row_in_warp()) * CONFIG.key_pitch) +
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

DEVICE void multiply_values(Accumulators &sums, const Scores &weights, const char *values) {
    values += threadIdx.x % 16 * CONFIG.value_pitch + threadIdx.x % 32 / 16 * 16;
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
            load_transposed_matrices(words, values + step * 16 * CONFIG.value_pitch + i * 32);
            mma_f16(sums[2 * i], pairs, words[0], words[1]);
            mma_f16(sums[2 * i + 1], pairs, words[2], words[3]);
        }
    }
}

DEVICE void fetch_biases(const Arguments &args, Scores &biases, const Index (&rows)[2],
                         Index first_key) {
    if constexpr (CONFIG.biases > 0)
        for_each_score(biases, [&](float &bias, int row, int key) {
            Index column = fn_min(first_key + key, KEY_COUNT - 1);
            bias = FirstBias::load(args, rows[row], column)[0];
            if constexpr (CONFIG.biases > 1)
                bias += SecondBias::load(args, rows[row], column)[0];
        });
}

// With no bias, scores are compared before they are scaled, and each then takes one multiply-add.
constexpr bool SCALES_LATE = CONFIG.biases == 0;

// A row's softmax so far.
struct Running {
    float largest = negative_infinity(), centre = 0, total = 0;

    DEVICE float weigh(float score) const {
        const float factor = 1.44269504f * (float)SCALE;
        return SCALES_LATE ? quick_exp2(score * factor - centre * factor)
                           : rough_exp(score - centre);
    }

    // For sums that were taken about an earlier largest.
    DEVICE float factor_for(float earlier) const {
        return earlier == largest ? 1 : weigh(earlier);
    }

    // Takes in `largest` from the quad, and returns the factor for what was summed before.
    DEVICE float recentre(float earlier) {
        largest = fmaxf(largest, shuffle_xor(largest, 1));
        largest = fmaxf(largest, shuffle_xor(largest, 2));
        // A mask may have hidden every key so far.
        centre = largest == negative_infinity() ? 0 : largest;
        float factor = factor_for(earlier);
        total *= factor;
        return factor;
    }
};

// Leaves all the shares' sums in the first.
DEVICE void join_shares(Running (&running)[2], Accumulators &sums) {
    const int share = threadIdx.x / SHARE_THREADS;
    auto slot = [](int from, int word) -> float & {
        int row = (from - 1) * (4 + 8 * VALUE_STEPS) + word;
        return ((float *)shared_memory())[row * SHARE_THREADS + threadIdx.x % SHARE_THREADS];
    };
    __syncthreads();
    if (share > 0) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            slot(share, i) = i < 2 ? running[i].largest : running[i - 2].total;
#pragma unroll
        for (int i = 0; i < 8 * VALUE_STEPS; i++)
            slot(share, 4 + i) = sums[i / 4][i % 4];
    }
    __syncthreads();
    if (share > 0)
        return;
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float earlier = running[row].largest, factors[SHARES];
#pragma unroll
        for (int from = 1; from < SHARES; from++)
            running[row].largest = fmaxf(running[row].largest, slot(from, row));
        factors[0] = running[row].recentre(earlier);
#pragma unroll
        for (int from = 1; from < SHARES; from++) {
            factors[from] = running[row].factor_for(slot(from, row));
            running[row].total += factors[from] * slot(from, 2 + row);
        }
#pragma unroll
        for (int i = 0; i < 4 * VALUE_STEPS; i++) {
            int word = i / 2 * 4 + row * 2 + i % 2;
            float &sum = sums[word / 4][word % 4];
            sum *= factors[0];
#pragma unroll
            for (int from = 1; from < SHARES; from++)
                sum += factors[from] * slot(from, 4 + word);
        }
    }
}

// A quad's threads each have one pair of four vectors, and leave with all of one.
DEVICE void exchange_pairs(float (&values)[8]) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool is_high = quad_lane() & bit;
#pragma unroll
        for (int low = 0; low < 8; low++) {
            if (low / 2 & bit)
                continue;
            int high = low + 2 * bit;
            float received = shuffle_xor(is_high ? values[low] : values[high], bit);
            values[low] = is_high ? received : values[low];
            values[high] = is_high ? values[high] : received;
        }
    }
}

ENTRY(CONFIG.blocks_per_sm)(const Arguments args) {
    start_dependents();
    const int share = SHARES > 1 ? threadIdx.x / SHARE_THREADS : 0;
    char *shared = shared_memory() + share * CONFIG.tile_bytes;
    Index matrix = (int)blockIdx.x;
    const Index warp_query = take_coordinate(matrix, QUERY_BLOCKS) * (SHARE_THREADS / 2) +
                             (int)threadIdx.x % SHARE_THREADS / 32 * 16;
    const Index query = warp_query + row_in_warp();
    const Index rows[2] = {matrix * QUERY_COUNT + fn_min(query, QUERY_COUNT - 1),
                           matrix * QUERY_COUNT + fn_min(query + 8, QUERY_COUNT - 1)};
    wait_for_inputs();

    PendingTile<Keys, CONFIG.depth, DEPTH_SLABS * 4, CONFIG.key_pitch> keys = {
        Keys::row_offset(args, matrix * KEY_COUNT), KEY_STEP};
    PendingTile<Values, CONFIG.value_channels, VALUE_STEPS * 2, CONFIG.value_pitch> values = {
        Values::row_offset(args, matrix * KEY_COUNT), VALUE_STEP};
    keys.fetch(args, share * TILE_KEYS);
    values.fetch(args, share * TILE_KEYS);
    Halves queries[DEPTH_SLABS][2];
#pragma unroll
    for (int i = 0; i < 2 * DEPTH_SLABS; i++) {
        int channel = i / 2 * 32 + quad_lane() * 8;
        queries[i / 2][i % 2] =
            to_halves<CONFIG.depth>(load_vector<Queries, CONFIG.depth>(
                                        args, Queries::row_offset(args, rows[i % 2]), channel),
                                    channel);
    }

    Running running[2];
    Accumulators sums = {};
#pragma unroll 1
    for (Index round = 0; round < KEY_COUNT; round += SHARES * TILE_KEYS) {
        const Index first_key = round + share * TILE_KEYS;
        Scores scores = {}, biases = {};
        const Index own_key = first_key + quad_lane() * 2;
        fetch_biases(args, biases, rows, own_key);
        if (round > 0)
            __syncthreads();
        keys.put(shared, TILE_KEYS);
        values.put(shared + CONFIG.values_at, KEY_COUNT - first_key);
        __syncthreads();
        if (round + SHARES * TILE_KEYS < KEY_COUNT) {
            keys.fetch(args, first_key + SHARES * TILE_KEYS);
            values.fetch(args, first_key + SHARES * TILE_KEYS);
        }
        if (warp_query >= QUERY_COUNT)
            continue;

        multiply_keys(scores, queries, shared);
        const float earlier[2] = {running[0].largest, running[1].largest};
        if (!SCALES_LATE)
            for_each_score(scores, [&](float &score, int row, int key) {
                score = score * (float)SCALE + biases[key / 8][2 * row + key % 2];
            });
        if (first_key + TILE_KEYS > KEY_COUNT)
            for_each_score(scores, [&](float &score, int, int key) {
                score = own_key + key < KEY_COUNT ? score : negative_infinity();
            });
        for_each_score(scores, [&](float score, int row, int) {
            running[row].largest = fmaxf(running[row].largest, score);
        });
        const float factors[2] = {running[0].recentre(earlier[0]), running[1].recentre(earlier[1])};
#pragma unroll
        for (int i = 0; i < 8 * VALUE_STEPS; i++)
            sums[i / 4][i % 4] *= factors[i % 4 / 2];
        for_each_score(scores, [&](float &score, int row, int) {
            score = running[row].weigh(score);
            running[row].total += score;
        });
        multiply_values(sums, scores, shared + CONFIG.values_at);
    }

    if constexpr (SHARES > 1)
        join_shares(running, sums);
    if (share > 0)
        return;
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float total = running[row].total + shuffle_xor(running[row].total, 1);
        total += shuffle_xor(total, 2);
        // The total is 0 if a mask hid every key.
        const bool is_zeroed = CONFIG.zeroes_nan_rows && !(total > 0);
        float scale = quick_reciprocal(total);
#pragma unroll
        for (int group = 0; group < RESULT_GROUPS; group++) {
            float results[8];
#pragma unroll
            for (int i = 0; i < 8; i++)
                results[i] = is_zeroed ? 0 : sums[4 * group + i / 2][2 * row + i % 2] * scale;
            exchange_pairs(results);
            int channel = group * 32 + quad_lane() * 8;
            if (query + 8 * row < QUERY_COUNT && channel < CONFIG.value_channels)
                finish(args, rows[row], channel, results);
        }
    }
}
