/* What a GPU can do beyond plain CUDA C. Kernels see each as a macro, such as HAS_CLUSTERS. */
#pragma once

// clang-format off
#define CV_GPU_CAPABILITIES(X)                                                                     \
    X(WARP_MMA)         /* warps of 32, shuffles, ldmatrix, and mma.sync on fp16 and int8 */       \
    X(WIDE_MMA)         /* mma.sync of twice the depth, and on TF32 */                             \
    X(PAIRED_MATH)      /* one instruction each for packing two halves, and for NaN-aware maxima */\
    X(FP8_MMA)          /* products of E4M3 */                                                     \
    X(ASYNC_COPY)       /* cp.async */                                                             \
    X(BULK_COPY)        /* the copy engine (TMA), and barriers that count bytes */                 \
    X(CLUSTERS)         /* blocks that write to each other's shared memory */                      \
    X(DEPENDENT_LAUNCH) /* a kernel starts before the one that it waits for has ended */           \
    X(WARPGROUP_MMA)    /* wgmma */
// clang-format on

enum {
#define CV_CAPABILITY_NUMBER(name) CV_CAPABILITY_##name,
    CV_GPU_CAPABILITIES(CV_CAPABILITY_NUMBER)
#undef CV_CAPABILITY_NUMBER
};

typedef enum {
#define CV_CAPABILITY_BIT(name) CV_##name = 1 << CV_CAPABILITY_##name,
    CV_GPU_CAPABILITIES(CV_CAPABILITY_BIT)
#undef CV_CAPABILITY_BIT
} cv_gpu_capability;
