// Brings a sequence of weight tiles through Stages slots of shared memory, ahead of their use.
//
// `copy_step(step, copy)` calls copy(offset in slot, source, bytes) for the pieces of one step.
// With as many stages as steps the weights stay for good, and steps may be used again and again.
#pragma once
#if HAS_BULK_COPY
#include "intrinsics/bulk_copy.cuh"
#elif HAS_ASYNC_COPY
#include "intrinsics/async_copy.cuh"
#endif

template <int Stages, int SlotBytes, class CopyStep>
struct WeightStream {
    char *slots;
    unsigned steps;
    CopyStep copy_step;
    unsigned skipped = 0; // added to the steps that are acquired and released

    DEVICE char *slot(unsigned step) const {
        return slots + step % Stages * SlotBytes;
    }

#if HAS_BULK_COPY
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
        if (threadIdx.x < Stages) {
            init_barrier(filled + threadIdx.x, 1);
            init_barrier(emptied + threadIdx.x, THREADS / 32);
            publish_barriers();
        }
        __syncwarp();
        if (threadIdx.x < Stages && threadIdx.x < steps)
            fill(threadIdx.x);
    }

    DEVICE const char *acquire(unsigned step) const {
        step += skipped;
        wait_for_phase(filled + step % Stages, step / Stages % 2);
        return slot(step);
    }

    // Refills the slot of the step before, which the other warps have most likely left by now.
    DEVICE void release(unsigned step) const {
        step += skipped;
        if (steps <= Stages)
            return;
        if (threadIdx.x % 32 == 0)
            arrive(emptied + step % Stages);
        if (threadIdx.x == 0 && step > 0 && step - 1 + Stages < steps) {
            wait_for_phase(emptied + (step - 1) % Stages, (step - 1) / Stages % 2);
            fill(step - 1 + Stages);
        }
        __syncwarp();
    }
#else
    static constexpr int VECTORS = (SlotBytes / 16 + THREADS - 1) / THREADS; // for each thread

    // Calls copy(number, offset in slot, source) for the thread's 16-byte vectors of a step.
    template <class Copy>
    DEVICE void for_each_vector(unsigned step, Copy copy) const {
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
            const unsigned at = (i * THREADS + threadIdx.x % THREADS) * 16;
            copy_step(step, [&](unsigned offset, const char *source, unsigned bytes) {
                if (at >= offset && at < offset + bytes)
                    copy(i, at, source + (at - offset));
            });
        }
    }

#if HAS_ASYNC_COPY
    DEVICE void fill(unsigned step) const {
        if (step < steps)
            for_each_vector(step, [&](int, unsigned at, const char *source) {
                copy_async(slot(step) + at, source);
            });
        end_copy_group();
    }

    DEVICE void start(void *) {
        for (unsigned step = 0; step < (steps <= Stages ? steps : Stages - 1); step++)
            fill(step);
        if (steps <= Stages)
            wait_for_copies<0>();
    }

    DEVICE const char *acquire(unsigned step) const {
        step += skipped;
        if (steps > Stages) {
            wait_for_copies<(Stages > 2 ? Stages - 2 : 0)>();
            __syncthreads();
            fill(step + Stages - 1);
        }
        return slot(step);
    }

    DEVICE void release(unsigned) const {}
#else
    mutable uint4 passing[VECTORS]; // the next step's weights, while this one's are used

    DEVICE void fetch(unsigned step) const {
        for_each_vector(step, [&](int i, unsigned, const char *source) {
            passing[i] = *(const uint4 *)source;
        });
    }

    DEVICE void put(unsigned step) const {
        for_each_vector(step, [&](int i, unsigned at, const char *) {
            *(uint4 *)(slot(step) + at) = passing[i];
        });
    }

    DEVICE void start(void *) {
        for (unsigned step = 0; step < (steps <= Stages ? steps : 1); step++) {
            fetch(step);
            put(step);
        }
    }

    DEVICE const char *acquire(unsigned step) const {
        step += skipped;
        if (steps > Stages) {
            fetch(fn_min(step + 1, steps - 1));
            __syncthreads();
        }
        return slot(step);
    }

    DEVICE void release(unsigned step) const {
        if (steps > Stages)
            put(step + skipped + 1);
    }
#endif
#endif
};

// `barriers` has room for 2 * Stages. The block must synchronise before it uses the stream.
template <int Stages, int SlotBytes, class CopyStep>
DEVICE auto stream_weights(char *slots, void *barriers, unsigned steps, CopyStep copy_step) {
    WeightStream<Stages, SlotBytes, CopyStep> stream = {slots, steps, copy_step};
    stream.start(barriers);
    return stream;
}

// The grid starts bringing all the weights into the L2 cache. Blocks stream them in step with each
// other, so otherwise every slot would wait for device memory.
DEVICE void prefetch_weights(const unsigned char *weights, long long bytes) {
    const long long threads = (long long)gridDim.x * gridDim.z * THREADS, largest = 16 << 20;
    long long thread = ((long long)blockIdx.x * gridDim.z + blockIdx.z) * THREADS + threadIdx.x;
#pragma unroll 1
    for (long long at = thread * 64; at < fn_min(bytes, largest); at += threads * 64)
        prefetch_to_l2(weights + at);
}
