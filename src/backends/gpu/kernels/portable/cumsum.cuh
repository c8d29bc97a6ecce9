// Running sums, of a vector of lines at a time. PARTS threads share it: each totals its share, and
// then sums it again from the total of the shares before it.
#pragma once

constexpr int BLOCK_LINES = THREADS / PARTS, BATCH = 8;

KERNEL(THREADS, 1)(const Arguments args) {
    __shared__ Result totals[WIDTH][PARTS][BLOCK_LINES];
    start_dependents();
    const int part = threadIdx.x / BLOCK_LINES, slot = threadIdx.x % BLOCK_LINES;
    Index line = (Index)blockIdx.x * BLOCK_LINES + slot;
    const Index begin = part * SHARE, end = line < LINES ? fn_min(begin + SHARE, SIZE) : 0;
    const Index channel = take_coordinate(line, VECTORS) * WIDTH;
    const Index first_row = first_row_of(args, line), start = start_of(args, line);
    wait_for_inputs();

    // Calls visit(vector, operands, row) along the thread's share.
    auto for_each_vector = [&](auto visit) {
        auto position = [&](Index i) { return REVERSE ? SIZE - 1 - i : i; };
        for (Index first = begin; first < end; first += BATCH) {
            Input::Loaded vectors[BATCH];
            Epilogue::Operands operands[BATCH]; // fetched now, since they could not pass a store
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                Index at = position(fn_min(first + i, end - 1));
                vectors[i] = Input::load_at(args, start + at * INPUT_STEP, channel);
                operands[i].fetch(args, first_row + at * ROW_STEP, channel);
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i < end)
                    visit(vectors[i], operands[i], first_row + position(first + i) * ROW_STEP);
        }
    };
    Result sums[WIDTH] = {};
    if (PARTS > 1) {
        for_each_vector([&](const Input::Loaded &vector, const Epilogue::Operands &, Index) {
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                sums[lane] += vector[lane];
        });
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            totals[lane][part][slot] = sums[lane];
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
    for_each_vector(
        [&](const Input::Loaded &vector, const Epilogue::Operands &operands, Index row) {
            Result values[WIDTH];
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++) {
                Result before = sums[lane];
                sums[lane] += vector[lane];
                values[lane] = EXCLUSIVE ? before : sums[lane];
            }
            Epilogue{constants, operands}.apply(values);
            Output::store(args, row, channel, values);
        });
}
