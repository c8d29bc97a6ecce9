// Uses what portable kernels rely on: arguments, both kinds of shared memory, a barrier across
// warps, vector access, fp16 conversion, NaN, and the host's pinned memory.

struct Arguments {
    const float4 *input;
    float *output;
    float scale;
};

KERNEL(THREADS, 1)(Arguments arguments) {
    __shared__ float sums[THREADS];
    half *halves = (half *)shared_memory();
    int own = threadIdx.x, mirrored = THREADS - 1 - own, first = blockIdx.x * THREADS;

    float4 values = arguments.input[first + own];
    sums[own] = fmaf(values.x, arguments.scale, values.y);
    halves[own] = float_to_half(values.z);
    __syncthreads();
    float nan = max_or_nan(values.w, 0);
    arguments.output[first + own] =
        nan != nan ? sums[mirrored] + half_to_float(halves[mirrored]) : 0;
}
