// Vectors of the type that is computed with, in memory of our own that is aligned for them.
#pragma once

typedef Vector<Result, 4> Four;
constexpr int FOUR_RUN = 16 / sizeof(Result);

DEVICE Four load_four(const Result *address) {
    return load_whole<4, FOUR_RUN>(address);
}

DEVICE void store_four(Result *address, const Result (&values)[4]) {
    store_lanes<4, FOUR_RUN>(address, 1, 4, values);
}
