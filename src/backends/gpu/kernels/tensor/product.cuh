// Matrix products on the tensor cores, with the left operand in registers.
//
// A warp owns 16 rows of each 64-row tile of its warpgroup. Each thread holds two of them, 8 apart,
// and four threads share a row. Depth comes in lines of 128 bytes, each of two slabs, and a thread
// holds 16 consecutive bytes of each slab. Columns come in groups of 32, and a thread gets 8
// consecutive channels of each group. The hardware's own orders differ; the packed weights are
// permuted to make up for it, so operands and results move as plain vectors with no shuffling.
#pragma once
#include "tensor/lanes.cuh"
#if HAS_WARPGROUP_MMA
#include "intrinsics/wgmma.cuh"
#endif

constexpr int LINE_BYTES = 128, GROUP_COLUMNS = 32;
constexpr int VECTOR_LANES = 16 / sizeof(Stored);
// True fp32 takes three TF32 products, of the operands' high and low parts.
constexpr bool SPLITS_FLOATS = sizeof(Stored) == 4;
constexpr int WEIGHT_PARTS = SPLITS_FLOATS ? 2 : 1;

typedef Vector<Stored, VECTOR_LANES> SlabPart;

// The left operand of one line, by slab and then by row.
struct Line {
    SlabPart parts[2][2];
};

template <int Columns>
struct Sums {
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

// A line as the four instructions that it takes want it.
struct Fragments {
    unsigned words[4][4];
};

DEVICE unsigned word_of(unsigned pair) {
    return pair;
}

DEVICE unsigned word_of(float value) {
    return __float_as_uint(value);
}

DEVICE Fragments fragments_of(const Line &line) {
    Fragments fragments;
#pragma unroll
    for (int i = 0; i < 16; i++)
        fragments.words[i / 4][i % 4] = word_of(line.parts[i / 8][i % 2].parts[i % 8 / 2]);
    return fragments;
}

#if HAS_WARPGROUP_MMA
template <int Columns>
DEVICE void start_step(float *sums, const unsigned (&a)[4], const char *weights, int offset) {
    constexpr int FIRST = Columns >= 128 ? 128 : Columns >= 64 ? 64 : 32;
    if constexpr (SPLITS_FLOATS)
        wgmma_tf32<FIRST>(sums, a, weights, offset);
    else
        wgmma_f16<FIRST>(sums, a, weights, offset);
    if constexpr (Columns > FIRST)
        start_step<Columns - FIRST>(sums + FIRST / 2, a, weights, offset + FIRST * LINE_BYTES);
}

template <int Tiles, int Columns>
DEVICE void pin(Sums<Columns> (&sums)[Tiles]) {
#pragma unroll
    for (int i = 0; i < Tiles * Columns / 2; i++)
        pin_register(sums[i / (Columns / 2)].values[i % (Columns / 2)]);
}

template <int Slabs, int Tiles, int Columns>
DEVICE void start_products(Sums<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                           const char *weights) {
#pragma unroll
    for (int i = 0; i < Tiles * Slabs * 8; i++)
        asm volatile("" : "+r"(a[i % Tiles].words[i / Tiles / 4][i / Tiles % 4]));
    begin_products();
#pragma unroll
    for (int step = 0; step < 2 * Slabs; step++)
#pragma unroll
        for (int tile = 0; tile < Tiles; tile++)
            start_step<Columns>(sums[tile].values, a[tile].words[step], weights, step * 32);
}

template <int Tiles, int Columns>
DEVICE void finish_products(Sums<Columns> (&sums)[Tiles]) {
    end_product_group();
    wait_for_products<0>();
    pin(sums);
}
#else
template <int Tiles, int Columns>
DEVICE void pin(Sums<Columns> (&)[Tiles]) {}

template <int Tiles, int Columns>
DEVICE void finish_products(Sums<Columns> (&)[Tiles]) {}
#endif

// The same products with warp-level instructions, which every tensor-core tier has.
template <int Slabs, int Tiles, int Columns>
DEVICE void multiply_in_warp(Sums<Columns> (&sums)[Tiles], const Fragments (&a)[Tiles],
                             const char *weights) {
    // `weights` may point at a line's second slab.
    int skipped = (unsigned long long)weights % LINE_BYTES;
    int column = threadIdx.x % 8, chunk = threadIdx.x % 32 / 8 + skipped / 16;
    weights -= skipped;
#pragma unroll
    for (int slab = 0; slab < Slabs; slab++) {
#pragma unroll
        for (int first = 0; first < Columns; first += 8) {
            unsigned b[4];
            load_matrices(b, weights + (first + column) * LINE_BYTES +
                                 ((slab * 4 + chunk) ^ column) * 16);
#pragma unroll
            for (int i = 0; i < 2 * Tiles; i++) {
                int tile = i % Tiles, step = i / Tiles;
#if HAS_WIDE_MMA
                if constexpr (SPLITS_FLOATS)
                    mma_tf32(sums[tile].values + first / 2, a[tile].words[slab * 2 + step],
                             b[step * 2], b[step * 2 + 1]);
                else
#endif
                    mma_f16(sums[tile].values + first / 2, a[tile].words[slab * 2 + step],
                            b[step * 2], b[step * 2 + 1]);
            }
        }
    }
}

#if !HAS_WARPGROUP_MMA
template <int Slabs, int Tiles, int Columns>
DEVICE void start_products(Sums<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                           const char *weights) {
    multiply_in_warp<Slabs>(sums, a, weights);
}
#endif

// Tensor cores truncate both operands and sums. So the small products go first, into sums that
// start from zero, and the line's total is then added with ordinary rounding.
template <int Slabs, int Tiles, int Columns>
DEVICE void multiply_split_line(Sums<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                                const char *weights) {
    Fragments finite[Tiles], low[Tiles];
    Sums<Columns> line_sums[Tiles];
#pragma unroll
    for (int tile = 0; tile < Tiles; tile++) {
        line_sums[tile].clear();
#pragma unroll
        for (int i = 0; i < 8 * Slabs; i++) {
            // An infinity belongs to the main product alone: in another it could make a NaN.
            float x = __uint_as_float(a[tile].words[i / 4][i % 4]);
            x = fabsf(x) > 3.4028235e38f ? 0 : x;
            finite[tile].words[i / 4][i % 4] = word_of(x);
            low[tile].words[i / 4][i % 4] = word_of(x - __uint_as_float(word_of(x) & 0xffffe000u));
        }
    }
    pin(line_sums);
    start_products<Slabs>(line_sums, low, weights);
    start_products<Slabs>(line_sums, finite, weights + Columns * LINE_BYTES);
    start_products<Slabs>(line_sums, a, weights);
    finish_products(line_sums);
#pragma unroll
    for (int i = 0; i < Tiles * Columns / 2; i++)
        sums[i / (Columns / 2)].values[i % (Columns / 2)] +=
            line_sums[i / (Columns / 2)].values[i % (Columns / 2)];
}

// sums += the first Slabs slabs of a line, times its weights in shared memory.
template <int Slabs, int Tiles, int Columns>
DEVICE void multiply_line(Sums<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                          const char *weights) {
    if constexpr (SPLITS_FLOATS) {
        multiply_split_line<Slabs>(sums, a, weights);
    } else {
        pin(sums);
        start_products<Slabs>(sums, a, weights);
        finish_products(sums);
    }
}
