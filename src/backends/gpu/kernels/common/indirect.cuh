// Tensors that a kernel reaches through another node. Direct is the tensor on its far side.
#pragma once

// Row r lies at Places::of(r).
template <class Direct, class Places>
struct MovedRows : Direct {
    static DEVICE Index row_offset(const Arguments &args, Index row) {
        return Direct::row_offset(args, Places::of(args, row));
    }
    static DEVICE auto load(const Arguments &args, Index row, Index channel) {
        return Direct::load(args, Places::of(args, row), channel);
    }
    template <class Values>
    static DEVICE void store(const Arguments &args, Index row, Index channel,
                             const Values &values) {
#if HAS_WARP_MMA
        // Seeing it step through a loop, NVRTC would take the vector apart into four stores.
        int opaque = (int)channel;
        asm volatile("" : "+r"(opaque));
        channel = opaque;
#endif
        Direct::store(args, Places::of(args, row), channel, values);
    }
};

// Of a row that is read through a LayerNorm. See tensor/norm_sums.cuh.
struct RowMoments {
    float mean, scale;
};

// The operands of steps that read through one derive from those. Others have no use for them.
DEVICE void give_moments(RowMoments *operands, RowMoments moments) {
    *operands = moments;
}

DEVICE void give_moments(void *, RowMoments) {}

// The two cells of an axis that a linear resize blends. Where one is enough it stands twice, since
// a weight of zero would turn an infinity into NaN.
struct CellPair {
    Index cells[2];
    float weights[2];

    DEVICE CellPair(float coordinate, Index size) {
        coordinate = fminf(fmaxf(coordinate, 0), (float)(size - 1));
        cells[0] = (Index)coordinate;
        float part = coordinate - (float)cells[0];
        cells[1] = cells[0] + (part > 0);
        weights[1] = part > 0 ? part : 0.5f;
        weights[0] = 1 - weights[1];
    }
};

// Y and X have the `size` of an axis and its `source_size`, and place a cell in the source.
template <class Y, class X>
struct ResizedPlaces {
    static DEVICE Index of(const Arguments &args, Index image, Index y, Index x) {
        return (image * Y::source_size(args) + y) * X::source_size(args) + x;
    }
    static DEVICE Index of(const Arguments &args, Index row) {
        Index x = take_coordinate(row, X::size(args)), y = take_coordinate(row, Y::size(args));
        return of(args, row, (Index)Y::coordinate(args, y), (Index)X::coordinate(args, x));
    }
};

template <class Direct, class Y, class X, int Lanes>
struct Blended : Direct {
    typedef Vector<float, Lanes> Loaded;

    static DEVICE auto load(const Arguments &args, Index row, Index channel) {
        Index x = take_coordinate(row, X::size(args)), y = take_coordinate(row, Y::size(args));
        const CellPair down(Y::coordinate(args, y), Y::source_size(args));
        const CellPair across(X::coordinate(args, x), X::source_size(args));
        float values[Lanes];
#pragma unroll
        for (int tap = 0; tap < 4; tap++) {
            Index place =
                ResizedPlaces<Y, X>::of(args, row, down.cells[tap / 2], across.cells[tap % 2]);
            auto cell = Direct::load(args, place, channel);
            float weight = down.weights[tap / 2] * across.weights[tap % 2];
#pragma unroll
            for (int lane = 0; lane < Lanes; lane++)
                values[lane] = tap == 0 ? weight * cell[lane] : values[lane] + weight * cell[lane];
        }
        return Loaded::from(values);
    }
};
