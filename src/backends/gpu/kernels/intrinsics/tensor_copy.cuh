// Copies of parts of tensors by the copy engine. drivers/tensor_map.h says what a map describes.
//
// One thread starts a copy, and `barrier` counts all of the box's bytes, zeros included. The target
// is aligned to 1,024 bytes. Coordinates start with the fastest axis.
#pragma once
#include "intrinsics/bulk_copy.cuh"

struct alignas(64) TensorMap {
    unsigned char opaque[128];
};

// A kernel's second parameter is `const __grid_constant__ TensorMaps<Count> maps`.
template <int Count>
struct TensorMaps {
    TensorMap all[Count];
};

DEVICE void prefetch_map(const TensorMap *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// clang-format off
#define COPY_TENSOR(rank, mode, coordinates, ...)                                                  \
    asm volatile("cp.async.bulk.tensor." #rank "d.shared::cluster.global" mode                     \
                 ".mbarrier::complete_tx::bytes [%0], [%1, " coordinates ";"                       \
                 :: "r"(shared_address(shared)), "l"(map), "r"(shared_address(barrier)),           \
                    __VA_ARGS__ : "memory")

template <int Rank>
DEVICE void copy_box(void *shared, const TensorMap *map, const int (&at)[Rank], Barrier *barrier) {
    if constexpr (Rank == 2)
        COPY_TENSOR(2, "", "{%3, %4}], [%2]", "r"(at[0]), "r"(at[1]));
    else if constexpr (Rank == 3)
        COPY_TENSOR(3, "", "{%3, %4, %5}], [%2]", "r"(at[0]), "r"(at[1]), "r"(at[2]));
    else if constexpr (Rank == 4)
        COPY_TENSOR(4, "", "{%3, %4, %5, %6}], [%2]",
                    "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));
    else
        COPY_TENSOR(5, "", "{%3, %4, %5, %6, %7}], [%2]",
                    "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]));
}

// `at` is the corner of the first window, and `tap` how far the wanted pixel is from each corner.
template <int Rank>
DEVICE void copy_windows(void *shared, const TensorMap *map, const int (&at)[Rank],
                         const unsigned short (&tap)[Rank - 2], Barrier *barrier) {
    if constexpr (Rank == 4)
        COPY_TENSOR(4, ".im2col", "{%3, %4, %5, %6}], [%2], {%7, %8}",
                    "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(tap[0]), "h"(tap[1]));
    else
        COPY_TENSOR(5, ".im2col", "{%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}",
                    "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
                    "h"(tap[0]), "h"(tap[1]), "h"(tap[2]));
}
// clang-format on
