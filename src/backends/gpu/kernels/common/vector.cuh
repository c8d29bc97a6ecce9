// Neighbouring channels in registers, and their loads and stores.
#pragma once
#include "common/bytes.cuh"

// Indexing gives the type that is computed with.
template <class Stored, int LANES>
struct Vector {
    Stored parts[LANES];

    DEVICE Stored operator[](int lane) const {
        return parts[lane];
    }
    DEVICE void set(int lane, Stored value) {
        parts[lane] = value;
    }
    DEVICE Stored stored(int lane) const {
        return parts[lane];
    }
    template <class Computed>
    static DEVICE Vector from(const Computed (&values)[LANES]) {
        Vector vector;
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            vector.parts[lane] = values[lane];
        return vector;
    }
};

// Halves stay in pairs, to fill their registers.
template <int LANES>
struct Vector<half, LANES> {
    unsigned parts[(LANES + 1) / 2];

    DEVICE float operator[](int lane) const {
        float low, high;
        unpack_halves(parts[lane / 2], low, high);
        return lane % 2 ? high : low;
    }
    // The lanes of a pair are set in order.
    DEVICE void set(int lane, half value) {
        parts[lane / 2] = lane % 2 ? parts[lane / 2] | (unsigned)value.bits << 16 : value.bits;
    }
    DEVICE half stored(int lane) const {
        return half{(unsigned short)(parts[lane / 2] >> lane % 2 * 16)};
    }
    static DEVICE Vector from(const float (&values)[LANES]) {
        Vector vector;
#pragma unroll
        for (int lane = 0; lane < LANES; lane += 2)
            vector.parts[lane / 2] = pack_halves(values[lane], values[(lane + 1) % LANES]);
        return vector;
    }
};

// Bytes stay in fours. Floats are rounded to them, and saturate.
template <int LANES>
struct Vector<unsigned char, LANES> {
    unsigned parts[(LANES + 3) / 4];

    DEVICE unsigned char operator[](int lane) const {
        return parts[lane / 4] >> lane % 4 * 8;
    }
    DEVICE float biased(int lane) const {
        return biased_byte(parts[lane / 4], lane % 4);
    }
    DEVICE void set(int lane, unsigned char value) {
        parts[lane / 4] = with_byte(parts[lane / 4], lane % 4, value);
    }
    DEVICE unsigned char stored(int lane) const {
        return (*this)[lane];
    }
    template <class Computed>
    static DEVICE Vector from(const Computed (&values)[LANES]) {
        Vector vector;
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
            if constexpr (!is_real<Computed>)
                vector.set(lane, values[lane]);
            else if (lane % 4 == 0)
                vector.parts[lane / 4] =
                    pack_bytes(values[lane], values[(lane + 1) % LANES], values[(lane + 2) % LANES],
                               values[(lane + 3) % LANES]);
        }
        return vector;
    }
};

// So do float8s, which are converted two at a time.
template <int LANES>
struct Vector<Float8, LANES> {
    unsigned parts[(LANES + 3) / 4];

    DEVICE float operator[](int lane) const {
        float low, high;
        unpack_float8s(parts[lane / 4] >> (lane & 2) * 8, low, high);
        return lane % 2 ? high : low;
    }
    DEVICE void set(int lane, Float8 value) {
        parts[lane / 4] = with_byte(parts[lane / 4], lane % 4, value.bits);
    }
    DEVICE Float8 stored(int lane) const {
        return Float8{(unsigned char)(parts[lane / 4] >> lane % 4 * 8)};
    }
    static DEVICE Vector from(const float (&values)[LANES]) {
        auto pair = [&](int lane) -> unsigned {
            return pack_float8s(values[lane % LANES], values[(lane + 1) % LANES]);
        };
        Vector vector;
#pragma unroll
        for (int lane = 0; lane < LANES; lane += 4)
            vector.parts[lane / 4] = pair(lane) | pair(lane + 2) << 16;
        return vector;
    }
};

// What a convolution reads outside its image: zeros, or for bytes their zero point.
template <class Stored, int LANES>
DEVICE void fill_with_zero(Vector<Stored, LANES> &vector, unsigned) {
    vector = {};
}

template <int LANES>
DEVICE void fill_with_zero(Vector<unsigned char, LANES> &vector, unsigned zero) {
#pragma unroll
    for (unsigned &word : vector.parts)
        word = zero * 0x01010101u;
}

// RUN lanes that move in one aligned access.
template <class Stored, int RUN>
struct alignas(RUN * sizeof(Stored)) AlignedRun {
    Vector<Stored, RUN> lanes;
    static constexpr int PARTS = sizeof(lanes.parts) / sizeof(lanes.parts[0]);
};

template <class Stored, int RUN>
constexpr bool IS_HALF_A_PART = sizeof(Vector<Stored, RUN>) > RUN * sizeof(Stored);

template <int RUN, class Stored, int LANES>
DEVICE void load_run(Vector<Stored, LANES> &vector, int first, const Stored *address) {
    if constexpr (RUN == 1) {
        vector.set(first, *address);
    } else if constexpr (IS_HALF_A_PART<Stored, RUN>) {
        unsigned pair = *(const unsigned short *)address, &word = vector.parts[first / 4];
        word = first % 4 ? word | pair << 16 : pair;
    } else {
        AlignedRun<Stored, RUN> run = *(const AlignedRun<Stored, RUN> *)address;
#pragma unroll
        for (int part = 0; part < run.PARTS; part++)
            vector.parts[first / RUN * run.PARTS + part] = run.lanes.parts[part];
    }
}

template <int RUN, class Stored, int LANES>
DEVICE void store_run(const Vector<Stored, LANES> &vector, int first, Stored *address) {
    if constexpr (RUN == 1) {
        *address = vector.stored(first);
    } else if constexpr (IS_HALF_A_PART<Stored, RUN>) {
        *(unsigned short *)address = vector.parts[first / 4] >> first % 4 * 8;
    } else {
        AlignedRun<Stored, RUN> run;
#pragma unroll
        for (int part = 0; part < run.PARTS; part++)
            run.lanes.parts[part] = vector.parts[first / RUN * run.PARTS + part];
        *(AlignedRun<Stored, RUN> *)address = run;
    }
}

// Loads the first `count` lanes, `stride` elements apart, and zeroes the rest.
template <int LANES, int RUN, class Stored>
DEVICE Vector<Stored, LANES> load_lanes(const Stored *address, Index stride, Index count) {
    Vector<Stored, LANES> vector = {};
#pragma unroll
    for (int first = 0; first < LANES; first += RUN) {
        if (first + RUN <= count) {
            load_run<RUN>(vector, first, address + first * stride);
            continue;
        }
#pragma unroll
        for (int lane = first; lane < first + RUN - 1; lane++)
            if (lane < count)
                vector.set(lane, address[lane]);
    }
    return vector;
}

template <int LANES, int RUN, class Stored>
DEVICE Vector<Stored, LANES> load_whole(const Stored *address, Index stride = 1, Index = 0) {
    return load_lanes<LANES, RUN>(address, stride, LANES);
}

template <int LANES, int RUN, class Stored>
DEVICE void store_lanes(Stored *address, Index stride, Index count,
                        const Vector<Stored, LANES> &vector) {
#pragma unroll
    for (int first = 0; first < LANES; first += RUN) {
        if (first + RUN <= count) {
            store_run<RUN>(vector, first, address + first * stride);
            continue;
        }
#pragma unroll
        for (int lane = first; lane < first + RUN - 1; lane++)
            if (lane < count)
                address[lane] = vector.stored(lane);
    }
}

template <int LANES, int RUN, class Stored, class Computed>
DEVICE void store_lanes(Stored *address, Index stride, Index count,
                        const Computed (&values)[LANES]) {
    store_lanes<LANES, RUN>(address, stride, count, Vector<Stored, LANES>::from(values));
}

template <int LANES, int RUN, class Stored, class Values>
DEVICE void store_whole(Stored *address, Index stride, const Values &values) {
    store_lanes<LANES, RUN>(address, stride, LANES, values);
}

// One element, as the type that is computed with.
template <class Stored>
DEVICE auto load_element(const Stored *address) {
    return load_whole<1, 1>(address)[0];
}

template <class Stored, class Computed>
DEVICE void store_element(Stored *address, Computed value) {
    const Computed values[1] = {value};
    store_lanes<1, 1>(address, 1, 1, values);
}

// The members of a struct of steps that follow from its `at(args, subject, lane)`.
#define STEPS_ON_VECTORS(LANES)                                                                    \
    template <class Value>                                                                         \
    DEVICE void apply(const Arguments &args, Value(&values)[LANES]) const {                        \
        _Pragma("unroll") for (int lane = 0; lane < LANES; lane++) {                               \
            values[lane] = at(args, values[lane], lane);                                           \
        }                                                                                          \
    }                                                                                              \
    template <class Subject>                                                                       \
    DEVICE Results results(const Arguments &args, const Subject(&subjects)[LANES]) const {         \
        decltype(at(args, subjects[0], 0)) values[LANES];                                          \
        _Pragma("unroll") for (int lane = 0; lane < LANES; lane++) {                               \
            values[lane] = at(args, subjects[lane], lane);                                         \
        }                                                                                          \
        return Results::from(values);                                                              \
    }

#if HAS_WARP_MMA
// The four threads of a quad start bringing Count elements into the L2 cache.
template <int Count, class Stored>
DEVICE void prefetch_row(const Stored *row) {
    constexpr int BYTES = Count * sizeof(Stored), FETCH_BYTES = 64;
#pragma unroll
    for (int first = 0; first < BYTES; first += 4 * FETCH_BYTES)
        if (int at = first + threadIdx.x % 4 * FETCH_BYTES; at < BYTES)
            prefetch_to_l2((const char *)row + at);
}

template <class Tensor, int Count>
DEVICE void prefetch_operand(const Arguments &args, Index row, Index channel) {
    if (Tensor::stride(args) == 1)
        prefetch_row<Count>(Tensor::data(args) + Tensor::row_offset(args, row) + channel);
}
#endif
