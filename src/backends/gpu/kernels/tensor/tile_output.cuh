// Stores a tile's results, and runs any LayerNorm that follows them. A quad then holds whole rows.
#pragma once
#include "tensor/fragments.cuh"

// sum_row(term) adds up term(element) over the thread's part of a row that its quad shares.
template <int Channels, bool AreHalves, class SumRow>
DEVICE RowMoments moments_in_quad(float epsilon, SumRow sum_row) {
    auto sum_in_quad = [&](auto term) {
        float sum = sum_row(term);
        sum += shuffle_xor(sum, 1);
        return sum + shuffle_xor(sum, 2);
    };
    const float sum = sum_in_quad([](float x) { return x; });
    // The second step makes the mean of equal elements exact. Halves add up without rounding.
    float mean = sum * (1.0f / Channels);
    const float missed =
        AreHalves ? fmaf(mean, -Channels, sum) : sum_in_quad([&](float x) { return x - mean; });
    mean += missed * (1.0f / Channels);
    const float squares = sum_in_quad([&](float x) { return (x - mean) * (x - mean); });
    return {mean, rsqrtf(squares * (1.0f / Channels) + epsilon)};
}

template <class Target, class Results, int Tiles, int Groups, class = void>
struct TileOutput {
    DEVICE void store(const Arguments &args, int, int, int, Index out_row, int channel,
                      const Results &results) {
        Target::store(args, out_row, channel, results);
    }

    template <class Pixels>
    DEVICE void finish(const Arguments &, const Pixels &) const {}
};

template <class Target, class Results, int Tiles, int Groups>
struct TileOutput<Target, Results, Tiles, Groups,
                  decltype(void(sizeof(typename Target::FollowingNorm)))> {
    typedef typename Target::FollowingNorm Norm;
    typedef typename Norm::Steps Steps;
    static constexpr bool ARE_HALVES = sizeof(Results) == sizeof(Vector<half, 8>);
    Results held[Tiles][2][Groups] = {};

    DEVICE void store(const Arguments &args, int tile, int group, int row, Index out_row,
                      int channel, const Results &results) {
        Target::store(args, out_row, channel, results);
        held[tile][row][group] = results;
    }

    static DEVICE int channel(int group) {
        return group * GROUP_COLUMNS + quad_lane() * 8;
    }

    static DEVICE bool exists(int group) {
        return (group + 1) * GROUP_COLUMNS <= Norm::CHANNELS || channel(group) < Norm::CHANNELS;
    }

    DEVICE RowMoments moments_of(int tile, int row) const {
        return moments_in_quad<Norm::CHANNELS, ARE_HALVES>(Norm::epsilon(), [&](auto term) {
            float sums[2] = {};
#pragma unroll
            for (int i = 0; i < 8 * Groups; i++)
                if (exists(i / 8))
                    sums[i % 2] += term(held[tile][row][i / 8][i % 8]);
            return sums[0] + sums[1];
        });
    }

    // Whole warps call it. The constants of one group are fetched during the stores of the last.
    template <class Pixels>
    DEVICE void finish(const Arguments &args, const Pixels &pixels) const {
        Steps steps[2];
        steps[0].fetch_constants(args, exists(0) ? channel(0) : 0);
        RowMoments moments[2 * Tiles];
#pragma unroll
        for (int i = 0; i < 2 * Tiles; i++)
            moments[i] = moments_of(i / 2, i % 2);
        TileOutput<typename Norm::Output, typename Steps::Results, Tiles, Groups> output;
#pragma unroll
        for (int group = 0; group < Groups; group++) {
            if (group + 1 < Groups)
                steps[(group + 1) % 2].fetch_constants(args,
                                                       exists(group + 1) ? channel(group + 1) : 0);
#pragma unroll
            for (int i = 0; i < 2 * Tiles; i++) {
                float values[8];
#pragma unroll
                for (int lane = 0; lane < 8; lane++)
                    values[lane] =
                        (held[i / 2][i % 2][group][lane] - moments[i].mean) * moments[i].scale;
                if (const Index out_row = pixels[i / 2][i % 2].out_row;
                    out_row >= 0 && exists(group))
                    output.store(args, i / 2, group, i % 2, out_row, channel(group),
                                 steps[group % 2].results(args, values));
            }
        }
        output.finish(args, pixels);
    }
};
