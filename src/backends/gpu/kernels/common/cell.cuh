// One hidden unit of one sequence of an LSTM or GRU. See ops/recurrent.h.
#pragma once

#define AT_2(tensor, i, j) (tensor + (i)*tensor##_STEP_0 + (j)*tensor##_STEP_1)
#define AT_3(tensor, i, j, k)                                                                      \
    (tensor + (i)*tensor##_STEP_0 + (j)*tensor##_STEP_1 + (k)*tensor##_STEP_2)

DEVICE Result clipped(Result x) {
    Result limit = CLIP;
    return limit > 0 && fn_abs(x) > limit ? (x < 0 ? -limit : limit) : x;
}

// Never rough: a long memory depends on how far its gate is from 1.
DEVICE Result gate(Result x) {
    return fn_sigmoid(clipped(x));
}

DEVICE Result squashed(Result x) {
    return IS_ROUGH ? rough_tanh((float)x) : fn_tanh(x);
}

// A step's projected input, as stored. To convert it when it is fetched would be to wait for it.
struct Projected {
    Vector<StoredProjected, 1> gates[GATES];

    DEVICE Result operator[](int which) const {
        return gates[which][0];
    }
};

struct CellState {
    Result hidden, memory;
};

struct Cell {
    Index unit, item, length;
    Result extras[IS_LSTM ? 3 : 1];

    static DEVICE Cell at(const Arguments &args, Index unit, Index item) {
        Cell cell = {unit, item, STEPS};
#ifdef LENGTHS
        cell.length = fn_min(fn_max(Index(LENGTHS[item * LENGTHS_STEP_0]), Index(0)), cell.length);
#endif
#ifdef EXTRA
#pragma unroll
        for (int which = 0; which < (IS_LSTM ? 3 : 1); which++)
            cell.extras[which] = load_element(EXTRA + (which * SIZE + unit) * EXTRA_STEP_0);
#endif
        return cell;
    }

    DEVICE CellState first_state([[maybe_unused]] const Arguments &args) const {
        CellState state = {};
#ifdef FIRST_HIDDEN
        state.hidden = load_element(AT_2(FIRST_HIDDEN, item, unit));
#endif
#if defined(FIRST_CELL) && IS_LSTM
        state.memory = load_element(AT_2(FIRST_CELL, item, unit));
#endif
        return state;
    }

    DEVICE Index step(Index time) const {
        return REVERSE && time < length ? length - 1 - time : time;
    }

    DEVICE Projected fetch(const Arguments &args, Index time) const {
        Projected projected;
#pragma unroll
        for (int which = 0; which < GATES; which++)
            projected.gates[which] =
                load_whole<1, 1>(AT_3(PROJECTED, step(time), item, which * SIZE + unit));
        return projected;
    }

#if IS_LSTM
    DEVICE Result peeping_gate(Result x, [[maybe_unused]] int which,
                               [[maybe_unused]] Result memory) const {
#ifdef EXTRA
        x += extras[which] * memory;
#endif
        return gate(x);
    }

    // `r` has the products of the weights and the hidden state, by gate.
    DEVICE CellState next_state(CellState state, const Projected &p, const Result *r) const {
        Result input = peeping_gate(p[0] + r[0], 0, state.memory);
        Result forget = peeping_gate(p[2] + r[2], 2, state.memory);
        Result memory = forget * state.memory + input * squashed(clipped(p[3] + r[3]));
        return {peeping_gate(p[1] + r[1], 1, memory) * squashed(memory), memory};
    }
#else
    DEVICE CellState next_state(CellState state, const Projected &p, const Result *r) const {
        Result update = gate(p[0] + r[0]), kept = LINEAR_BEFORE_RESET ? gate(p[1] + r[1]) : 1;
        Result candidate = squashed(clipped(p[2] + kept * (r[2] + extras[0])));
        return {(1 - update) * candidate + update * state.hidden, 0};
    }
#endif

    // Past the end of its sequence, a state stays as it is.
    DEVICE CellState advance(CellState state, Index time, const Projected &projected,
                             const Result *products) const {
        CellState next = next_state(state, projected, products);
        return time < length ? next : state;
    }

    DEVICE void store_step(const Arguments &args, Index time, CellState state) const {
        store_element(AT_3(EVERY_HIDDEN, step(time), item, unit), time < length ? state.hidden : 0);
    }

    DEVICE void store_last(const Arguments &args, CellState state) const {
        store_element(AT_2(LAST_HIDDEN, item, unit), state.hidden);
        store_element(AT_2(LAST_CELL, item, unit), state.memory);
    }
};
