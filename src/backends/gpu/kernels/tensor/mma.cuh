// Matrix products on the tensor cores, with the left operand in registers.
//
// A warp owns 16 rows of each M-tile of its warpgroup. Each thread holds two of them, 8 apart, and
// four threads share a row. A thread holds 16 consecutive bytes of each slab of a K-tile. Columns
// come in groups of 32, and a thread gets 8 consecutive channels of each group; or, for results
// that are bytes, 16 of each 64. The hardware's own orders differ; the packed weights are permuted
// to make up for it, so operands and results move as plain vectors with no shuffling.
//
// It needs the type Stored, and gives start_products, finish_products and multiply_k_tile.
#pragma once
#include "tensor/fragments.cuh"
#if HAS_WARPGROUP_MMA
#include "tensor/warpgroup_mma.cuh"
#else
#include "tensor/warp_mma.cuh"
#endif

// sums += the first Slabs slabs of a K-tile, times its weights in shared memory. Those are read
// from `first_slab` on.
template <int Slabs, int Tiles, int Columns>
DEVICE void multiply_k_tile(Accumulators<Columns> (&sums)[Tiles], Fragments (&a)[Tiles],
                            const char *weights, int first_slab = 0) {
    if constexpr (SPLITS_FLOATS) {
        multiply_split_floats<Slabs>(sums, a, weights, first_slab);
    } else if constexpr (IS_FLOAT8 && HAS_WARPGROUP_MMA) {
        Accumulators<Columns> fresh[Tiles] = {};
        pin(fresh);
        start_products<Slabs>(fresh, a, weights, first_slab);
        finish_products(fresh);
#pragma unroll
        for (int tile = 0; tile < Tiles; tile++)
            sums[tile].add(fresh[tile]);
    } else {
        pin(sums);
        start_products<Slabs>(sums, a, weights, first_slab);
        finish_products(sums);
    }
}
