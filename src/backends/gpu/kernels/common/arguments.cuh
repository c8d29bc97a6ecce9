// Every kernel's parameter, and the integers that index tensors.
#pragma once

#if WIDE_INDICES
typedef long long Index;
typedef unsigned long long UnsignedIndex;
#else
typedef int Index;
typedef unsigned UnsignedIndex;
#endif

// The host's printed definitions say what each entry means.
struct Arguments {
    char *pointers[POINTER_COUNT];
#if SIZE_COUNT > 0
    long long sizes[SIZE_COUNT];
#endif
};

DEVICE double double_from_bits(unsigned long long bits) {
    return __longlong_as_double((long long)bits);
}

// Divisors of indices that are not negative. One that is an argument comes with a multiplier and
// a shift from the host, since a GPU has no instruction that divides.
template <int VALUE>
struct FixedDivisor {
    DEVICE operator int() const {
        return VALUE;
    }
    friend DEVICE Index operator/(Index index, FixedDivisor) {
        return (UnsignedIndex)index / VALUE;
    }
    friend DEVICE Index operator%(Index index, FixedDivisor) {
        return (UnsignedIndex)index % VALUE;
    }
};

struct Divisor {
    int value, shift;
    unsigned multiplier;

    DEVICE Divisor(long long size, long long magic)
        : value((int)size), shift((int)(magic >> 32)), multiplier((unsigned)magic) {}
    DEVICE operator int() const {
        return value;
    }
    friend DEVICE int operator/(int index, Divisor by) {
        return (__umulhi(index, by.multiplier) + index) >> by.shift;
    }
    friend DEVICE int operator%(int index, Divisor by) {
        return index - index / by * by.value;
    }
};

// Splits off the fastest coordinate of a row-major index.
template <class Size>
DEVICE Index take_coordinate(Index &index, Size size) {
    Index rest = index / size, coordinate = index - rest * size;
    index = rest;
    return coordinate;
}

DEVICE bool is_within(Index coordinate, Index size) {
    return (UnsignedIndex)coordinate < (UnsignedIndex)size;
}

DEVICE Index thread_in_grid() {
    return (Index)blockIdx.x * THREADS + (int)threadIdx.x;
}

// Which of `count` parts of a tensor comes `number`th. A kernel starts with the rows that its
// input's maker ended on, since those are still in the L2 cache.
DEVICE Index in_turn([[maybe_unused]] const Arguments &args, Index number, Index count) {
    return GOES_BACKWARDS ? count - 1 - number : number;
}

DEVICE Index step_in_turn([[maybe_unused]] const Arguments &args, Index step) {
    return GOES_BACKWARDS ? -step : step;
}

DEVICE Index block_in_turn(const Arguments &args) {
    return in_turn(args, (int)blockIdx.x, (int)gridDim.x);
}
