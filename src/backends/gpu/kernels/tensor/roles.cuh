// A block on Hopper may have a producer: a last warpgroup that only starts copies. The others, the
// consumers, get the registers that it does not need.
#pragma once
#include "intrinsics/wgmma_shared.cuh"

template <int Consumers, int BlocksPerSm>
struct Roles {
    static constexpr int IN_BLOCK = 512 / BlocksPerSm / (Consumers + 1) / 8 * 8 * (Consumers + 1);
    static constexpr int IN_CONSUMER = (IN_BLOCK - 24) / Consumers / 8 * 8;

    static DEVICE void become_producer() {
        give_up_registers<IN_BLOCK - Consumers * IN_CONSUMER>();
    }

    static DEVICE void become_consumer() {
        take_registers<IN_CONSUMER>();
    }
};
