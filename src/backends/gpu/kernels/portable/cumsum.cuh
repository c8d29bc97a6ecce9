// Running sums, of a vector of lines at a time. PARTS groups share it: each totals its share, and
// then sums it again from the total of the shares before it. A group is NEIGHBOURS threads that
// take positions in turn, so that narrow vectors are read and written in whole sectors.
#pragma once

constexpr int BLOCK_LINES = THREADS / PARTS / NEIGHBOURS, BATCH = 4;

struct Turn {
    Result before, total; // of the earlier neighbours' terms, and of all
};

DEVICE Turn take_turn(Result term) {
    Turn turn = {0, term};
#if NEIGHBOURS > 1
#pragma unroll
    for (int distance = 1; distance < NEIGHBOURS; distance *= 2) {
        Result others = shuffle_xor(turn.total, distance);
        turn.before += threadIdx.x & distance ? others : 0;
        turn.total += others;
    }
#endif
    return turn;
}

KERNEL(THREADS, 3)(const Arguments args) {
    __shared__ Result totals[WIDTH][PARTS][BLOCK_LINES];
    start_dependents();
    const int neighbour = threadIdx.x % NEIGHBOURS, group = threadIdx.x / NEIGHBOURS;
    const int part = group / BLOCK_LINES, slot = group % BLOCK_LINES;
    Index line = (Index)blockIdx.x * BLOCK_LINES + slot;
    const Index begin = part * SHARE, end = line < LINES ? fn_min(begin + SHARE, SIZE) : 0;
    line = fn_min(line, LINES - 1);
    const Index channel = take_coordinate(line, VECTORS) * WIDTH;
    const Index first_row = first_row_of(args, line), start = start_of(args, line);
    wait_for_inputs();

    // Calls visit(terms, operands, row) along the share. A whole warp must shuffle, so all its
    // threads go on past their end, with terms of 0 and a row of -1.
    auto for_each_vector = [&](auto visit) {
        auto position = [&](Index i) { return REVERSE ? SIZE - 1 - i : i; };
        for (Index done = 0; done < SHARE; done += BATCH * NEIGHBOURS) {
            const Index first = begin + done + neighbour;
            Input::Loaded vectors[BATCH];
            Epilogue::Operands operands[BATCH]; // fetched now, since they could not pass a store
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                Index at = position(fn_max(fn_min(first + i * NEIGHBOURS, end - 1), Index(0)));
                vectors[i] = Input::load_at(args, start + at * INPUT_STEP, channel);
                operands[i].fetch(args, first_row + at * ROW_STEP, channel);
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const Index at = first + i * NEIGHBOURS;
                if (done + i * NEIGHBOURS < SHARE)
                    visit(at < end ? vectors[i] : Input::Loaded{}, operands[i],
                          at < end ? first_row + position(at) * ROW_STEP : -1);
            }
        }
    };
    Result sums[WIDTH] = {};
    if (PARTS > 1) {
        for_each_vector([&](const Input::Loaded &terms, const Epilogue::Operands &, Index) {
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                sums[lane] += terms[lane];
        });
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            if (Result total = take_turn(sums[lane]).total; neighbour == 0)
                totals[lane][part][slot] = total;
            sums[lane] = 0;
        }
        __syncthreads();
        for (int earlier = 0; earlier < part; earlier++)
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                sums[lane] += totals[lane][earlier][slot];
    }
    Epilogue::Constants constants;
    constants.fetch_constants(args, channel);
    for_each_vector([&](const Input::Loaded &terms, const Epilogue::Operands &operands, Index row) {
        Result values[WIDTH];
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            Turn turn = take_turn(terms[lane]);
            Result before = sums[lane] + turn.before;
            values[lane] = EXCLUSIVE ? before : before + terms[lane];
            sums[lane] += turn.total;
        }
        Epilogue{constants, operands}.apply(args, values);
        if (row >= 0)
            Output::store(args, row, channel, values);
    });
}
