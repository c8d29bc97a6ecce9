// The software twin of kernels/intrinsics/wgmma_shared.cuh.
#pragma once
#include "wgmma.h"

template <int Registers>
DEVICE void give_up_registers() {}

template <int Registers>
DEVICE void take_registers() {}

DEVICE void publish_to_products() {}

template <int Columns, class Element = half, class Sum>
DEVICE void wgmma_shared(Sum *sums, const void *a, int a_offset, const void *b, int b_offset,
                         bool adds) {
    unsigned words[4];
    for (int i = 0; i < 4; i++) {
        int lane = threadIdx.x % 32, row = threadIdx.x % 128 / 32 * 16 + lane / 4 + i % 2 * 8;
        auto plain = (unsigned long)a + a_offset + row * 128 + i / 2 * 16 + lane % 4 * 4;
        words[i] = *(const unsigned *)(plain ^ (plain >> 7 & 7) << 4);
    }
    for (int i = 0; !adds && i < Columns / 2; i++)
        sums[i] = 0;
    if constexpr (sizeof(Element) == 2)
        wgmma_f16<Columns>(sums, words, b, b_offset);
    else if constexpr (Sum(0.5) == 0)
        wgmma_u8<Columns>(sums, words, b, b_offset);
    else
        wgmma_e4m3<Columns>(sums, words, b, b_offset);
}
