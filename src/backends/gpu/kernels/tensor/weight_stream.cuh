// Brings a sequence of weight tiles through a ring of slots in shared memory, ahead of their use.
// Each step is acquired and then released by the whole block.
//
// `copy_step(step, copy)` calls copy(offset in slot, source, bytes) for the pieces of one step.
// With as many stages as steps the weights stay for good, and steps may be used again and again.
#pragma once

template <int Stages, int SlotBytes, class CopyStep>
struct Ring {
    char *slots;
    unsigned steps;
    CopyStep copy_step;
    unsigned skipped = 0; // added to the steps that are acquired and released

    DEVICE char *slot(unsigned step) const {
        return slots + step % Stages * SlotBytes;
    }
};

#if HAS_BULK_COPY
#include "tensor/ring_by_copy_engine.cuh"
#else
#include "tensor/ring_by_threads.cuh"
#endif

// With the copy engine, the block must synchronise before it uses the stream. It may then have a
// last warpgroup that takes no steps, but calls produce().
template <int Stages, int SlotBytes, bool HasProducer = false, class CopyStep>
DEVICE auto stream_weights(char *slots, void *barriers, unsigned steps, CopyStep copy_step) {
    WeightStream<Stages, SlotBytes, HasProducer, CopyStep> stream = {{slots, steps, copy_step}};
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
