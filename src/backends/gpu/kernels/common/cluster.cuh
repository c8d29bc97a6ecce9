// Exchanges between the blocks of a cluster.
#pragma once
#include "intrinsics/clusters.cuh"

// Readies `barrier` for `bytes` from the cluster. No block may send before its cluster_wait().
DEVICE void open_inbox(Barrier *barrier, int bytes) {
    if (threadIdx.x == 0) {
        init_barrier(barrier, 1);
        publish_barriers();
    }
    __syncthreads();
    if (threadIdx.x == 0)
        arrive_expecting(barrier, bytes);
    cluster_arrive();
}
