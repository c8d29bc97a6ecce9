// The registers that the tensor cores multiply and add to. mma.cuh says who holds what.
#pragma once
#include "tensor/lanes.cuh"

constexpr int K_TILE_BYTES = 128, GROUP_COLUMNS = 32;
constexpr int VECTOR_LANES = 16 / sizeof(Stored), SLAB_LANES = 4 * VECTOR_LANES;
// True fp32 takes three TF32 products, of the operands' high and low parts. Tensor cores truncate
// both operands and sums. So the small products go first, into sums that start from zero, and their
// total is soon added with ordinary rounding.
constexpr bool SPLITS_FLOATS = sizeof(Stored) == 4;
constexpr int WEIGHT_PARTS = SPLITS_FLOATS ? 2 : 1;

// Unsigned bytes meet weights of int8, and are summed exactly.
int sum_of(unsigned char);
template <class Real>
float sum_of(Real);
typedef decltype(sum_of(Stored())) Sum;
constexpr bool SUMS_INTEGERS = Sum(0.5) == 0;

// The tensor cores keep only about 14 bits of FP8's sums, so those too start from zero, and are
// soon added in fp32.
constexpr bool IS_FLOAT8 = sizeof(Stored) == 1 && !SUMS_INTEGERS;

typedef Vector<Stored, VECTOR_LANES> SlabPart;

DEVICE unsigned word_of(unsigned word) {
    return word;
}

DEVICE unsigned word_of(float value) {
    return __float_as_uint(value);
}

// A word of a vector that has only so many lanes. Those past them meet zero weights, and so matter
// only if they could be NaN.
DEVICE unsigned mask_of_word(int word, int lanes) {
    constexpr int WORD_LANES = VECTOR_LANES / 4;
    lanes -= word * WORD_LANES;
    return SUMS_INTEGERS || lanes >= WORD_LANES ? ~0u
           : lanes > 0                          ? ~(~0u << lanes * 32 / WORD_LANES)
                                                : 0;
}

template <bool MayHaveAny, int Lanes>
DEVICE void clear_spare_lanes(Vector<Stored, Lanes> &vector, int lanes) {
#pragma unroll
    for (int word = 0; MayHaveAny && word < (int)sizeof vector / 4; word++)
        vector.parts[word] = word_of(vector.parts[word]) & mask_of_word(word, lanes);
}

// A thread's part of the left operand, by slab and then by row.
struct KTile {
    SlabPart parts[2][2];
};

template <int Columns>
struct Accumulators {
    Sum values[Columns / 2];

    DEVICE void add(const Accumulators &other) {
#pragma unroll
        for (int i = 0; i < Columns / 2; i++)
            values[i] += other.values[i];
    }
    DEVICE void clear() {
#pragma unroll
        for (int i = 0; i < Columns / 2; i++)
            values[i] = 0;
    }
    template <int Lanes>
    DEVICE void read(int group, int row, Sum (&channels)[Lanes]) const {
#pragma unroll
        for (int i = 0; i < Lanes; i++)
            channels[i] = values[group * 2 * Lanes + i / 2 * 4 + row * 2 + i % 2];
    }
};

// A K-tile as the four instructions that it takes want it.
struct Fragments {
    unsigned words[4][4];
};

// Sums of either type travel between blocks as the bits of four floats.
DEVICE Vector<float, 4> as_floats(const Sum *sums) {
    Vector<float, 4> floats;
#pragma unroll
    for (int i = 0; i < 4; i++)
        floats.parts[i] = SUMS_INTEGERS ? __uint_as_float(sums[i]) : sums[i];
    return floats;
}

DEVICE Sum as_sum(float bits) {
    return SUMS_INTEGERS ? Sum(__float_as_uint(bits)) : Sum(bits);
}

DEVICE Fragments fragments_of(const KTile &tile) {
    Fragments fragments;
#pragma unroll
    for (int i = 0; i < 16; i++)
        fragments.words[i / 4][i % 4] = word_of(tile.parts[i / 8][i % 2].parts[i % 8 / 2]);
    return fragments;
}

// An infinity belongs to the main product alone: in another it could make a NaN.
DEVICE void split_float(unsigned whole, unsigned &finite, unsigned &low) {
    float x = __uint_as_float(whole);
    x = fabsf(x) > 3.4028235e38f ? 0 : x;
    finite = word_of(x);
    low = word_of(x - __uint_as_float(finite & 0xffffe000u));
}
