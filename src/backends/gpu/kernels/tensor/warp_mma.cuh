// mma.cuh on mma.sync. Each warp loads the weights into registers, so it takes several M-tiles to
// keep the tensor cores busy.
#pragma once
#include "tensor/fragments.cuh"

// How many columns' weights the assembler may load ahead: a slab's, or fewer where the accumulators
// take half of the registers. Turing's ring takes some more.
DEVICE constexpr int columns_in_reach(int tiles, int columns) {
    return tiles * columns < 256 ? 2 * columns : HAS_ASYNC_COPY ? columns : 64;
}

// The 16 columns from `first`, over the 32 bytes of one step: two words for each 8 columns.
DEVICE void load_weights(unsigned (&words)[4], const char *weights, int first, int step) {
    const unsigned lane = threadIdx.x % 32, column = lane % 8 + lane / 16 * 8;
    const unsigned swizzled = (step * 2 + lane / 8 % 2) ^ lane % 8;
    load_matrices(words, weights + (column * K_TILE_BYTES + swizzled * 16), first * K_TILE_BYTES);
}

template <class Total>
DEVICE void multiply_step(Total *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    if constexpr (SUMS_INTEGERS) {
        mma_u8(sums, a, b0, b1);
    } else if constexpr (IS_FLOAT8) {
        Total fresh[4] = {};
        mma_e4m3(fresh, a, b0, b1);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] += fresh[i];
    } else {
        mma_f16(sums, a, b0, b1);
    }
}

// These products are over by the time that they have started.
template <int Tiles, int Columns>
DEVICE void pin(Accumulators<Columns> (&)[Tiles]) {}

template <int Tiles, int Columns>
DEVICE void finish_products(Accumulators<Columns> (&)[Tiles]) {}

DEVICE void end_product_group() {}

template <int Pending>
DEVICE void wait_for_products() {}

// Every accumulator has its turn before any has a second, so no product waits for the one before.
template <int Slabs, int Tiles, int Columns>
DEVICE void start_products(Accumulators<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                           const char *weights, int first_slab = 0) {
    constexpr bool IS_CROWDED = Tiles > 1 || Columns >= 128;
#pragma unroll
    for (int step = 0; step < 2 * Slabs; step++) {
#pragma unroll
        for (int first = 0; first < Columns; first += 16) {
            if (IS_CROWDED && (step * Columns + first) % columns_in_reach(Tiles, Columns) == 0)
                hold_loads_back();
            unsigned b[4];
            load_weights(b, weights, first, first_slab * 2 + step);
#pragma unroll
            for (int i = 0; i < 2 * Tiles; i++)
                multiply_step(sums[i / 2].values + first / 2 + i % 2 * 4, a[i / 2].words[step],
                              b[i % 2 * 2], b[i % 2 * 2 + 1]);
        }
    }
    if (IS_CROWDED)
        hold_loads_back();
}

#if HAS_WIDE_MMA
// A slab and 16 columns at a time, so that the parts and the fresh sums take few registers.
template <int Slabs, int Tiles, int Columns>
DEVICE void multiply_split_floats(Accumulators<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                                  const char *weights, int first_slab) {
#pragma unroll
    for (int slab = 0; slab < Slabs; slab++) {
        unsigned finite[Tiles][2][4], low[Tiles][2][4];
#pragma unroll
        for (int i = 0; i < Tiles * 8; i++)
            split_float(a[i / 8].words[slab * 2 + i / 4 % 2][i % 4],
                        finite[i / 8][i / 4 % 2][i % 4], low[i / 8][i / 4 % 2][i % 4]);
#pragma unroll
        for (int first = 0; first < Columns; first += 16) {
            if (Tiles * Columns > GROUP_COLUMNS || first == 0)
                hold_loads_back();
            unsigned b[2][2][4]; // high and low, by step
#pragma unroll
            for (int i = 0; i < 4; i++)
                load_weights(b[i / 2][i % 2], weights, i / 2 * Columns + first,
                             (first_slab + slab) * 2 + i % 2);
            float fresh[Tiles][8] = {};
            auto add_products = [&](int part, auto left) {
#pragma unroll
                for (int i = 0; i < 4 * Tiles; i++) {
                    int step = i / 2 / Tiles, tile = i / 2 % Tiles, half = i % 2;
                    mma_tf32(fresh[tile] + half * 4, left(tile, step), b[part][step][half * 2],
                             b[part][step][half * 2 + 1]);
                }
            };
            add_products(
                0, [&](int tile, int step) -> auto & { return low[tile][step]; });
            add_products(
                1, [&](int tile, int step) -> auto & { return finite[tile][step]; });
            add_products(
                0, [&](int tile, int step) -> auto & { return a[tile].words[slab * 2 + step]; });
#pragma unroll
            for (int i = 0; i < 8 * Tiles; i++)
                sums[i / 8].values[first / 2 + i % 8] += fresh[i / 8][i % 8];
        }
    }
}
#else
template <int Slabs, class... Operands>
DEVICE void multiply_split_floats(Operands &...);
#endif
