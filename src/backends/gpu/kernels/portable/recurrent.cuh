// The steps of an LSTM or GRU. See ops/recurrent.h. A block runs one sequence, with its state in
// device memory, so that it may have any size.
#pragma once
#include "portable/sums.cuh"

#define AT_2(tensor, i, j) (tensor + (i)*tensor##_STEP_0 + (j)*tensor##_STEP_1)
#define AT_3(tensor, i, j, k)                                                                      \
    (tensor + (i)*tensor##_STEP_0 + (j)*tensor##_STEP_1 + (k)*tensor##_STEP_2)
#define FOR_EACH_UNIT(j) for (Index j = threadIdx.x; j < SIZE; j += THREADS)

DEVICE Result clipped(Result x) {
    Result limit = CLIP;
    return limit > 0 && fn_abs(x) > limit ? (x < 0 ? -limit : limit) : x;
}

DEVICE Result gate(Result x) {
    return 1 / (1 + fn_exp(-clipped(x)));
}

struct Sequence {
    const Arguments &args;
    Index item = blockIdx.x, step = 0;
    Result *products = STATES + item * STATE_SIZE;
    Result *hidden = products + GATES * PADDED_SIZE, *cell = hidden + PADDED_SIZE;
    Result *reset_hidden = cell + PADDED_SIZE;

    DEVICE Result projected(int which, Index j) const {
        return load_element(AT_3(PROJECTED, step, item, which * SIZE + j));
    }
    DEVICE Result product(int which, Index j) const {
        return products[which * PADDED_SIZE + j];
    }
    DEVICE Result argument(int which, Index j) const {
        return projected(which, j) + product(which, j);
    }
    DEVICE Result extra([[maybe_unused]] int which, [[maybe_unused]] Index j) const {
#ifdef EXTRA
        return load_element(EXTRA + (which * SIZE + j) * EXTRA_STEP_0);
#else
        return 0;
#endif
    }

    DEVICE Index length() const {
#ifdef LENGTHS
        return fn_min(fn_max(Index(LENGTHS[item * LENGTHS_STEP_0]), Index(0)), STEPS);
#else
        return STEPS;
#endif
    }

    DEVICE void start() {
        FOR_EACH_UNIT(j) {
            hidden[j] = cell[j] = 0;
#ifdef FIRST_HIDDEN
            hidden[j] = load_element(AT_2(FIRST_HIDDEN, item, j));
#endif
#if defined(FIRST_CELL) && IS_LSTM
            cell[j] = load_element(AT_2(FIRST_CELL, item, j));
#endif
        }
    }

    // Multiplies `vector`, which the block has just written, by the weights of some gates.
    DEVICE void recur(const Result *vector, int first_gate, int end_gate) {
        __syncthreads();
        for (Index column = first_gate * PADDED_SIZE + 4 * threadIdx.x;
             column < end_gate * PADDED_SIZE; column += 4 * THREADS) {
            Result sums[4] = {};
#pragma unroll 16
            for (Index k = 0; k < SIZE; k++) {
                Four weights = load_four(WEIGHTS + k * WEIGHT_PITCH + column);
#pragma unroll
                for (int lane = 0; lane < 4; lane++)
                    sums[lane] += vector[k] * weights[lane];
            }
            store_four(products + column, sums);
        }
        __syncthreads();
    }

    DEVICE void advance_lstm() {
        recur(hidden, 0, GATES);
        FOR_EACH_UNIT(j) {
            Result input = gate(argument(0, j) + extra(0, j) * cell[j]);
            Result forget = gate(argument(2, j) + extra(2, j) * cell[j]);
            cell[j] = forget * cell[j] + input * fn_tanh(clipped(argument(3, j)));
            hidden[j] = gate(argument(1, j) + extra(1, j) * cell[j]) * fn_tanh(cell[j]);
        }
    }

    DEVICE void advance_gru() {
        recur(hidden, 0, LINEAR_BEFORE_RESET ? 3 : 2);
        if (!LINEAR_BEFORE_RESET) {
            FOR_EACH_UNIT(j) {
                reset_hidden[j] = gate(argument(1, j)) * hidden[j];
            }
            recur(reset_hidden, 2, 3);
        }
        FOR_EACH_UNIT(j) {
            Result update = gate(argument(0, j));
            Result reset = LINEAR_BEFORE_RESET ? gate(argument(1, j)) : 1;
            Result candidate = projected(2, j) + reset * (product(2, j) + extra(0, j));
            hidden[j] = (1 - update) * fn_tanh(clipped(candidate)) + update * hidden[j];
        }
    }
};

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    Sequence sequence = {args};
    Index item = sequence.item, length = sequence.length();
    sequence.start();
    for (Index i = 0; i < STEPS; i++) {
        bool is_running = i < length;
        sequence.step = REVERSE && is_running ? length - 1 - i : i;
        if (is_running)
            IS_LSTM ? sequence.advance_lstm() : sequence.advance_gru();
        FOR_EACH_UNIT(j) {
            store_element(AT_3(EVERY_HIDDEN, sequence.step, item, j),
                          is_running ? sequence.hidden[j] : 0);
        }
    }
    FOR_EACH_UNIT(j) {
        store_element(AT_2(LAST_HIDDEN, item, j), sequence.hidden[j]);
        store_element(AT_2(LAST_CELL, item, j), sequence.cell[j]);
    }
}
