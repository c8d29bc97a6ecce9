// The order of a convolution's depth, in 16-byte vectors of channels: a run of vectors goes through
// all the taps before the next run begins, so that neighbouring taps find it in the L1 cache.
#pragma once

struct DepthPosition {
    int tap, vector;
};

template <class RunSize, class TapCount>
DEVICE DepthPosition locate_vector(Index depth, RunSize run_vectors, TapCount taps) {
    Index within_run = take_coordinate(depth, run_vectors), tap = take_coordinate(depth, taps);
    return {(int)tap, (int)(depth * run_vectors + within_run)};
}
