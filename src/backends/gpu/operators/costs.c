#include "backends/gpu/operators/costs.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/settings.h"

enum {
    SLAB_FLOPS = 2 * 64 * 32,
    INTEGER_LANES = 64,    /* of every card's multiprocessor, for products and for dp4a */
    OLDEST_WITH_DP4A = 72, /* as in kernels/intrinsics/cuda.cuh. MUSA's numbers are all lower */
    IMITATED_DP4A = 6,     /* instructions: four products, and a share of the unpacking */
};

typedef struct {
    int architecture;
    cv_gpu_rates rates;
    const cv_gpu_coefficients *costs;
} profile;

/* A T4, an A100, an A10, an L40S, an H100, a B200 and an RTX PRO 6000. */
static const profile profiles[] = {
    {75, {1400, 1024, 0, 128, 5.5}, &cv_turing_costs},
    {80, {1400, 2048, 0, 128, 10}, &cv_mma_costs},
    {86, {1700, 1024, 0, 256, 5}, &cv_mma_costs},
    {89, {2400, 1024, 0, 256, 2.5}, &cv_mma_costs},
    {90, {1750, 2600, 4096, 256, 12}, &cv_wgmma_costs},
    {100, {1900, 2048, 0, 256, 27}, &cv_mma_costs},
    {120, {2600, 1024, 0, 256, 3.6}, &cv_mma_costs},
};

static void take_own_profile(const cv_gpu_info *gpu, cv_gpu_traits *traits) {
    for (int i = 0; i < CV_COUNT(profiles); i++)
        if (i == 0 || profiles[i].architecture <= gpu->architecture)
            traits->rates = profiles[i].rates;
    /* These sum in fp32 at half the rate, and those have the instructions but no tensor cores. */
    if (strstr(gpu->name, "GeForce"))
        traits->rates.mma_flops /= 2;
    if (strstr(gpu->name, "GTX"))
        traits->rates.mma_flops = traits->rates.fma_flops;
    traits->costs = cv_gpu_has(gpu, CV_WARPGROUP_MMA) ? cv_wgmma_costs
                    : cv_gpu_has(gpu, CV_WARP_MMA) && !cv_gpu_has(gpu, CV_ASYNC_COPY)
                        ? cv_turing_costs
                        : cv_mma_costs;
}

cv_status cv_describe_traits(const cv_gpu_info *gpu, cv_gpu_traits *traits) {
    *traits = (cv_gpu_traits){.gpu = gpu};
    take_own_profile(gpu, traits);
    const char *asked = cv_setting("CONVOLT_GPU_PROFILE");
    for (int i = 0; asked && i < CV_COUNT(profiles); i++) {
        char name[16];
        snprintf(name, sizeof name, "sm_%d", profiles[i].architecture);
        if (strcmp(asked, name) == 0) {
            *traits = (cv_gpu_traits){gpu, profiles[i].rates, *profiles[i].costs, false};
            return CONVOLT_OK;
        }
    }
    return !asked ? CONVOLT_OK
                  : cv_fail(CONVOLT_INVALID_ARGUMENT,
                            "CONVOLT_GPU_PROFILE is \"%s\"; it may be sm_75, sm_80, sm_86, sm_89, "
                            "sm_90, sm_100 or sm_120",
                            asked);
}

static double tensor_flops(const cv_gpu_traits *traits) {
    return fmax(cv_gpu_has(traits->gpu, CV_WARPGROUP_MMA) ? traits->rates.warpgroup_flops : 0,
                traits->rates.mma_flops);
}

bool cv_splits_floats(const cv_gpu_traits *traits) {
    return cv_gpu_has(traits->gpu, CV_WIDE_MMA) &&
           tensor_flops(traits) / 2 / 3 > traits->rates.fma_flops;
}

double cv_tensor_cycles(const cv_gpu_traits *traits) {
    return SLAB_FLOPS / tensor_flops(traits);
}

double cv_product_cycles(const cv_gpu_traits *traits, cv_type sum, bool in_words) {
    if (cv_type_is_float(sum))
        return 2 / traits->rates.fma_flops;
    bool imitates = in_words && traits->gpu->architecture < OLDEST_WITH_DP4A;
    return (imitates ? IMITATED_DP4A : 1.0) / INTEGER_LANES;
}

double cv_kernel_cycles(const cv_gpu_traits *traits, double cycles, double bytes) {
    const cv_gpu_coefficients *costs = &traits->costs;
    double rate = bytes < (double)traits->gpu->l2_bytes / 2
                      ? costs->cached_bytes
                      : costs->memory_share * traits->rates.memory_bytes;
    double moving = bytes / rate / traits->gpu->multiprocessors;
    return costs->launch + fmax(cycles, moving) + costs->memory_contention * fmin(cycles, moving);
}
