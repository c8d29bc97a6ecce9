// mma.cuh on wgmma, whose products run in the background and read the weights themselves.
#pragma once
#include "intrinsics/wgmma.cuh"
#include "tensor/fragments.cuh"

template <int Columns, class Total>
DEVICE void start_step(Total *sums, const unsigned (&a)[4], const char *weights, int offset) {
    constexpr int FIRST = Columns >= 128 ? 128 : Columns >= 64 ? 64 : 32;
    if constexpr (SPLITS_FLOATS)
        wgmma_tf32<FIRST>(sums, a, weights, offset);
    else if constexpr (SUMS_INTEGERS)
        wgmma_u8<FIRST>(sums, a, weights, offset);
    else if constexpr (IS_FLOAT8)
        wgmma_e4m3<FIRST>(sums, a, weights, offset);
    else
        wgmma_f16<FIRST>(sums, a, weights, offset);
    if constexpr (Columns > FIRST)
        start_step<Columns - FIRST>(sums + FIRST / 2, a, weights, offset + FIRST * K_TILE_BYTES);
}

template <int Tiles, int Columns>
DEVICE void pin(Accumulators<Columns> (&sums)[Tiles]) {
#pragma unroll
    for (int i = 0; i < Tiles * Columns / 2; i++)
        pin_register(sums[i / (Columns / 2)].values[i % (Columns / 2)]);
}

template <int Slabs, int Tiles, int Columns>
DEVICE void start_products(Accumulators<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                           const char *weights, int first_slab = 0) {
#pragma unroll
    for (int i = 0; i < Tiles * Slabs * 8; i++)
        asm volatile("" : "+r"(a[i % Tiles].words[i / Tiles / 4][i / Tiles % 4]));
    begin_products();
#pragma unroll
    for (int step = 0; step < 2 * Slabs; step++)
#pragma unroll
        for (int tile = 0; tile < Tiles; tile++)
            start_step<Columns>(sums[tile].values, a[tile].words[step], weights + first_slab * 64,
                                step * 32);
}

template <int Tiles, int Columns>
DEVICE void finish_products(Accumulators<Columns> (&sums)[Tiles]) {
    end_product_group();
    wait_for_products<0>();
    pin(sums);
}

template <int Slabs, int Tiles, int Columns>
DEVICE void multiply_split_floats(Accumulators<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                                  const char *weights, int first_slab) {
    Fragments finite[Tiles], low[Tiles];
    Accumulators<Columns> fresh[Tiles];
#pragma unroll
    for (int tile = 0; tile < Tiles; tile++) {
        fresh[tile].clear();
#pragma unroll
        for (int i = 0; i < 8 * Slabs; i++)
            split_float(a[tile].words[i / 4][i % 4], finite[tile].words[i / 4][i % 4],
                        low[tile].words[i / 4][i % 4]);
    }
    pin(fresh);
    start_products<Slabs>(fresh, low, weights, first_slab);
    start_products<Slabs>(fresh, finite, weights + Columns * K_TILE_BYTES, first_slab);
    start_products<Slabs>(fresh, a, weights, first_slab);
    finish_products(fresh);
#pragma unroll
    for (int tile = 0; tile < Tiles; tile++)
        sums[tile].add(fresh[tile]);
}
