// Running sums. PARTS threads share a line: each totals its share, and then sums it again from the
// total of the shares before it.
#pragma once

constexpr int BLOCK_LINES = THREADS / PARTS;

KERNEL(THREADS, 1)(const Arguments args) {
    __shared__ Result totals[PARTS][BLOCK_LINES];
    start_dependents();
    wait_for_inputs();
    int part = threadIdx.x / BLOCK_LINES, slot = threadIdx.x % BLOCK_LINES;
    Index line = (Index)blockIdx.x * BLOCK_LINES + slot;
    Index begin = part * SHARE, end = line < LINES ? fn_min(begin + SHARE, SIZE) : 0;
    const auto *input = INPUT + INPUT_line(args, line);
    auto *output = OUTPUT + OUTPUT_line(args, line);
    auto position = [&](Index i) { return REVERSE ? SIZE - 1 - i : i; };

    Result sum = 0;
    if (PARTS > 1) {
        for (Index i = begin; i < end; i++)
            sum += load_element(input + position(i) * INPUT_STEP);
        totals[part][slot] = sum;
        __syncthreads();
        sum = 0;
        for (int earlier = 0; earlier < part; earlier++)
            sum += totals[earlier][slot];
    }
    for (Index i = begin; i < end; i++) {
        Result next = sum + load_element(input + position(i) * INPUT_STEP);
        store_element(output + position(i) * OUTPUT_STEP, EXCLUSIVE ? sum : next);
        sum = next;
    }
}
