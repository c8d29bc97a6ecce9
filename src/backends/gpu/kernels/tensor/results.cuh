// Takes a thread's sums through an epilogue, a vector of 8 channels at a time.
#pragma once
#include "tensor/product.cuh"

struct EveryVector {
    DEVICE bool operator()(int, int) const {
        return true;
    }
};

// The operands of all the vectors that a thread holds, so that their loads are in flight together.
template <class Steps, int Tiles, int Columns>
struct TileEpilogue {
    static constexpr int GROUPS = Columns / GROUP_COLUMNS;
    typename Steps::Constants constants[GROUPS];
    typename Steps::Operands operands[Tiles][GROUPS][2];
    int first_channel, end_channel;

    DEVICE TileEpilogue(int first, int end)
        : first_channel(first + quad_lane() * 8), end_channel(end) {}

    DEVICE int channel(int group) const {
        return first_channel + group * GROUP_COLUMNS;
    }

    DEVICE void fetch_constants(const Arguments &args, int group) {
        if (channel(group) < end_channel)
            constants[group].fetch_constants(args, channel(group));
    }

    DEVICE void fetch_constants(const Arguments &args) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++)
            fetch_constants(args, group);
    }

    // wanted(group, row) says which vectors are this thread's to finish.
    template <class Pixels, class Wanted, class Visit>
    DEVICE void for_each_vector(const Pixels &pixels, Wanted wanted, int group, Visit visit) {
#pragma unroll
        for (int i = 0; i < 2 * Tiles; i++)
            if (wanted(group, i % 2) && channel(group) < end_channel &&
                pixels[i / 2][i % 2].out_row >= 0)
                visit(i / 2, i % 2, pixels[i / 2][i % 2].out_row);
    }

    template <class Pixels, class Wanted>
    DEVICE void fetch(const Arguments &args, const Pixels &pixels, Wanted wanted) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++)
            for_each_vector(pixels, wanted, group, [&](int tile, int row, Index out_row) {
                operands[tile][group][row].fetch(args, out_row, channel(group));
            });
    }

    DEVICE void apply(int tile, int group, int row, float (&values)[8]) const {
        Steps{constants[group], operands[tile][group][row]}.apply(values);
    }

    // The operands have been fetched. Constants fetched only now take fewer registers.
    template <class Target, bool FetchesConstants = false, class Pixels>
    DEVICE void store(const Arguments &args, const Pixels &pixels,
                      const Sums<Columns> (&sums)[Tiles]) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            if (FetchesConstants)
                fetch_constants(args, group);
            for_each_vector(pixels, EveryVector(), group, [&](int tile, int row, Index out_row) {
                float values[8];
                sums[tile].read(group, row, values);
                apply(tile, group, row, values);
                Target::store(args, out_row, channel(group), values);
            });
        }
    }
};

// Starts bringing the operands of Columns channels into the L2 cache, a line for each thread.
template <class Steps, int Columns, class Pixel, int Tiles>
DEVICE void prefetch_operands(const Arguments &args, const Pixel (&pixels)[Tiles][2], int first,
                              int end) {
#pragma unroll
    for (int i = 0; i < (Columns + 4 * VECTOR_LANES * 8 - 1) / (4 * VECTOR_LANES * 8) * 2 * Tiles; i++) {
        int column = (i / (2 * Tiles) * 4 + quad_lane()) * VECTOR_LANES * 8;
        Index row = pixels[i / 2 % Tiles][i % 2].out_row;
        if (column < Columns && first + column < end && row >= 0)
            Steps::Operands::prefetch(args, row, first + column);
    }
}
