// weight_stream.cuh where the threads do the copying: with cp.async, or else through registers and
// one step ahead. The block meets at each step, or only once if the weights stay.
#pragma once
#if HAS_ASYNC_COPY
#include "intrinsics/async_copy.cuh"
#endif

template <int Stages, int SlotBytes, bool HasProducer, class CopyStep>
struct WeightStream : Ring<Stages, SlotBytes, CopyStep> {
    typedef Ring<Stages, SlotBytes, CopyStep> Base;
    using Base::copy_step, Base::skipped, Base::slot, Base::steps;
    static constexpr int VECTORS = (SlotBytes / 16 + THREADS - 1) / THREADS; // for each thread
    static_assert(!HasProducer);
    bool has_met = false;

    // Calls copy(number, target, source) for the thread's 16-byte vectors of a step.
    template <class Copy>
    DEVICE void for_each_vector(unsigned step, Copy copy) const {
        copy_step(step, [&](unsigned offset, const char *source, unsigned bytes) {
#pragma unroll
            for (int i = 0; i < VECTORS; i++) {
                const unsigned at = (i * THREADS + threadIdx.x % THREADS) * 16;
                if (at >= offset && at < offset + bytes)
                    copy(i, slot(step) + at, source + (at - offset));
            }
        });
    }

#if HAS_ASYNC_COPY
    static constexpr int AHEAD = Stages - 1;

    DEVICE void fetch(unsigned step) {
        if (step < steps)
            for_each_vector(
                step, [](int, char *target, const char *source) { copy_async(target, source); });
        end_copy_group();
    }

    DEVICE void put(unsigned) const {}

    template <int Pending>
    DEVICE void meet() const {
        wait_for_copies<Pending>();
        __syncthreads();
    }
#else
    static constexpr int AHEAD = 1;
    uint4 passing[VECTORS];

    DEVICE void fetch(unsigned step) {
        for_each_vector(fn_min(step, steps - 1), [&](int i, char *, const char *source) {
            passing[i] = *(const uint4 *)source;
        });
    }

    DEVICE void put(unsigned step) const {
        if (step < steps)
            for_each_vector(
                step, [&](int i, char *target, const char *) { *(uint4 *)target = passing[i]; });
    }

    template <int Pending>
    DEVICE void meet() const {
        __syncthreads();
    }
#endif

    DEVICE void start(void *) {
#pragma unroll
        for (unsigned step = 0; step < Stages; step++) {
            if (step < (steps <= Stages ? steps : AHEAD)) {
                fetch(step);
                put(step);
            }
        }
    }

    DEVICE const char *acquire(unsigned step) {
        step += skipped;
        if (steps > Stages) {
            meet<(AHEAD > 1 ? AHEAD - 1 : 0)>();
            fetch(step + AHEAD);
        } else if (step == 0 && !has_met) {
            meet<0>();
            has_met = true;
        }
        return slot(step);
    }

    DEVICE void release(unsigned step) const {
        if (steps > Stages)
            put(step + skipped + AHEAD);
    }
};
