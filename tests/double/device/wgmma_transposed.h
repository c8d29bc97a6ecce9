// The software twin of kernels/intrinsics/wgmma_transposed.cuh. Its product ends at once.
#pragma once
#include "wgmma_shared.h"

template <int Columns>
DEVICE void wgmma_transposed(float *sums, const unsigned (&a)[4], const void *b, int offset) {
    const int lane = threadIdx.x % 32;
    for (int i = 0; i < Columns / 16; i++) {
        auto plain = (unsigned long)b + offset + lane % 16 * 128 + lane / 16 * 16 + i * 32;
        unsigned words[4];
        load_transposed_matrices(words, (const void *)(plain ^ (plain >> 7 & 7) << 4));
        mma_f16(sums + 8 * i, a, words[0], words[1]);
        mma_f16(sums + 8 * i + 4, a, words[2], words[3]);
    }
}

DEVICE void pin_register(unsigned &) {}

DEVICE bool any_in_warp(bool holds) {
    for (int bit = 1; bit < 32; bit *= 2)
        holds |= machine->shuffle(holds, threadIdx.x % 32 ^ bit);
    return holds;
}
