// The two rings in shared memory that deep_gemm.cuh's operands pass through.
#pragma once
#include "intrinsics/clusters.cuh"
#include "tensor/deep/tiles.cuh"

constexpr bool REWRITES_INPUTS = CONFIG.fills_padding || APPLIES_NORM; // see rewriters.cuh
constexpr int REWRITING_WARPS = 2;

template <int Slots>
struct RingBarriers {
    Barrier filled[Slots], emptied[Slots];
};

struct Barriers {
    RingBarriers<CONFIG.weights.slots> weights;
    RingBarriers<CONFIG.inputs.slots> inputs;
    Barrier copied[CONFIG.inputs.slots]; // an input that is still to be rewritten
    Barrier turns[2], constants[1];
};

DEVICE Barriers &barriers() {
    return *(Barriers *)(shared_memory() + CONFIG.barriers_at);
}

// A place in one of the rings.
template <bool OfWeights>
struct Slot {
    static constexpr int SLOTS = OfWeights ? CONFIG.weights.slots : CONFIG.inputs.slots;
    static constexpr int BYTES = OfWeights ? CONFIG.weights.slot_bytes : CONFIG.inputs.slot_bytes;
    static constexpr int AT = OfWeights ? CONFIG.weights.slots_at : CONFIG.inputs.slots_at;
    // Then it is filled once, and nobody waits for it to be emptied.
    static constexpr bool IS_KEPT =
        (OfWeights && CONFIG.keeps_weights) ||
        (CONFIG.has_one_tile && SLOTS >= (OfWeights ? SHAPE.k_tiles : STEPS));
    unsigned index = 0, lap = 0;

    static DEVICE RingBarriers<SLOTS> &ring() {
        if constexpr (OfWeights)
            return barriers().weights;
        else
            return barriers().inputs;
    }

    DEVICE void advance(int count = 1) {
        index += count % SLOTS;
        lap ^= IS_KEPT ? 0 : (count / SLOTS + (index >= SLOTS)) % 2;
        index -= index >= SLOTS ? SLOTS : 0;
    }

    DEVICE char *data() const {
        return shared_memory() + AT + index * BYTES;
    }

    DEVICE Barrier *filled() const {
        return ring().filled + index;
    }

    DEVICE void wait_until_filled() const {
        wait_for_phase(filled(), lap);
    }

    DEVICE void wait_until_emptied() const {
        if (!IS_KEPT)
            wait_for_phase(ring().emptied + index, lap ^ 1);
    }

    // Every block of the cluster writes weights here, so each is told.
    DEVICE void release() const {
        if constexpr (OfWeights && CLUSTER > 1 && !IS_KEPT) {
            if (threadIdx.x % 32 < CLUSTER)
                arrive_in_block(threadIdx.x % 32, ring().emptied + index);
        } else if (!IS_KEPT && threadIdx.x % 32 == 0) {
            arrive(ring().emptied + index);
        }
    }
};

typedef Slot<true> WeightSlot;
typedef Slot<false> InputSlot;

DEVICE void open_barriers(int warp) {
    auto open = [](auto &all, int arrivals, bool is_needed = true) {
#pragma unroll
        for (Barrier &barrier : all)
            if (is_needed)
                init_barrier(&barrier, arrivals);
    };
    if (warp == 0 && is_elected()) {
        open(barriers().weights.filled, 1);
        open(barriers().weights.emptied, 4 * SHARERS * CLUSTER, !WeightSlot::IS_KEPT);
        open(barriers().inputs.filled, REWRITES_INPUTS ? REWRITING_WARPS : 1);
        open(barriers().inputs.emptied, 4 * SHARERS, !InputSlot::IS_KEPT);
        open(barriers().copied, 1, REWRITES_INPUTS);
        open(barriers().turns, 4, CONFIG.takes_turns);
        open(barriers().constants, THREADS);
        publish_barriers();
    }
    if constexpr (CLUSTER > 1)
        sync_cluster();
    else
        __syncthreads();
}
