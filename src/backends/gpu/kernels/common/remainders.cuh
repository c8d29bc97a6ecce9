// Halves that keep what rounding took from them, so that a long chain of sums loses next to
// nothing. A remainder is one byte: the sign, exponent and first two bits of a half.
#pragma once

// Brings remainders to the size of their halves, and so clear of subnormals.
constexpr float REMAINDER_SCALE = 0x1p11f;

template <int LANES>
struct RefinedHalves : Vector<half, LANES> {
    typedef Vector<half, LANES> Halves;
    Vector<unsigned char, LANES> remainders;

    DEVICE float operator[](int lane) const {
        float pair[2];
        unpack_halves(permute_bytes(remainders.parts[lane / 4], 0, lane & 2 ? 0x3424 : 0x1404),
                      pair[0], pair[1]);
        return fmaf(pair[lane % 2], 1 / REMAINDER_SCALE, Halves::operator[](lane));
    }

    static DEVICE RefinedHalves from(const float (&values)[LANES]) {
        RefinedHalves vector = {Halves::from(values)};
        auto lost = [&](int lane) {
            return (values[lane % LANES] - vector.Halves::operator[](lane % LANES)) *
                   REMAINDER_SCALE;
        };
#pragma unroll
        for (int lane = 0; lane < LANES; lane += 4)
            vector.remainders.parts[lane / 4] =
                permute_bytes(pack_halves(lost(lane), lost(lane + 1)),
                              pack_halves(lost(lane + 2), lost(lane + 3)), 0x7531);
        return vector;
    }
};

// A tensor of them. The two parts have the same strides.
template <class Halves, class Remainders, int LANES>
struct Refined : Halves {
    typedef RefinedHalves<LANES> Loaded;

    static DEVICE Loaded load_at(const Arguments &args, Index offset, Index channel) {
        return {Halves::load_at(args, offset, channel), Remainders::load_at(args, offset, channel)};
    }
    static DEVICE Loaded load(const Arguments &args, Index row, Index channel) {
        return load_at(args, Halves::row_offset(args, row), channel);
    }
    static DEVICE void store(const Arguments &args, Index row, Index channel,
                             const Loaded &vector) {
        Halves::store(args, row, channel, vector);
        Remainders::store(args, row, channel, vector.remainders);
    }
    static DEVICE void store(const Arguments &args, Index row, Index channel,
                             const float (&values)[LANES]) {
        store(args, row, channel, Loaded::from(values));
    }
};
