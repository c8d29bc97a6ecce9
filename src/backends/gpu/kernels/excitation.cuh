// Squeeze-and-excite: each channel's mean, and two small dense layers on the means.
//
// A block has one image and a slice of the channels, whose weights it fetches before its input is
// ready. The CLUSTER blocks of an image exchange their shares of the hidden layer. Each of the
// three stages may be in floats or quantised. With SCALES, a block goes on to scale one of the
// image's PARTS by its gates, which are bytes.
#pragma once
#if HAS_ASYNC_COPY
#include "intrinsics/async_copy.cuh"
#endif
#if CLUSTER > 1
#include "common/cluster.cuh"
#endif

constexpr int HIDDEN_PITCH = (HIDDEN + 3) / 4 * 4, CHANNEL_PITCH = (CHANNELS + 3) / 4 * 4;

// A quantised layer's weights and inputs are four to a word.
template <class Sum>
DEVICE constexpr int words_of(int count) {
    return is_real<Sum> ? count : (count + 3) / 4;
}

constexpr int HIDDEN_WORDS = words_of<ExciteSum>(HIDDEN);

struct Memory {
    SqueezeSum squeeze[words_of<SqueezeSum>(SLICE) * HIDDEN_PITCH]; // by channel, then hidden unit
    ExciteSum excite[HIDDEN_WORDS * SLICE];                         // by hidden unit, then channel
    union {
        SqueezeSum means[SLICE];
        unsigned char gates[SLICE];
    };
    float parts[THREADS * 4]; // of any stage's type
    SqueezeSum shares[CLUSTER][HIDDEN_PITCH];
    ExciteSum hidden[HIDDEN_PITCH];
    unsigned long long barrier;
};

// The threads that share the depth of COUNT sums, which are four to a thread.
template <int COUNT>
constexpr int SHARES_OF = THREADS / (COUNT / 4) < MOST_SHARES ? THREADS / (COUNT / 4) : MOST_SHARES;

// terms(k, first, sums) adds Batch terms, SHARES_OF<COUNT> apart from term k, and
// deliver(first, sums) takes the totals.
template <class Sum, int COUNT, int Batch = 1, class Terms, class Deliver>
DEVICE void sum_in_fours(Memory &memory, Index depth, Terms terms, Deliver deliver) {
    Sum *parts = (Sum *)memory.parts;
    constexpr int FOURS = COUNT / 4, SHARES = SHARES_OF<COUNT>, UNROLLED = Batch > 1 ? 1 : 8;
    int first = threadIdx.x % FOURS * 4, share = threadIdx.x / FOURS;
    Sum sums[4] = {};
    if (share < SHARES) {
#pragma unroll UNROLLED
        for (Index k = share; k < depth; k += Batch * SHARES)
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

template <class Sum, class Loaded>
DEVICE void add_terms(Sum (&sums)[4], const Loaded &vector) {
#pragma unroll
    for (int lane = 0; lane < 4; lane++)
        sums[lane] += vector[lane];
}

template <class Sum>
DEVICE void add_products(Sum (&sums)[4], const Sum *weights, Sum input) {
    const auto four = load_whole<4, 4>(weights);
#pragma unroll
    for (int lane = 0; lane < 4; lane++) {
        if constexpr (is_real<Sum>)
            sums[lane] += four[lane] * input;
        else
            sums[lane] = dot_bytes(input, four[lane], sums[lane]);
    }
}

// Leaves a stage's results for the next. Floats are not rounded on the way, as bytes are.
template <class Steps, class Sum, class Next>
DEVICE void hand_on(const Arguments &args, const Steps &steps, const Sum (&sums)[4], Next *inputs,
                    int first) {
    if constexpr (is_real<Next>) {
        Next values[4];
#pragma unroll
        for (int lane = 0; lane < 4; lane++)
            values[lane] = steps.at(args, sums[lane], lane);
        store_lanes<4, 4>(inputs + first, 1, 4, values);
    } else {
        store_run<4>(steps.results(args, sums), 0, (unsigned char *)inputs + first);
    }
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
    const SqueezeSum *squeeze = SQUEEZE + words_of<SqueezeSum>(first_channel) * HIDDEN_PITCH;
    for (int at = threadIdx.x * 4; at < words_of<SqueezeSum>(channels) * HIDDEN_PITCH;
         at += THREADS * 4)
        copy_four(memory.squeeze + at, squeeze + at);
    for (int at = threadIdx.x * 4; at < HIDDEN_WORDS * SLICE; at += THREADS * 4)
        if (at % SLICE < channels)
            copy_four(memory.excite + at,
                      EXCITE + at / SLICE * CHANNEL_PITCH + first_channel + at % SLICE);
}

#if SCALES
// A thread's part in scaling the image: one vector of channels, of AHEAD pixels at a time.
struct Scaler {
    static constexpr int LANES = 16, VECTORS = SLICE / LANES, BLOCK_PIXELS = THREADS / VECTORS;
    const int in_slice = threadIdx.x % VECTORS * LANES, channel = blockIdx.z * SLICE + in_slice;
    Index row, end;
    Scale::Operands operands[AHEAD];

    DEVICE Scaler(const Arguments &args, Index image, Index part)
        : row(image * PIXELS + part * BLOCK_PIXELS + (int)threadIdx.x / VECTORS),
          end(threadIdx.x < BLOCK_PIXELS * VECTORS && channel < CHANNELS ? (image + 1) * PIXELS
                                                                         : 0) {}

    static DEVICE Index step(const Arguments &args) {
        return (Index)PARTS * BLOCK_PIXELS;
    }

    DEVICE void fetch(const Arguments &args, int i, Index at) {
        if (at < end)
            operands[i].fetch(args, at, channel);
    }

    DEVICE void start(const Arguments &args) {
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            fetch(args, i, row + i * step(args));
    }

    DEVICE void finish(const Arguments &args, const Memory &memory) {
        if (row >= end)
            return;
        Scale::Constants constants;
        constants.fetch_constants(args, channel);
        const auto vector = load_whole<LANES, LANES>(memory.gates + in_slice);
        unsigned char gates[LANES];
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            gates[lane] = vector[lane];
#pragma unroll 1
        while (row < end) {
#pragma unroll
            for (int i = 0; i < AHEAD && row < end; i++, row += step(args)) {
                const auto results = Scale{constants, operands[i]}.results(args, gates);
                fetch(args, i, row + AHEAD * step(args));
                Output::store(args, row, channel, results);
            }
        }
    }
};
#endif

ENTRY(BLOCKS_PER_SM)(const Arguments args) {
    start_dependents();
    Memory &memory = *(Memory *)shared_memory();
    const int first_channel = blockIdx.z * SLICE, own = threadIdx.x * 4;
    const int channels = fn_max(0, fn_min(SLICE, CHANNELS - first_channel));
#if SCALES
    Index image = block_in_turn(args);
    const Index part = take_coordinate(image, PARTS);
    Scaler scaler(args, image, part);
#else
    const Index image = (int)blockIdx.x;
#endif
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

    sum_in_fours<MeanSum, SLICE, TERMS_AT_ONCE>(
        memory, TERMS,
        [&](Index term, int first, MeanSum(&sums)[4]) {
            Terms::Loaded batch[TERMS_AT_ONCE] = {};
#pragma unroll
            for (int i = 0; i < TERMS_AT_ONCE; i++)
                if (Index at = term + i * SHARES_OF<SLICE>; first < channels && at < TERMS)
                    batch[i] = Terms::load(args, image * TERMS + at, first_channel + first);
#pragma unroll
            for (const auto &loaded : batch)
                add_terms(sums, loaded);
        },
        [&](int first, MeanSum(&sums)[4]) {
    // A quantised mean divides in its epilogue.
#pragma unroll
            for (int lane = 0; is_real<MeanSum> && lane < 4; lane++)
                sums[lane] /= TERMS;
            hand_on(args, mean, sums, memory.means, first);
        });
#if SCALES
    scaler.start(args);
#endif
    sum_in_fours<SqueezeSum, HIDDEN_PITCH>(
        memory, words_of<SqueezeSum>(channels),
        [&](Index word, int first, SqueezeSum(&sums)[4]) {
            add_products(sums, memory.squeeze + word * HIDDEN_PITCH + first, memory.means[word]);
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
                add_terms(sums, load_whole<4, 4>(memory.shares[rank] + first));
#endif
            hand_on(args, squeeze, sums, memory.hidden, first);
        });
    sum_in_fours<ExciteSum, SLICE>(
        memory, HIDDEN_WORDS,
        [&](Index word, int first, ExciteSum(&sums)[4]) {
            add_products(sums, memory.excite + word * SLICE + first, memory.hidden[word]);
        },
        [&](int first, ExciteSum(&sums)[4]) {
#if SCALES
            hand_on(args, excite, sums, memory.gates, first);
#else
            if (first < channels)
                Output::store(args, image, first_channel + first, excite.results(args, sums));
#endif
        });
#if SCALES
    scaler.finish(args, memory);
#endif
}
