// Squeeze-and-excite: each channel's mean, and two small dense layers on the means.
//
// A block has one image and a slice of the channels, whose weights it fetches before its input is
// ready. The CLUSTER blocks of an image exchange their shares of the hidden layer.
#pragma once
#if HAS_ASYNC_COPY
#include "intrinsics/async_copy.cuh"
#endif
#if CLUSTER > 1
#include "common/cluster.cuh"
#endif

constexpr int HIDDEN_PITCH = (HIDDEN + 3) / 4 * 4;

struct Memory {
    float squeeze[SLICE * HIDDEN_PITCH]; // by channel, then hidden unit
    float excite[HIDDEN * SLICE];        // by hidden unit, then channel
    float means[SLICE];
    float parts[THREADS * 4];
    float shares[CLUSTER][HIDDEN_PITCH];
    float hidden[HIDDEN_PITCH];
    unsigned long long barrier;
};

// Makes COUNT sums, four to a thread: terms(k, first, sums) adds term k, and deliver(first, sums)
// takes the totals. Threads that are left over share the depth.
template <int COUNT, class Terms, class Deliver>
DEVICE void sum_in_fours(float *parts, Index depth, Terms terms, Deliver deliver) {
    constexpr int FOURS = COUNT / 4,
                  SHARES = THREADS / FOURS < MOST_SHARES ? THREADS / FOURS : MOST_SHARES;
    int first = threadIdx.x % FOURS * 4, share = threadIdx.x / FOURS;
    float sums[4] = {};
    if (share < SHARES) {
#pragma unroll 8
        for (Index k = share; k < depth; k += SHARES)
            terms(k, first, sums);
        store_lanes<4, 4>(parts + threadIdx.x * 4, 1, 4, sums);
    }
    __syncthreads();
    if (share == 0) {
#pragma unroll
        for (int other = 1; other < SHARES; other++) {
            auto part = load_whole<4, 4>(parts + other * COUNT + first);
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                sums[lane] += part[lane];
        }
        deliver(first, sums);
    }
    __syncthreads();
}

template <class Loaded>
DEVICE void add_scaled(float (&sums)[4], const Loaded &vector, float scale) {
#pragma unroll
    for (int lane = 0; lane < 4; lane++)
        sums[lane] += vector[lane] * scale;
}

DEVICE void copy_four(float *shared, const float *global) {
#if HAS_ASYNC_COPY
    copy_async(shared, global);
#else
    store_run<4>(load_whole<4, 4>(global), 0, shared);
#endif
}

DEVICE void fetch_weights(const Arguments &args, Memory &memory, int first_channel, int channels) {
    for (int at = threadIdx.x * 4; at < channels * HIDDEN_PITCH; at += THREADS * 4)
        copy_four(memory.squeeze + at, SQUEEZE + first_channel * HIDDEN_PITCH + at);
    for (int at = threadIdx.x * 4; at < HIDDEN * SLICE; at += THREADS * 4)
        copy_four(memory.excite + at,
                  EXCITE + at / SLICE * (SLICE * CLUSTER) + first_channel + at % SLICE);
}

ENTRY(1)(const Arguments args) {
    start_dependents();
    Memory &memory = *(Memory *)shared_memory();
    const int first_channel = blockIdx.z * SLICE, own = threadIdx.x * 4;
    const int channels = fn_max(0, fn_min(SLICE, CHANNELS - first_channel));
    const Index image = (int)blockIdx.x;
#if CLUSTER > 1
    open_inbox(&memory.barrier, sizeof memory.shares);
#endif
    fetch_weights(args, memory, first_channel, channels);
    MeanEpilogue mean;
    SqueezeEpilogue squeeze;
    ExciteEpilogue excite;
    if (own < channels) {
        mean.fetch_constants(args, first_channel + own);
        excite.fetch_constants(args, first_channel + own);
    }
    if (own < HIDDEN)
        squeeze.fetch_constants(args, own);
#if CLUSTER > 1
    cluster_wait();
#endif
#if HAS_ASYNC_COPY
    end_copy_group();
    wait_for_copies<0>();
#endif
    wait_for_inputs();

    sum_in_fours<SLICE>(
        memory.parts, TERMS,
        [&](Index term, int first, float(&sums)[4]) {
            if (first < channels)
                add_scaled(sums, Terms::load(args, image * TERMS + term, first_channel + first), 1);
        },
        [&](int first, float(&sums)[4]) {
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                sums[lane] /= TERMS;
            mean.apply(args, sums);
            store_lanes<4, 4>(memory.means + first, 1, 4, sums);
        });
    sum_in_fours<HIDDEN_PITCH>(
        memory.parts, channels,
        [&](Index channel, int first, float(&sums)[4]) {
            add_scaled(sums, load_whole<4, 4>(memory.squeeze + channel * HIDDEN_PITCH + first),
                       memory.means[channel]);
        },
        [&](int first, float(&sums)[4]) {
#if CLUSTER > 1
#pragma unroll
            for (int rank = 0; rank < CLUSTER; rank++)
                send_to_block(rank, memory.shares[blockIdx.z] + first, sums, &memory.barrier);
            wait_for_phase(&memory.barrier, 0);
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                sums[lane] = 0;
#pragma unroll
            for (int rank = 0; rank < CLUSTER; rank++)
                add_scaled(sums, load_whole<4, 4>(memory.shares[rank] + first), 1);
#endif
            squeeze.apply(args, sums);
            store_lanes<4, 4>(memory.hidden + first, 1, 4, sums);
        });
    sum_in_fours<SLICE>(
        memory.parts, HIDDEN,
        [&](Index unit, int first, float(&sums)[4]) {
            add_scaled(sums, load_whole<4, 4>(memory.excite + unit * SLICE + first),
                       memory.hidden[unit]);
        },
        [&](int first, float(&sums)[4]) {
            excite.apply(args, sums);
            if (first < channels)
                Output::store(args, image, first_channel + first, sums);
        });
}
