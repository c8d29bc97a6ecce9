// Writes by index, into a copy. A first launch threads each row's updates into a list. In the
// second, every element has one thread, which applies those updates in their own order, so the
// order of the list changes nothing.
//
// HEADS has a counter for each row, and LINKS an entry for each update. Both hold an update's
// number plus one, or 0 for none. Where updates replace, only the last is kept.
#pragma once

#if STAGE == LINKING
DEVICE void run(const Arguments &args, Index update) {
    if (update >= UPDATE_COUNT)
        return;
    long long row = INDICES[update * INDICES_STEP_0];
    row += row < 0 ? ROWS : 0;
    if (row < 0 || row >= ROWS)
        REPORT_BAD_INDEX();
    else if (REPLACES)
        atomicMax(HEADS + row, (int)update + 1);
    else
        LINKS[update] = atomicExch(HEADS + row, (int)update + 1);
}
#elif STAGE == CLEARING
DEVICE void run(const Arguments &args, Index row) {
    if (row < ROWS)
        HEADS[row] = 0;
}
#else
// Each visit walks the list again. For a long one it is quicker to search the indices.
template <class Visit>
DEVICE void visit_in_order(const Arguments &args, Index row, int head, Visit visit) {
    int length = 0, first = head, last = head;
    for (int at = head; at; at = LINKS[at - 1])
        length++, first = min(first, at), last = max(last, at);
    // A step along the list waits for the one before, as a step of the search does not.
    if (2.0f * length * length > last - first) {
#pragma unroll 4
        for (Index update = first - 1; update < last; update++)
            if (long long index = INDICES[update * INDICES_STEP_0];
                index == row || index == row - ROWS)
                visit(update);
        return;
    }
    for (int current = first; current < last;) {
        visit(current - 1);
        int next = last;
        for (int at = head; at; at = LINKS[at - 1])
            next = at > current ? min(next, at) : next;
        current = next;
    }
    visit(last - 1);
}

DEVICE void run(const Arguments &args, Index row) {
    Index column = take_coordinate(row, COLUMNS);
    if (row >= ROWS)
        return;
    Result value = load_element(DATA + row * DATA_STEP_0 + column * DATA_STEP_1);
    auto combine = [&](Index update) {
        value = COMBINE(value, Result(load_element(UPDATES + update * UPDATES_STEP_0 +
                                                   column * UPDATES_STEP_1)));
    };
    if (int head = HEADS[row]) {
        if (REPLACES)
            combine(head - 1);
        else
            visit_in_order(args, row, head, combine);
        if (CLEARS)
            HEADS[row] = 0;
    }
    store_element(OUTPUT + row * OUTPUT_STEP_0 + column * OUTPUT_STEP_1, value);
}
#endif

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    run(args, thread_in_grid());
}
