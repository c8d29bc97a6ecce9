// Biases, read as they lie.
//
// Printed ahead of it: HEAD, and the tensors FirstBias and SecondBias.
#pragma once

// Those of HEAD.bias_run keys. Past the last key, this reads the last run again.
DEVICE void load_biases(const Arguments &args, Index row, Index key, float *sums) {
    key = fn_min(key, KEY_COUNT - HEAD.bias_run);
#pragma unroll
    for (int i = 0; i < HEAD.bias_run; i++) {
        sums[i] = 0;
        if constexpr (HEAD.biases > 0)
            sums[i] = FirstBias::load(args, row, key)[i];
        if constexpr (HEAD.biases > 1)
            sums[i] += SecondBias::load(args, row, key)[i];
    }
}
