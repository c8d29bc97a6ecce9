// The software twin of kernels/intrinsics/wgmma.cuh.
#pragma once
#include "warp.h"
static_assert(HAS_WARPGROUP_MMA, "this tier lacks these instructions");

DEVICE void begin_products() {
    machine->sync_warp();
}

DEVICE void end_product_group() {
    machine->end_product_group();
}

template <int PENDING>
DEVICE void wait_for_products() {
    machine->wait_for_products(PENDING);
}

DEVICE void pin_register(float &) {}
DEVICE void pin_register(int &) {}

template <int Columns>
DEVICE void wgmma_f16(float *sums, const unsigned (&a)[4], const void *b, int offset) {
    machine->wgmma(Operand::F16, Columns, sums, a, (const char *)b + offset);
}

template <int Columns>
DEVICE void wgmma_tf32(float *sums, const unsigned (&a)[4], const void *b, int offset) {
    machine->wgmma(Operand::TF32, Columns, sums, a, (const char *)b + offset);
}

template <int Columns>
DEVICE void wgmma_u8(int *sums, const unsigned (&a)[4], const void *b, int offset) {
    machine->wgmma(Operand::U8, Columns, sums, a, (const char *)b + offset);
}

template <int Columns>
DEVICE void wgmma_e4m3(float *sums, const unsigned (&a)[4], const void *b, int offset) {
    machine->wgmma(Operand::E4M3, Columns, sums, a, (const char *)b + offset);
}
