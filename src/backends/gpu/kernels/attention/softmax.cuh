// What comes between and after attention's two products, in the tensor cores' layout.
//
// A thread has two rows, 8 apart. Of every 8 scores or results in a row, it has 2.
//
// Printed ahead of it: what running.cuh and biases.cuh list; CONFIG and STORES_PLAIN_HALVES.
#pragma once
#include "attention/biases.cuh"
#include "attention/running.cuh"

constexpr int TILE_KEYS = CONFIG.tile_keys, RESULT_GROUPS = (HEAD.value_channels + 31) / 32,
              VALUE_STEPS = (HEAD.value_channels + 15) / 16;

// By group of 8 keys, then row and key.
template <int Groups>
using Scores = float[Groups][4];
typedef float Sums[4 * RESULT_GROUPS][4];    // likewise, by channel
typedef unsigned Weights[TILE_KEYS / 16][4]; // the left operands of the second product

// Calls visit(score, row, key), where `key` counts from the thread's first.
template <int Groups, class Visit>
DEVICE void for_each_score(Scores<Groups> &scores, Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * Groups; i++)
        visit(scores[i / 4][i % 4], i % 4 / 2, i / 4 * 8 + i % 2);
}

// Takes in `largest` from the quad, and returns the factor for what was summed before.
DEVICE float recentre_in_quad(Running &running, float earlier) {
    running.largest = fmaxf(running.largest, shuffle_xor(running.largest, 1));
    running.largest = fmaxf(running.largest, shuffle_xor(running.largest, 2));
    return running.recentre(earlier);
}

template <int Groups>
DEVICE void add_biases(Scores<Groups> &scores, const Biases<8 * Groups> &biases) {
    if (!SCALES_LATE)
#pragma unroll
        for (int i = 0; i < 4 * Groups; i++)
            scores[i / 4][i % 4] = scores[i / 4][i % 4] * (float)SCALE + biases[i];
}

template <int Groups>
DEVICE void hide_keys_from(Scores<Groups> &scores, int first_hidden) {
    for_each_score(scores, [&](float &score, int, int key) {
        score = quad_lane() * 2 < first_hidden - key ? score : negative_infinity();
    });
}

// Moves the centres to the largest scores so far. `factors` are for what was summed before.
template <int Groups>
DEVICE void recentre(Running (&running)[2], Scores<Groups> &scores, float (&factors)[2]) {
    const float earlier[2] = {running[0].largest, running[1].largest};
    for_each_score(scores, [&](float score, int row, int) {
        running[row].largest = fmaxf(running[row].largest, score);
    });
#pragma unroll
    for (int row = 0; row < 2; row++)
        factors[row] = recentre_in_quad(running[row], earlier[row]);
}

DEVICE void rescale(Sums &sums, const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < (HEAD.value_channels + 7) / 8 * 4; i++)
        sums[i / 4][i % 4] *= factors[i % 4 / 2];
}

template <int Groups>
DEVICE void weigh(Running (&running)[2], Scores<Groups> &scores) {
    for_each_score(scores, [&](float &score, int row, int) {
        score = running[row].weigh(score);
        running[row].total += score;
    });
}

template <int Groups>
DEVICE void round_weights(Weights &weights, const Scores<Groups> &weighed) {
#pragma unroll
    for (int i = 0; i < 2 * Groups; i++)
        weights[i / 4][i % 4] =
            pack_halves(weighed[i / 2][i % 2 * 2], weighed[i / 2][i % 2 * 2 + 1]);
}

DEVICE unsigned shuffle_xor(unsigned word, int lane_mask) {
    return __float_as_uint(shuffle_xor(__uint_as_float(word), lane_mask));
}

// A quad's threads each have one pair of four vectors, and leave with all of one.
template <class Word, int Count>
DEVICE void exchange_pairs(Word (&words)[Count]) {
    constexpr int PAIR = Count / 4;
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool is_high = quad_lane() & bit;
#pragma unroll
        for (int low = 0; low < Count; low++) {
            if (low / PAIR & bit)
                continue;
            int high = low + PAIR * bit;
            Word received = shuffle_xor(is_high ? words[low] : words[high], bit);
            words[low] = is_high ? received : words[low];
            words[high] = is_high ? words[high] : received;
        }
    }
}

DEVICE void store_results(const Arguments &args, const OwnRows &rows, const Running (&running)[2],
                          const Sums &sums) {
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float total = running[row].total + shuffle_xor(running[row].total, 1);
        total += shuffle_xor(total, 2);
        const Normalizer normalized(total);
#pragma unroll
        for (int group = 0; group < RESULT_GROUPS; group++) {
            float results[8];
#pragma unroll
            for (int i = 0; i < 8; i++)
                results[i] = normalized(sums[4 * group + i / 2][2 * row + i % 2]);
            const int channel = group * 32 + quad_lane() * 8;
            const bool exists = rows.query(row) < QUERY_COUNT && channel < HEAD.value_channels;
#if STORES_PLAIN_HALVES
            // Rounding first leaves half as much to exchange.
            auto halves = Vector<half, 8>::from(results);
            exchange_pairs(halves.parts);
            if (exists)
                store_run<8>(halves, 0,
                             Output::data(args) + Output::row_offset(args, rows.at(args, row)) +
                                 channel);
#else
            exchange_pairs(results);
            if (exists)
                finish(args, rows.at(args, row), channel, results);
#endif
        }
    }
}
