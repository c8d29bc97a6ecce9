// Adds up the sums of a cluster's blocks, each of which took a share of K. Every vector has
// an owner; the others send it their sums, and it adds them in a fixed order.
#pragma once
#include "common/cluster.cuh"
#include "tensor/mma.cuh"

template <int Blocks, int Tiles, int Columns, int Lanes>
struct SplitSums {
    static constexpr int VECTORS = Columns / (4 * Lanes) * 2; // in a thread
    static constexpr int PIECES = Lanes / 4;                  // of a vector, that are sent whole
    static constexpr int SLOTS = THREADS / 32 * VECTORS / Blocks;

    Vector<float, 4> *inbox;
    Barrier *received;

    // The barrier lies just before the inbox.
    DEVICE SplitSums(char *shared, int bytes)
        : inbox((Vector<float, 4> *)shared), received((Barrier *)shared - 1) {
        if constexpr (Blocks > 1)
            open_inbox(received, bytes);
    }

    DEVICE void wait_until_open() const {
        if constexpr (Blocks > 1)
            cluster_wait();
    }

    static DEVICE int number(int group, int row) {
        return threadIdx.x / 32 * VECTORS + group * 2 + row;
    }

    static DEVICE bool owns(int group, int row) {
        return Blocks == 1 || number(group, row) % Blocks == blockIdx.z;
    }

    // `sender` counts the other blocks, from the one after the owner.
    DEVICE Vector<float, 4> *place(int sender, int group, int row, int piece) const {
        return inbox + ((sender * SLOTS + number(group, row) / Blocks) * PIECES + piece) * 32 +
               threadIdx.x % 32;
    }

    // Every thread waits, since a block's shared memory must outlive the stores to it.
    DEVICE bool exchange(const Arguments &, const Accumulators<Columns> (&sums)[Tiles]) const {
        if constexpr (Blocks == 1)
            return true;
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
            unsigned owner = number(i / 2, i % 2) % Blocks,
                     sender = (blockIdx.z - owner - 1) % Blocks;
            Sum values[Lanes];
            sums[0].read(i / 2, i % 2, values);
#pragma unroll
            for (int piece = 0; piece < PIECES; piece++)
                if (owner != blockIdx.z)
                    send_to_block(owner, place(sender, i / 2, i % 2, piece),
                                  as_floats(values + piece * 4).parts, received);
        }
        wait_for_phase(received, 0);
        return true;
    }

    DEVICE void add_others(int group, int row, Sum (&values)[Lanes]) const {
#pragma unroll
        for (int i = 0; i < PIECES * (Blocks - 1); i++) {
            auto part = load_whole<4, 4>((const float *)place(i / PIECES, group, row, i % PIECES));
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                values[i % PIECES * 4 + lane] += as_sum(part[lane]);
        }
    }
};
