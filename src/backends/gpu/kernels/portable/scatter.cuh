// Writes by index, into a copy. Every element has one thread, which copies it and then applies its
// updates in order. A block owns a range of rows, and skips the batches of indices that miss it.
#pragma once

constexpr int ROW_SLOTS = THREADS / BLOCK_COLUMNS, BATCH = 4 * THREADS;

// Finds the row of each update of a batch within the block's range, or -1. Sets `any` if one is in.
DEVICE void read_batch(const Arguments &args, Index first_update, Index first_row, Index row_count,
                       Index *rows, bool &any) {
#pragma unroll
    for (int i = threadIdx.x; i < BATCH; i += THREADS) {
        Index update = first_update + i;
        long long index = update < UPDATE_COUNT ? INDICES[update * INDICES_STEP_0] : ROWS;
        index += index < 0 ? ROWS : 0;
        if (blockIdx.x == 0 && update < UPDATE_COUNT && (index < 0 || index >= ROWS))
            REPORT_BAD_INDEX();
        bool is_owned = index >= first_row && index < first_row + row_count;
        rows[i] = is_owned ? Index(index) - first_row : -1;
        if (is_owned)
            any = true;
    }
}

KERNEL(THREADS, 1)(const Arguments args) {
    __shared__ Index rows[BATCH];
    __shared__ bool any;
    start_dependents();
    wait_for_inputs();
    Index block = blockIdx.x, slot = threadIdx.x / BLOCK_COLUMNS;
    Index column =
        take_coordinate(block, COLUMN_BLOCKS) * BLOCK_COLUMNS + threadIdx.x % BLOCK_COLUMNS;
    Index first_row = block * BLOCK_ROWS, row_count = fn_min(BLOCK_ROWS, ROWS - first_row);
    auto *output = OUTPUT + first_row * OUTPUT_STEP_0 + column * OUTPUT_STEP_1;
    for (Index row = slot; column < COLUMNS && row < row_count; row += ROW_SLOTS) {
        Result value = load_element(DATA + (first_row + row) * DATA_STEP_0 + column * DATA_STEP_1);
        store_element(output + row * OUTPUT_STEP_0, value);
    }

    for (Index first = 0; first < UPDATE_COUNT; first += BATCH) {
        if (threadIdx.x == 0)
            any = false;
        __syncthreads();
        read_batch(args, first, first_row, row_count, rows, any);
        __syncthreads();
        int count = any && column < COLUMNS ? fn_min(UPDATE_COUNT - first, Index(BATCH)) : 0;
        for (int i = 0; i < count; i++) {
            if (rows[i] < 0 || rows[i] % ROW_SLOTS != slot)
                continue;
            auto *target = output + rows[i] * OUTPUT_STEP_0;
            Result update =
                load_element(UPDATES + (first + i) * UPDATES_STEP_0 + column * UPDATES_STEP_1);
            store_element(target, Result(COMBINE(Result(load_element(target)), update)));
        }
        __syncthreads();
    }
}
