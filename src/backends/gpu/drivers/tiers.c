#include "backends/gpu/drivers/tiers.h"

#include <limits.h>
#include <string.h>

#include "base/numbers.h"
#include "base/settings.h"

enum {
    TURING = CV_WARP_MMA,
    AMPERE = TURING | CV_WIDE_MMA | CV_PAIRED_MATH | CV_ASYNC_COPY,
    ADA = AMPERE | CV_FP8_MMA,
    BLACKWELL = ADA | CV_BULK_COPY | CV_CLUSTERS | CV_DEPENDENT_LAUNCH,
    HOPPER = BLACKWELL | CV_WARPGROUP_MMA,
};

typedef struct {
    const char *name;
    int architecture;
    unsigned capabilities;
    int shared_bytes;
} tier;

static const tier tiers[] = {
    {"portable", 0, 0, INT_MAX},           {"sm_75", 75, TURING, 64 << 10},
    {"sm_80", 80, AMPERE, 163 << 10},      {"sm_86", 86, AMPERE, 99 << 10},
    {"sm_89", 89, ADA, 99 << 10},          {"sm_90", 90, HOPPER, 227 << 10},
    {"sm_100", 100, BLACKWELL, 227 << 10}, {"sm_120", 120, BLACKWELL, 99 << 10},
};

void cv_set_nvidia_tier(cv_gpu_info *info) {
    for (int i = 0; i < CV_COUNT(tiers) && tiers[i].architecture <= info->architecture; i++) {
        info->tier = tiers[i].name;
        info->capabilities = tiers[i].capabilities;
    }
}

/* The name stays the card's own unless the card can do all that the tier does. */
static void lower(cv_gpu_info *info, const tier *asked) {
    if ((asked->capabilities & ~info->capabilities) == 0)
        info->tier = asked->name;
    info->capabilities &= asked->capabilities;
    info->shared_bytes = (int)cv_min(info->shared_bytes, asked->shared_bytes);
}

cv_status cv_lower_tier_if_asked(cv_gpu_info *info) {
    const char *asked = cv_setting("CONVOLT_GPU_TIER");
    if (!asked)
        return CONVOLT_OK;
    for (int i = 0; i < CV_COUNT(tiers); i++) {
        if (strcmp(asked, tiers[i].name) == 0) {
            lower(info, &tiers[i]);
            return CONVOLT_OK;
        }
    }
    return cv_fail(CONVOLT_INVALID_ARGUMENT,
                   "CONVOLT_GPU_TIER is \"%s\"; it may be portable, sm_75, sm_80, sm_86, sm_89, "
                   "sm_90, sm_100 or sm_120",
                   asked);
}
