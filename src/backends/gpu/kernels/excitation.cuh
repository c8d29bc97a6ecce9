// Squeeze-and-excite: each channel's mean, and two small dense layers on the means.
//
// A block has one image and a slice of the channels, whose weights it fetches before its input is
// ready. The CLUSTER blocks of an image exchange their shares of the hidden layer. Each of the
// three stages may be in floats or quantised.
#pragma once
#if HAS_ASYNC_COPY
#include "intrinsics/async_copy.cuh"
#endif
#if CLUSTER > 1
#include "common/cluster.cuh"
#endif

constexpr int HIDDEN_PITCH = (HIDDEN + 3) / 4 * 4;

struct Memory {
    SqueezeSum squeeze[SLICE * HIDDEN_PITCH]; // by channel, then hidden unit
    ExciteSum excite[HIDDEN * SLICE];         // by hidden unit, then channel
    SqueezeSum means[SLICE];
    float parts[THREADS * 4]; // of any stage's type
    SqueezeSum shares[CLUSTER][HIDDEN_PITCH];
    ExciteSum hidden[HIDDEN_PITCH];
    unsigned long long barrier;
};

// Makes COUNT sums, four to a thread: terms(k, first, sums) adds term k, and deliver(first, sums)
// takes the totals. Threads that are left over share the depth.
template <class Sum, int COUNT, class Terms, class Deliver>
DEVICE void sum_in_fours(Memory &memory, Index depth, Terms terms, Deliver deliver) {
    Sum *parts = (Sum *)memory.parts;
    constexpr int FOURS = COUNT / 4,
                  SHARES = THREADS / FOURS < MOST_SHARES ? THREADS / FOURS : MOST_SHARES;
    int first = threadIdx.x % FOURS * 4, share = threadIdx.x / FOURS;
    Sum sums[4] = {};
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

template <class Sum, class Loaded, class Scale>
DEVICE void add_scaled(Sum (&sums)[4], const Loaded &vector, Scale scale) {
#pragma unroll
    for (int lane = 0; lane < 4; lane++)
        sums[lane] += vector[lane] * scale;
}

// Leaves a stage's results for the next. Floats are not rounded on the way, as bytes are.
template <class Steps, class Sum, class Next>
DEVICE void hand_on(const Arguments &args, const Steps &steps, const Sum (&sums)[4], Next *target) {
    Next values[4];
#pragma unroll
    for (int lane = 0; lane < 4; lane++) {
        if constexpr (is_real<Next>)
            values[lane] = steps.at(args, sums[lane], lane);
        else
            values[lane] = steps.results(args, sums)[lane];
    }
    store_lanes<4, 4>(target, 1, 4, values);
}

template <class Weight>
DEVICE void copy_four(Weight *shared, const Weight *global) {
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

    sum_in_fours<MeanSum, SLICE>(
        memory, TERMS,
        [&](Index term, int first, MeanSum(&sums)[4]) {
            if (first < channels)
                add_scaled(sums, Terms::load(args, image * TERMS + term, first_channel + first), 1);
        },
        [&](int first, MeanSum(&sums)[4]) {
    // A quantised mean divides in its epilogue.
#pragma unroll
            for (int lane = 0; is_real<MeanSum> && lane < 4; lane++)
                sums[lane] /= TERMS;
            hand_on(args, mean, sums, memory.means + first);
        });
    sum_in_fours<SqueezeSum, HIDDEN_PITCH>(
        memory, channels,
        [&](Index channel, int first, SqueezeSum(&sums)[4]) {
            add_scaled(sums, load_whole<4, 4>(memory.squeeze + channel * HIDDEN_PITCH + first),
                       memory.means[channel]);
        },
        [&](int first, SqueezeSum(&sums)[4]) {
#if CLUSTER > 1
            float words[4];
            memcpy(words, sums, sizeof words);
#pragma unroll
            for (int rank = 0; rank < CLUSTER; rank++)
                send_to_block(rank, (float *)memory.shares[blockIdx.z] + first, words,
                              &memory.barrier);
            wait_for_phase(&memory.barrier, 0);
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                sums[lane] = 0;
#pragma unroll
            for (int rank = 0; rank < CLUSTER; rank++)
                add_scaled(sums, load_whole<4, 4>(memory.shares[rank] + first), 1);
#endif
            hand_on(args, squeeze, sums, memory.hidden + first);
        });
    sum_in_fours<ExciteSum, SLICE>(
        memory, HIDDEN,
        [&](Index unit, int first, ExciteSum(&sums)[4]) {
            add_scaled(sums, load_whole<4, 4>(memory.excite + unit * SLICE + first),
                       memory.hidden[unit]);
        },
        [&](int first, ExciteSum(&sums)[4]) {
            if (first < channels)
                Output::store(args, image, first_channel + first, excite.results(args, sums));
        });
}
