// The registers that the tensor cores multiply and add to. mma.cuh says who holds what.
#pragma once
#include "tensor/lanes.cuh"

constexpr int K_TILE_BYTES = 128, GROUP_COLUMNS = 32;
constexpr int VECTOR_LANES = 16 / sizeof(Stored);
// True fp32 takes three TF32 products, of the operands' high and low parts. Tensor cores truncate
// both operands and sums. So the small products go first, into sums that start from zero, and their
// total is soon added with ordinary rounding.
constexpr bool SPLITS_FLOATS = sizeof(Stored) == 4;
constexpr int WEIGHT_PARTS = SPLITS_FLOATS ? 2 : 1;

typedef Vector<Stored, VECTOR_LANES> SlabPart;

// A thread's part of the left operand, by slab and then by row.
struct KTile {
    SlabPart parts[2][2];
};

template <int Columns>
struct Accumulators {
    float values[Columns / 2];

    DEVICE void clear() {
#pragma unroll
        for (int i = 0; i < Columns / 2; i++)
            values[i] = 0;
    }
    DEVICE void read(int group, int row, float (&channels)[8]) const {
#pragma unroll
        for (int i = 0; i < 8; i++)
            channels[i] = values[group * 16 + i / 2 * 4 + row * 2 + i % 2];
    }
};

// A K-tile as the four instructions that it takes want it.
struct Fragments {
    unsigned words[4][4];
};

DEVICE unsigned word_of(unsigned pair) {
    return pair;
}

DEVICE unsigned word_of(float value) {
    return __float_as_uint(value);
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
