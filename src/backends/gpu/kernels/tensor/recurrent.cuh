// The steps of an LSTM or GRU on the tensor cores, with the weights held in registers.
//
// A warp has 8 hidden units. The rows of its two tiles are their four gates, and the 8 columns are
// sequences, so each thread ends a product with all the gates of one unit of two sequences. Only
// the hidden state, as halves, passes between the warps of a team of CLUSTER blocks.
//
// Printed ahead of it: CONFIG, WEIGHTS and what common/cell.cuh needs.
#pragma once
#include "common/cell.cuh"
#include "tensor/lanes.cuh"

constexpr int CLUSTER = CONFIG.cluster, SEQUENCES = CONFIG.sequences;
constexpr int AHEAD = CONFIG.ahead, HELD_TILES = CONFIG.held_tiles;
constexpr int DEPTH_TILES = (SIZE + 15) / 16;

// The hidden state of this step and of the next, by unit and then by sequence.
struct States {
    typedef unsigned State[CONFIG.state_rows][4];
    State *pairs = (State *)shared_memory();

    DEVICE void clear() const {
        for (int i = threadIdx.x; i < 2 * CONFIG.state_rows * 4; i += THREADS)
            ((unsigned *)pairs)[i] = 0;
    }
};

// send() gives the team this thread's part of the state that step `time` starts from. Once all have
// sent their part, all have also read the state before, so its room is free.
template <bool InCluster>
struct Exchange : States {
    DEVICE void open() const {
        clear();
        __syncthreads();
    }
    DEVICE void send(Index time, int unit, unsigned pair) const {
        pairs[time & 1][unit][quad_lane()] = pair;
    }
    DEVICE void receive(Index) const {
        __syncthreads();
    }
};

#if HAS_CLUSTERS
#include "intrinsics/clusters.cuh"

template <>
struct Exchange<true> : States {
    static constexpr int SENT_BYTES = CLUSTER * THREADS / 4 * 16;
    Barrier *filled = (Barrier *)(shared_memory() + CONFIG.barriers_at);

    DEVICE void open() const {
        clear();
        if (threadIdx.x == 0) {
            init_barrier(&filled[0], 1);
            init_barrier(&filled[1], 1);
            publish_barriers();
        }
        sync_cluster();
    }
    DEVICE void send(Index time, int unit, unsigned pair) const {
        float row[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            row[i] = shuffle_from(__uint_as_float(pair), row_in_warp() * 4 + i);
#pragma unroll
        for (int first = 0; first < CLUSTER; first += 4)
            if (int rank = first + quad_lane(); rank < CLUSTER)
                send_to_block(rank, pairs[time & 1][unit], row, &filled[time & 1]);
        if (threadIdx.x == 0)
            arrive_expecting(&filled[time & 1], SENT_BYTES);
    }
    DEVICE void receive(Index time) const {
        wait_for_phase(&filled[time & 1], time >> 1 & 1);
    }
};
#endif

// A warp's share, as tensor/pack_gates.cuh wrote it. What registers cannot hold stays in the
// caches.
struct Weights {
    typedef Vector<unsigned, 4> Tile;
    const unsigned *words;
    Tile held[HELD_TILES][2];

    DEVICE Weights(const Arguments &args, int unit)
        : words((const unsigned *)WEIGHTS + unit / 8 * DEPTH_TILES * 256 + threadIdx.x % 32 * 4) {
#pragma unroll
        for (int i = 0; i < 2 * HELD_TILES; i++)
            held[i / 2][i % 2] = load(i / 2, i % 2);
    }

    DEVICE Tile load(int k, int tile) const {
        return load_whole<4, 4>(words + (2 * k + tile) * 128);
    }

    // The products are by sequence, then by gate.
    DEVICE void multiply(const unsigned (*state)[4], float (&products)[2][4]) const {
        constexpr int CHAINS = DEPTH_TILES > 2 ? 2 : 1; // each waits for its own sums only
        float sums[CHAINS][2][4] = {};
        unsigned columns[4];
#pragma unroll
        for (int k = 0; k < DEPTH_TILES; k++) {
            if (k % 2 == 0)
                load_transposed_matrices(columns, state[k * 16 + threadIdx.x % 32]);
#pragma unroll
            for (int tile = 0; tile < 2; tile++) {
                Tile rows = k < HELD_TILES ? held[k % HELD_TILES][tile] : load(k, tile);
                mma_f16(sums[k % CHAINS][tile], rows.parts, columns[k % 2 * 2],
                        columns[k % 2 * 2 + 1]);
            }
        }
#pragma unroll
        for (int i = 0; i < 8; i++)
            products[i % 2][i / 2] = CHAINS > 1
                                         ? sums[0][i / 4][i % 4] + sums[CHAINS - 1][i / 4][i % 4]
                                         : sums[0][i / 4][i % 4];
    }
};

ENTRY(1)(const Arguments args) {
    const Exchange<(CLUSTER > 1)> exchange;
    const int unit = (blockIdx.z * THREADS + threadIdx.x) / 4;
    const Index first_item = ((Index)blockIdx.x * 4 + quad_lane()) * SEQUENCES;
    start_dependents();
    const Weights weights(args, fn_min(unit, SIZE - 1));
    exchange.open();
    wait_for_inputs();

    // A thread past the last unit or sequence repeats it, and stores nothing.
    Cell cells[SEQUENCES];
    CellState states[SEQUENCES] = {};
    struct {
        Projected steps[AHEAD][SEQUENCES];
    } upcoming; // fetched together, since a wait for one load is a wait for all

    auto exists = [&](int i) { return unit < SIZE && first_item + i < BATCH; };
    auto fetch = [&](Index first) {
#pragma unroll
        for (int i = 0; i < AHEAD * SEQUENCES; i++)
            upcoming.steps[i / SEQUENCES][i % SEQUENCES] =
                cells[i % SEQUENCES].fetch(args, fn_min(first + i / SEQUENCES, STEPS - 1));
    };
    auto send = [&](Index time) {
        unsigned pair = pack_halves(states[0].hidden, states[SEQUENCES - 1].hidden);
        exchange.send(time, unit, unit < SIZE ? pair : 0);
    };
#pragma unroll
    for (int i = 0; i < SEQUENCES; i++) {
        cells[i] = Cell::at(args, fn_min(unit, SIZE - 1), fn_min(first_item + i, BATCH - 1));
        states[i] = cells[i].first_state(args);
    }
    fetch(0);
    send(0);

    for (Index first = 0; first < STEPS; first += AHEAD) {
        const auto current = upcoming;
        fetch(first + AHEAD);
#pragma unroll
        for (int slot = 0; slot < AHEAD; slot++) {
            const Index time = first + slot;
            if (time >= STEPS)
                break;
            float products[2][4];
            exchange.receive(time);
            weights.multiply(exchange.pairs[time & 1], products);
#pragma unroll
            for (int i = 0; i < SEQUENCES; i++)
                states[i] = cells[i].advance(states[i], time, current.steps[slot][i], products[i]);
            send(time + 1);
#pragma unroll
            for (int i = 0; i < SEQUENCES; i++)
                if (exists(i))
                    cells[i].store_step(args, time, states[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < SEQUENCES; i++)
        if (exists(i))
            cells[i].store_last(args, states[i]);
    exchange.receive(STEPS); // a block's shared memory must outlive the stores to it
}
