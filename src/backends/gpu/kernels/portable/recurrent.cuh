// The steps of an LSTM or GRU. See ops/recurrent.h.
//
// A team of CLUSTER blocks runs ITEMS sequences, which share each load of the weights. A block has
// UNITS of the hidden units, and takes PASS_UNITS of them at a time. SHARES threads add up each
// sum.
#pragma once
#include "portable/sums.cuh"
#if CLUSTER > 1
#include "intrinsics/sm90.cuh"
#endif

#define AT_2(tensor, i, j) (tensor + (i)*tensor##_STEP_0 + (j)*tensor##_STEP_1)
#define AT_3(tensor, i, j, k)                                                                      \
    (tensor + (i)*tensor##_STEP_0 + (j)*tensor##_STEP_1 + (k)*tensor##_STEP_2)

constexpr int FOURS = GATES * PASS_UNITS / 4;
constexpr int ROWS_EACH = (SIZE + SHARES - 1) / SHARES; // of the weights
constexpr int CELLS_EACH = (PASS_UNITS * ITEMS + THREADS - 1) / THREADS;

DEVICE Result clipped(Result x) {
    Result limit = CLIP;
    return limit > 0 && fn_abs(x) > limit ? (x < 0 ? -limit : limit) : x;
}

DEVICE Result gate(Result x) {
    return fn_sigmoid(clipped(x));
}

DEVICE void sync_team() {
#if CLUSTER > 1
    sync_cluster();
#else
    __syncthreads();
#endif
}

// One unit of one sequence, at one step.
struct Cell {
    Index unit, item, state, step;
    bool is_running;

    DEVICE Result extra([[maybe_unused]] const Arguments &args, [[maybe_unused]] int which) const {
#ifdef EXTRA
        return load_element(EXTRA + (which * SIZE + unit) * EXTRA_STEP_0);
#else
        return 0;
#endif
    }
};

struct Team {
    const Arguments &args;
    Index first_item = (Index)blockIdx.x * ITEMS, first_unit = (Index)blockIdx.z * UNITS;
    Result *parts = (Result *)shared_memory(); // by share, item, gate and unit
    // Each is by unit, then item.
    Result *hidden = STATES_ARE_SHARED ? parts + SHARES * ITEMS * FOURS * 4
                                       : STATES + (Index)blockIdx.x * 4 * SIZE * ITEMS;
    Result *next_hidden = hidden + SIZE * ITEMS, *memory = next_hidden + SIZE * ITEMS;
    Result *reset_hidden = memory + SIZE * ITEMS;
    Four held[HOLDS_WEIGHTS ? ROWS_EACH : 1];
    // Projected inputs, fetched a pass ahead. To convert them at once would be to wait for them.
    decltype(load_whole<1, 1>(PROJECTED)) upcoming[CELLS_EACH][GATES];

    // Calls visit(cell, which of the thread's, its place in a share of `parts`).
    template <class Visit>
    DEVICE void for_each_cell(Index pass, Index time, Visit visit) const {
#pragma unroll
        for (int i = 0; i < CELLS_EACH; i++) {
            int at = i * THREADS + threadIdx.x, unit = at % PASS_UNITS, item = at / PASS_UNITS;
            Cell cell = {first_unit + pass + unit, first_item + item};
            if (item >= ITEMS || cell.item >= BATCH || pass + unit >= UNITS || cell.unit >= SIZE)
                continue;
            Index length = STEPS;
#ifdef LENGTHS
            length = fn_min(fn_max(Index(LENGTHS[cell.item * LENGTHS_STEP_0]), Index(0)), length);
#endif
            cell.state = cell.unit * ITEMS + item;
            cell.is_running = time < length;
            cell.step = REVERSE && cell.is_running ? length - 1 - time : time;
            visit(cell, i, item * 4 * FOURS + unit);
        }
    }

    // The thread's four columns, and its share of their rows.
    struct Columns {
        int four = threadIdx.x % FOURS, share = threadIdx.x / FOURS, which = four * 4 / PASS_UNITS;
        Index unit;

        DEVICE explicit Columns(Index first) : unit(first + four * 4 % PASS_UNITS) {}
        DEVICE bool exist() const {
            return share < SHARES && unit < SIZE;
        }
        DEVICE Four load(const Arguments &args, Index k) const {
            return load_four(WEIGHTS + k * WEIGHT_PITCH + which * PADDED_SIZE + unit);
        }
        // Calls visit(which of the thread's rows, k). A count that differed between threads would
        // keep the loads from overlapping.
        template <class Visit>
        DEVICE void for_each_row(Visit visit) const {
            constexpr int IN_FLIGHT = HOLDS_WEIGHTS ? ROWS_EACH : ITEMS <= 4 ? 16 : 8;
#pragma unroll IN_FLIGHT
            for (int i = 0; i < SIZE / SHARES; i++)
                visit(i, i * SHARES + share);
            if (share < SIZE % SHARES)
                visit(ROWS_EACH - 1, SIZE / SHARES * SHARES + share);
        }
    };

    DEVICE void hold_weights() {
        if (const Columns own(first_unit); HOLDS_WEIGHTS && own.exist())
            own.for_each_row(
                [&](int i, Index k) { held[HOLDS_WEIGHTS ? i : 0] = own.load(args, k); });
    }

    // Multiplies each gate's weights by vector_for(gate), unless that is null, into `parts`.
    template <class VectorFor>
    DEVICE void multiply(Index pass, VectorFor vector_for) const {
        const Columns own(first_unit + pass);
        const Result *vector = vector_for(own.which);
        if (!own.exist() || !vector)
            return;
        Result sums[ITEMS][4] = {};
        own.for_each_row([&](int row, Index k) {
            Four weights = HOLDS_WEIGHTS ? held[HOLDS_WEIGHTS ? row : 0] : own.load(args, k);
            auto inputs =
                load_whole<ITEMS, (ITEMS < FOUR_RUN ? ITEMS : FOUR_RUN)>(vector + k * ITEMS);
#pragma unroll
            for (int i = 0; i < 4 * ITEMS; i++)
                sums[i / 4][i % 4] += inputs[i / 4] * weights[i % 4];
        });
#pragma unroll
        for (int item = 0; item < ITEMS; item++)
            store_four(parts + ((own.share * ITEMS + item) * FOURS + own.four) * 4, sums[item]);
    }

    DEVICE void fetch(Index pass, Index time) {
        for_each_cell(pass, time, [&](const Cell &cell, int i, int) {
#pragma unroll
            for (int which = 0; which < GATES; which++)
                upcoming[i][which] = load_whole<1, 1>(
                    AT_3(PROJECTED, cell.step, cell.item, which * SIZE + cell.unit));
        });
    }

    // Calls finish(cell, projected, products), each by gate, and then waits for the team.
    template <class VectorFor, class Finish>
    DEVICE void run_phase(Index time, Index next_time, VectorFor vector_for, Finish finish) {
        for (Index pass = 0; pass < UNITS; pass += PASS_UNITS) {
            Result projected[CELLS_EACH][GATES];
#pragma unroll
            for (int i = 0; i < CELLS_EACH * GATES; i++)
                projected[i / GATES][i % GATES] = upcoming[i / GATES][i % GATES][0];
            bool is_last = pass + PASS_UNITS >= UNITS;
            fetch(is_last ? 0 : pass + PASS_UNITS, is_last ? fn_min(next_time, STEPS - 1) : time);
            if (pass > 0)
                __syncthreads();
            multiply(pass, vector_for);
            __syncthreads();
            for_each_cell(pass, time, [&](const Cell &cell, int i, int place) {
                Result products[GATES] = {};
#pragma unroll
                for (int j = 0; j < SHARES * GATES; j++)
                    products[j % GATES] +=
                        parts[j / GATES * ITEMS * 4 * FOURS + j % GATES * PASS_UNITS + place];
                finish(cell, projected[i], products);
            });
        }
        sync_team();
    }

    DEVICE void deliver(const Cell &cell, Result value) const {
        next_hidden[cell.state] = cell.is_running ? value : hidden[cell.state];
        store_element(AT_3(EVERY_HIDDEN, cell.step, cell.item, cell.unit),
                      cell.is_running ? value : 0);
    }

#if IS_LSTM
    DEVICE void advance(Index time) {
        auto finish = [&](const Cell &cell, const Result *p, const Result *r) {
            Result c = memory[cell.state];
            Result input = gate(p[0] + r[0] + cell.extra(args, 0) * c);
            Result forget = gate(p[2] + r[2] + cell.extra(args, 2) * c);
            c = forget * c + input * fn_tanh(clipped(p[3] + r[3]));
            if (cell.is_running)
                memory[cell.state] = c;
            deliver(cell, gate(p[1] + r[1] + cell.extra(args, 1) * c) * fn_tanh(c));
        };
        run_phase(
            time, time + 1, [&](int) { return hidden; }, finish);
    }
#else
    DEVICE void advance(Index time) {
        auto reset = [&](const Cell &cell, const Result *p, const Result *r) {
            reset_hidden[cell.state] = gate(p[1] + r[1]) * hidden[cell.state];
        };
        auto finish = [&](const Cell &cell, const Result *p, const Result *r) {
            Result update = gate(p[0] + r[0]), kept = LINEAR_BEFORE_RESET ? gate(p[1] + r[1]) : 1;
            Result candidate = fn_tanh(clipped(p[2] + kept * (r[2] + cell.extra(args, 0))));
            deliver(cell, (1 - update) * candidate + update * hidden[cell.state]);
        };
        if (LINEAR_BEFORE_RESET) {
            run_phase(
                time, time + 1, [&](int) { return hidden; }, finish);
        } else {
            run_phase(
                time, time, [&](int which) { return which == 1 ? hidden : nullptr; }, reset);
            run_phase(
                time, time + 1, [&](int which) { return which == 2 ? reset_hidden : hidden; },
                finish);
        }
    }
#endif
};

#if CLUSTER > 1
CLUSTER_KERNEL(THREADS, 1, CLUSTER)(const Arguments args) {
#else
KERNEL(THREADS, 1)(const Arguments args) {
#endif
    start_dependents();
    wait_for_inputs();
    Team team = {args};
    team.hold_weights();
    for (Index pass = 0; pass < UNITS; pass += PASS_UNITS) {
        team.for_each_cell(pass, 0, [&](const Cell &cell, int, int) {
            team.hidden[cell.state] = team.memory[cell.state] = 0;
#ifdef FIRST_HIDDEN
            team.hidden[cell.state] = load_element(AT_2(FIRST_HIDDEN, cell.item, cell.unit));
#endif
#if defined(FIRST_CELL) && IS_LSTM
            team.memory[cell.state] = load_element(AT_2(FIRST_CELL, cell.item, cell.unit));
#endif
        });
    }
    if (STEPS > 0)
        team.fetch(0, 0);
    sync_team();
    for (Index time = 0; time < STEPS; time++) {
        team.advance(time);
        Result *older = team.hidden;
        team.hidden = team.next_hidden;
        team.next_hidden = older;
    }
    for (Index pass = 0; pass < UNITS; pass += PASS_UNITS) {
        team.for_each_cell(pass, 0, [&](const Cell &cell, int, int) {
            store_element(AT_2(LAST_HIDDEN, cell.item, cell.unit), team.hidden[cell.state]);
            store_element(AT_2(LAST_CELL, cell.item, cell.unit), team.memory[cell.state]);
        });
    }
}
