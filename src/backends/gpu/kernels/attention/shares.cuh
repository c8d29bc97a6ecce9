// Where there are few queries, warpgroups each take a share of the keys.
#pragma once
#include "attention/softmax.cuh"

// Leaves all the shares' sums in the first. It overwrites the start of shared memory.
template <int Shares>
DEVICE void join_shares(Running (&running)[2], Sums &sums) {
    const int share = threadIdx.x / 128;
    auto slot = [](int from, int word) -> float & {
        int row = (from - 1) * (4 + 8 * VALUE_STEPS) + word;
        return ((float *)shared_memory())[row * 128 + threadIdx.x % 128];
    };
    __syncthreads();
    if (share > 0) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            slot(share, i) = i < 2 ? running[i].largest : running[i - 2].total;
#pragma unroll
        for (int i = 0; i < 8 * VALUE_STEPS; i++)
            slot(share, 4 + i) = sums[i / 4][i % 4];
    }
    __syncthreads();
    if (share > 0)
        return;
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float earlier = running[row].largest, factors[Shares];
#pragma unroll
        for (int from = 1; from < Shares; from++)
            running[row].largest = fmaxf(running[row].largest, slot(from, row));
        factors[0] = recentre_in_quad(running[row], earlier);
#pragma unroll
        for (int from = 1; from < Shares; from++) {
            factors[from] = running[row].factor_for(slot(from, row));
            running[row].total += factors[from] * slot(from, 2 + row);
        }
#pragma unroll
        for (int i = 0; i < 4 * VALUE_STEPS; i++) {
            int word = i / 2 * 4 + row * 2 + i % 2;
            float &sum = sums[word / 4][word % 4];
            sum *= factors[0];
#pragma unroll
            for (int from = 1; from < Shares; from++)
                sum += factors[from] * slot(from, 4 + word);
        }
    }
}
