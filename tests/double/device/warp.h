// The software twin of kernels/intrinsics/warp.cuh.
#pragma once
static_assert(HAS_WARP_MMA, "this tier lacks these instructions");

DEVICE void __syncwarp() {
    machine->sync_warp();
}

DEVICE float shuffle_from(float value, int lane) {
    return __uint_as_float(machine->shuffle(__float_as_uint(value), lane));
}

DEVICE float shuffle_xor(float value, int lane_mask) {
    return shuffle_from(value, threadIdx.x % 32 ^ lane_mask);
}

DEVICE unsigned lanes_where(bool condition) {
    unsigned lanes = (unsigned)condition << threadIdx.x % 32;
    for (int step = 1; step < 32; step *= 2)
        lanes |= machine->shuffle(lanes, threadIdx.x % 32 ^ step);
    return lanes;
}

DEVICE void prefetch_to_l2(const void *) {}

DEVICE void store_in_l2(float *global, const float *values) {
    for (int i = 0; i < 4; i++)
        global[i] = values[i];
}

DEVICE void load_from_l2(float *values, const float *global) {
    store_in_l2(values, global);
}

DEVICE bool is_last_warp(int *counter, int warps) {
    __syncwarp();
    unsigned before = *counter;
    if (threadIdx.x % 32 == 0)
        *counter = before >= warps - 1u ? 0 : before + 1;
    return machine->shuffle(before, 0) == warps - 1u;
}

DEVICE void load_matrices(unsigned (&words)[4], const void *shared_row, int offset = 0) {
    machine->load_matrices(words, (const char *)shared_row + offset, false);
}

DEVICE void load_transposed_matrices(unsigned (&words)[4], const void *shared_row) {
    machine->load_matrices(words, shared_row, true);
}

DEVICE void mma_f16(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    machine->mma(Operand::F16, sums, a, b0, b1);
}

DEVICE void mma_u8(int *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    machine->mma(Operand::U8, sums, a, b0, b1);
}

#if HAS_FP8_MMA
DEVICE void mma_e4m3(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    machine->mma(Operand::E4M3, sums, a, b0, b1);
}
#endif

#if HAS_WIDE_MMA
DEVICE void mma_tf32(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    machine->mma(Operand::TF32, sums, a, b0, b1);
}
#endif

DEVICE void hold_loads_back() {}

DEVICE void mask_word(unsigned &word, unsigned mask) {
    word &= mask;
}

DEVICE void mask_word(unsigned &word, unsigned mask, unsigned padding) {
    word = (word & mask) | (padding & ~mask);
}

DEVICE unsigned max_of_half_pairs(unsigned a, unsigned b) {
    float a_low, a_high, b_low, b_high;
    unpack_halves(a, a_low, a_high);
    unpack_halves(b, b_low, b_high);
    return pack_halves(max_or_nan(a_low, b_low), max_or_nan(a_high, b_high));
}

DEVICE float rough_tanh(float x) {
    return half_to_float(float_to_half(tanhf(x)));
}
