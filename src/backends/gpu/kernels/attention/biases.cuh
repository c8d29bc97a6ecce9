// What is added to attention's scores, in the tensor cores' layout. See softmax.cuh.
//
// Printed ahead of it: HEAD, QUERY_COUNT and KEY_COUNT; and either the tensors FirstBias and
// SecondBias, or PACKED_BIASES and BIAS_PERIOD, from pack_biases.cuh.
#pragma once
#include "tensor/lanes.cuh"
#ifndef PACKED_BIASES
#include "attention/load_biases.cuh"
#endif

// A warp's 16 queries. Past the last query, the last stands in.
struct OwnRows {
    Index matrix, warp_query;

    DEVICE Index query(int row) const {
        return warp_query + row_in_warp() + 8 * row;
    }
    // Counted through all the matrices.
    DEVICE Index at(const Arguments &args, int row) const {
        return matrix * QUERY_COUNT + fn_min(query(row), QUERY_COUNT - 1);
    }
};

// One for each of a thread's scores in a tile, in their order.
template <int Keys>
struct Biases {
#ifdef PACKED_BIASES
    Vector<half, 8> squares[Keys / 16];

    DEVICE void fetch(const Arguments &args, const OwnRows &rows, Index first_key) {
        const Index down = (QUERY_COUNT + 15) / 16, across = (KEY_COUNT + 15) / 16;
        Index first =
            (rows.matrix % BIAS_PERIOD * down + fn_min(rows.warp_query / 16, down - 1)) * across;
#pragma unroll
        for (int i = 0; i < Keys / 16; i++) {
            Index square = first + fn_min(first_key / 16 + i, across - 1);
            squares[i] =
                load_whole<8, 8>(PACKED_BIASES + (square * 32 + (int)threadIdx.x % 32) * 8);
        }
    }
    DEVICE float operator[](int i) const {
        return squares[i / 8][i % 8];
    }
#else
    float sums[Keys / 2];

    DEVICE void fetch(const Arguments &args, const OwnRows &rows, Index first_key) {
#pragma unroll
        for (int i = 0; i < Keys / 2; i += HEAD.bias_run)
            load_biases(args, rows.at(args, i % 4 / 2),
                        first_key + i / 4 * 8 + quad_lane() * 2 + i % 2, sums + i);
    }
    DEVICE float operator[](int i) const {
        return sums[i];
    }
#endif
};
