// A softmax in one pass over the keys. Each row has a centre that its scores are weighed about, and
// rescales its sums when that moves.
//
// Printed ahead of every attention kernel: HEAD and SCALE; the tensors Queries, Keys and Values,
// and finish(); the sizes QUERY_COUNT and KEY_COUNT; QUERY_STEP, KEY_STEP and VALUE_STEP, between
// rows.
#pragma once

// Scores are then compared before they are scaled, and each takes one multiply-add.
constexpr bool SCALES_LATE = HEAD.multiplies_halves && HEAD.biases == 0;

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

    // Follows a change of `largest`, and returns the factor for what was summed before.
    DEVICE float recentre(float earlier) {
        // A mask may have hidden every key so far.
        centre = largest == negative_infinity() ? 0 : largest;
        float factor = factor_for(earlier);
        total *= factor;
        return factor;
    }
};

// Makes results of a row's sums. Its total is 0 if a mask hid every key.
struct Normalizer {
    bool is_zeroed;
    float scale;

    DEVICE Normalizer(float total)
        : is_zeroed(HEAD.zeroes_nan_rows && !(total > 0)), scale(quick_reciprocal(total)) {}
    DEVICE float operator()(float sum) const {
        return is_zeroed ? 0 : sum * scale;
    }
};
