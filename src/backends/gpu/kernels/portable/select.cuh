// The first pass of a TopK whose k is large. A block finds the best of a run of the line by their
// keys' bytes, from the highest down, and then sorts only those.
#pragma once
#include "portable/topk_entries.cuh"

constexpr int EACH = FAN_IN / THREADS, DIGITS = 6, BINS = 256, GROUP = 16;
typedef unsigned long long Key;

// Keys are larger for entries that come earlier. No two are equal, and none is 0.
DEVICE Key key_of(Result value, int place) {
    unsigned bits;
    if constexpr (is_real<Result>) {
        bits = value == 0 ? 0 : __float_as_uint(value);
        bits = value != value ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
    } else {
        bits = (unsigned)value ^ (Result(-1) < 0 ? 1u << 31 : 0);
    }
    return (Key)(LARGEST ? bits : ~bits) << 16 | (0xffff - place);
}

// The bin of the `wanted`-th key from the top. Those in the bins above it are no longer wanted.
DEVICE int find_bin(const int *counts, int &wanted) {
    int found = 0, above = 0;
#pragma unroll
    for (int bin = GROUP - 1, seen = 0; bin >= 0; seen += counts[bin--])
        if (seen < wanted)
            found = bin, above = seen;
    wanted -= above;
    return found;
}

// The least of the best `wanted` keys, less any digits that are not needed to tell it from the
// rest.
DEVICE Key find_threshold(const Key (&keys)[EACH], int wanted) {
    __shared__ int counts[DIGITS][BINS], group_counts[BINS / GROUP];
    for (int i = threadIdx.x; i < DIGITS * BINS; i += THREADS)
        counts[i / BINS][i % BINS] = 0;
    __syncthreads();
    Key prefix = 0;
    for (int digit = DIGITS - 1;; digit--) {
#pragma unroll
        for (Key key : keys)
            if (Key high = key >> 8 * digit; key != 0 && high >> 8 == prefix)
                atomicAdd(&counts[digit][high % BINS], 1);
        __syncthreads();
        if (threadIdx.x < BINS / GROUP) {
            int total = 0;
            for (int bin = 0; bin < GROUP; bin++)
                total += counts[digit][threadIdx.x * GROUP + bin];
            group_counts[threadIdx.x] = total;
        }
        __syncthreads();
        int bin = find_bin(group_counts, wanted) * GROUP;
        bin += find_bin(&counts[digit][bin], wanted);
        prefix = prefix << 8 | bin;
        if (counts[digit][bin] == wanted)
            return prefix << 8 * digit;
    }
}

KERNEL(THREADS, 1)(const Arguments args) {
    __shared__ Key best[MOST_SELECTED];
    __shared__ int found;
    start_dependents();
    wait_for_inputs();
    Index line = (int)blockIdx.x;
    const Index run = take_coordinate(line, MERGED_RUNS), first = run * FAN_IN;
    const int length = (int)fn_min(Index(FAN_IN), SIZE - first),
              kept = (int)fn_min(MERGED_KEPT, Index(length));
    Key keys[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        int place = i * THREADS + threadIdx.x;
        Result value = read_entry(args, line, first + min(place, length - 1), 0).value;
        keys[i] = place < length ? key_of(value, place) : 0;
    }
    if (threadIdx.x == 0)
        found = 0;
    const Key threshold = find_threshold(keys, kept);
#pragma unroll
    for (Key key : keys)
        if (key != 0 && key >= threshold)
            best[atomicAdd(&found, 1)] = key;
    __syncthreads();
    for (int i = threadIdx.x; i < kept; i += THREADS) {
        const Key own = best[i];
        const Entry entry = read_entry(args, line, first + (0xffff - (int)(own & 0xffff)), 0);
        int place = 0;
#pragma unroll 8
        for (int other = 0; other < kept; other++)
            place += best[other] > own;
        write_entry(args, line, run, place, entry);
    }
}
