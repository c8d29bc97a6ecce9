// What the 32 threads of a warp do together, on every card with tensor cores that Convolt uses.
#pragma once

DEVICE unsigned shared_address(const void *pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

DEVICE float shuffle_xor(float value, int lane_mask) {
    return __shfl_xor_sync(0xffffffffu, value, lane_mask);
}

DEVICE float shuffle_from(float value, int lane) {
    return __shfl_sync(0xffffffffu, value, lane);
}

// A bit for each lane.
DEVICE unsigned lanes_where(bool condition) {
    return __ballot_sync(0xffffffffu, condition);
}

DEVICE void prefetch_to_l2(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Four floats, past the multiprocessor's own cache, which other blocks cannot see.
DEVICE void store_in_l2(float *global, const float *values) {
    asm volatile("st.global.cg.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(global), "f"(values[0]),
                 "f"(values[1]), "f"(values[2]), "f"(values[3])
                 : "memory");
}

DEVICE void load_from_l2(float *values, const float *global) {
    asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(values[0]), "=f"(values[1]), "=f"(values[2]), "=f"(values[3])
                 : "l"(global)
                 : "memory");
}

// Counts the warp in. The last of `warps` sees all that the others stored before, and sets the
// counter back to zero.
DEVICE bool is_last_warp(int *counter, int warps) {
    unsigned before = 0;
    __syncwarp();
    if (threadIdx.x % 32 == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counter), "r"(warps - 1)
                     : "memory");
    __syncwarp();
    return __shfl_sync(0xffffffffu, before, 0) == warps - 1;
}

// word &= mask, at this point of the program and no earlier.
DEVICE void mask_word(unsigned &word, unsigned mask) {
    asm volatile("and.b32 %0, %0, %1;" : "+r"(word) : "r"(mask));
}

// The same, with the bits of `padding` where the mask has none.
DEVICE void mask_word(unsigned &word, unsigned mask, unsigned padding) {
    asm volatile("lop3.b32 %0, %0, %1, %2, 0xe2;" : "+r"(word) : "r"(mask), "r"(padding));
}

// The assembler moves loads up until it runs out of registers, and then spills. It moves nothing
// past a signal to the profiler, which has no other effect.
DEVICE void hold_loads_back() {
    asm volatile("pmevent 1;" ::: "memory");
}

// Loads four matrices of 8 rows of 16 bytes. Lane l names row l % 8 of matrix l / 8, and receives
// word l % 4 of row l / 4 of each. A constant `offset` costs no instruction.
DEVICE void load_matrices(unsigned (&words)[4], const void *shared_row, int offset = 0) {
    unsigned address = shared_address(shared_row);
    asm("" : "+r"(address)); // or the compiler would add the offset to some other term first
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address + offset)
                 : "memory");
}

// The same, with each matrix transposed: lane l receives element l / 4 of rows l % 4 * 2 and next.
DEVICE void load_transposed_matrices(unsigned (&words)[4], const void *shared_row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(shared_row))
                 : "memory");
}

// sums[0..3] += a (16 rows) times b (8 columns), over 32 bytes of depth. mma_u8 takes unsigned
// bytes for `a` and signed ones for `b`, and its sums wrap around.
#if HAS_WIDE_MMA
#define DEFINE_MMA(name, Sum, kind, shape_and_types)                                               \
    DEVICE void name(Sum *sums, const unsigned(&a)[4], unsigned b0, unsigned b1) {                 \
        asm volatile("mma.sync.aligned." shape_and_types                                           \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
                     : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                  \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));              \
    }
DEFINE_MMA(mma_f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
DEFINE_MMA(mma_tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
DEFINE_MMA(mma_u8, int, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
#if HAS_FP8_MMA
DEFINE_MMA(mma_e4m3, float, "+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32")
#endif
#else
DEVICE void mma_f16(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#pragma unroll
    for (int i = 0; i < 2; i++)
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                     " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b1 : b0));
}

DEVICE void mma_u8(int *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm volatile(
            "mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(i / 2 ? b1 : b0));
}
#endif

#if HAS_PAIRED_MATH
// Of each half in the two words; NaN if either is.
DEVICE unsigned max_of_half_pairs(unsigned a, unsigned b) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
#endif

// Good to 11 bits, so for fp16 mode only.
DEVICE float rough_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}
