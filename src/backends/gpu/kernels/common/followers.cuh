// Results whose kernel also runs a node that reads them. Direct is the result's own tensor. See
// operators/followers.c.
#pragma once

// An elementwise node that reads RUNS runs of LENGTH channels, PERIOD apart, from START on.
template <class Steps, class Output, int START, int LENGTH, int PERIOD, int RUNS>
struct Echo {
    template <class Results>
    static DEVICE void run(const Arguments &args, Index row, int channel, const Results &results) {
        const int run = RUNS > 1 ? (unsigned)(channel - START) / PERIOD : 0;
        const int within = channel - START - run * PERIOD;
        if (channel < START || run >= RUNS || within >= LENGTH)
            return;
        Steps steps;
        steps.fetch_constants(args, within);
        float values[8];
#pragma unroll
        for (int lane = 0; lane < 8; lane++)
            values[lane] = results[lane];
        Output::store(args, row, run * LENGTH + within, steps.results(args, values));
    }
};

template <class Direct, class Follower>
struct Echoed : Direct {
    template <class Results>
    static DEVICE void store(const Arguments &args, Index row, Index channel,
                             const Results &results) {
        Follower::run(args, row, (int)channel, results);
        Direct::store(args, row, channel, results);
    }
};

// Norm has the Steps that follow a LayerNorm, its Output, CHANNELS and epsilon(). It is run by
// tensor/tile_output.cuh.
template <class Direct, class Norm>
struct Normed : Direct {
    typedef Norm FollowingNorm;
};
