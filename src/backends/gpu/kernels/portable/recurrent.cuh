// The steps of an LSTM or GRU. See ops/recurrent.h.
//
// A team of CLUSTER blocks runs ITEMS sequences, which share each load of the weights. A block has
// UNITS of the hidden units, and takes PASS_UNITS of them at a time. SHARES threads add up each
// sum.
#pragma once
#include "common/cell.cuh"
#include "portable/sums.cuh"
#if CLUSTER > 1
#include "intrinsics/clusters.cuh"
#endif

constexpr int FOURS = GATES * PASS_UNITS / 4;
constexpr int ROWS_EACH = (SIZE + SHARES - 1) / SHARES; // of the weights
constexpr int CELLS_EACH = (PASS_UNITS * ITEMS + THREADS - 1) / THREADS;

DEVICE void sync_team() {
#if CLUSTER > 1
    sync_cluster();
#else
    __syncthreads();
#endif
}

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
    Projected upcoming[CELLS_EACH]; // fetched a pass ahead

    // Calls visit(cell, which of the thread's, its place in a share of `parts`).
    template <class Visit>
    DEVICE void for_each_cell(Index pass, Visit visit) const {
#pragma unroll
        for (int i = 0; i < CELLS_EACH; i++) {
            int at = i * THREADS + threadIdx.x, item = at / PASS_UNITS;
            Index unit = pass + at % PASS_UNITS;
            if (item < ITEMS && first_item + item < BATCH && unit < UNITS &&
                first_unit + unit < SIZE)
                visit(Cell::at(args, first_unit + unit, first_item + item), i,
                      item * 4 * FOURS + at % PASS_UNITS);
        }
    }

    DEVICE Index place_of(const Cell &cell) const {
        return cell.unit * ITEMS + cell.item - first_item;
    }

    DEVICE CellState state_of(const Cell &cell) const {
        return {hidden[place_of(cell)], IS_LSTM ? memory[place_of(cell)] : 0};
    }

    DEVICE void keep(const Cell &cell, CellState state) const {
        next_hidden[place_of(cell)] = state.hidden;
        if (IS_LSTM)
            memory[place_of(cell)] = state.memory;
    }

    DEVICE void turn() {
        Result *older = hidden;
        hidden = next_hidden;
        next_hidden = older;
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
        for_each_cell(pass,
                      [&](const Cell &cell, int i, int) { upcoming[i] = cell.fetch(args, time); });
    }

    // Calls finish(cell, projected, products), each by gate, and then waits for the team.
    template <class VectorFor, class Finish>
    DEVICE void run_phase(Index time, Index next_time, VectorFor vector_for, Finish finish) {
        for (Index pass = 0; pass < UNITS; pass += PASS_UNITS) {
            Projected projected[CELLS_EACH];
#pragma unroll
            for (int i = 0; i < CELLS_EACH; i++)
                projected[i] = upcoming[i];
            bool is_last = pass + PASS_UNITS >= UNITS;
            fetch(is_last ? 0 : pass + PASS_UNITS, is_last ? fn_min(next_time, STEPS - 1) : time);
            if (pass > 0)
                __syncthreads();
            multiply(pass, vector_for);
            __syncthreads();
            for_each_cell(pass, [&](const Cell &cell, int i, int place) {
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

    DEVICE void advance(Index time) {
        constexpr bool RESETS_FIRST = !IS_LSTM && !LINEAR_BEFORE_RESET;
        auto reset = [&](const Cell &cell, const Projected &projected, const Result *products) {
            reset_hidden[place_of(cell)] =
                gate(projected[1] + products[1]) * hidden[place_of(cell)];
        };
        auto finish = [&](const Cell &cell, const Projected &projected, const Result *products) {
            CellState state = cell.advance(state_of(cell), time, projected, products);
            keep(cell, state);
            cell.store_step(args, time, state);
        };
        auto for_reset = [&](int which) { return which == 1 ? hidden : nullptr; };
        auto for_finish = [&](int which) {
            return RESETS_FIRST && which == 2 ? reset_hidden : hidden;
        };
        if (RESETS_FIRST)
            run_phase(time, time, for_reset, reset);
        run_phase(time, time + 1, for_finish, finish);
        turn();
    }
};

ENTRY(1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    Team team = {args};
    team.hold_weights();
    for (Index pass = 0; pass < UNITS; pass += PASS_UNITS)
        team.for_each_cell(
            pass, [&](const Cell &cell, int, int) { team.keep(cell, cell.first_state(args)); });
    team.turn();
    if (STEPS > 0)
        team.fetch(0, 0);
    sync_team();
    for (Index time = 0; time < STEPS; time++)
        team.advance(time);
    for (Index pass = 0; pass < UNITS; pass += PASS_UNITS)
        team.for_each_cell(
            pass, [&](const Cell &cell, int, int) { cell.store_last(args, team.state_of(cell)); });
}
