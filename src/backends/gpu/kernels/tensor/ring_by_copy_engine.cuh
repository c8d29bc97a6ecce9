// weight_stream.cuh with bulk copies. Each slot has a barrier for being filled, and one for being
// emptied, so warps do not wait for each other.
#pragma once
#include "intrinsics/bulk_copy.cuh"

template <int Stages, int SlotBytes, bool HasProducer, class CopyStep>
struct WeightStream : Ring<Stages, SlotBytes, CopyStep> {
    typedef Ring<Stages, SlotBytes, CopyStep> Base;
    using Base::copy_step, Base::skipped, Base::slot, Base::steps;
    Barrier *filled, *emptied;

    DEVICE void fill(unsigned step) const {
        Barrier *barrier = filled + step % Stages;
        int total = 0;
        copy_step(step, [&](int, const char *, int bytes) { total += bytes; });
        arrive_expecting(barrier, total);
        copy_step(step, [&](int offset, const char *source, int bytes) {
            copy_bulk(slot(step) + offset, source, bytes, barrier);
        });
    }

    DEVICE void start(void *barriers) {
        filled = (Barrier *)barriers;
        emptied = filled + Stages;
        const bool is_first_warp = same_in_warp(threadIdx.x / 32) == 0;
        if (is_first_warp && is_elected()) {
#pragma unroll
            for (int i = 0; i < Stages; i++) {
                init_barrier(filled + i, 1);
                if (steps > Stages)
                    init_barrier(emptied + i, THREADS / 32 - 4 * HasProducer);
            }
            publish_barriers();
        }
        __syncwarp();
        if (is_first_warp && is_elected()) {
#pragma unroll
            for (int i = 0; i < Stages; i++)
                if (i < steps)
                    fill(i);
        }
        __syncwarp();
    }

    DEVICE const char *acquire(unsigned step) const {
        step += skipped;
        wait_for_phase(filled + step % Stages, step / Stages % 2);
        return slot(step);
    }

    DEVICE void produce() const {
        if (same_in_warp(threadIdx.x % 128 / 32) != 0 || !is_elected())
            return;
#pragma unroll 1
        for (unsigned step = Stages; step < steps; step++) {
            wait_for_phase(emptied + step % Stages, (step / Stages - 1) % 2);
            fill(step);
        }
    }

    // With no producer, refills the slot of the step before, which the other warps have most likely
    // left by now.
    DEVICE void release(unsigned step) const {
        step += skipped;
        if (steps <= Stages)
            return;
        if (threadIdx.x % 32 == 0)
            arrive(emptied + step % Stages);
        if (!HasProducer && threadIdx.x == 0 && step > 0 && step - 1 + Stages < steps) {
            wait_for_phase(emptied + (step - 1) % Stages, (step - 1) / Stages % 2);
            fill(step - 1 + Stages);
        }
        __syncwarp();
    }
};
