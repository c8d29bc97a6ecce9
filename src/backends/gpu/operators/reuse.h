/* Remembers tilings, so that a model whose sizes vary compiles only a few for each layer. */
#pragma once

#include "backends/gpu/operators/method.h"

#define CV_TILING_BUCKETS 256

typedef struct {
    cv_region region;
    struct cv_kept_tiling *buckets[CV_TILING_BUCKETS];
} cv_kept_tilings;

/* Replaces `tiling` with the first that was kept for like layers at a similar size, or else keeps
 * it. */
cv_status cv_reuse_tiling(cv_kept_tilings *kept, const cv_gpu_method *method,
                          const cv_plan_task *task, cv_gpu_validity validity, void *tiling);
