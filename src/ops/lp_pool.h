/* The p-norm of each window, or of each whole plane: a composite. */
#pragma once

#include "ops/pool.h"

typedef struct {
    cv_pool_attrs pool; /* its window and ceil mode; first, for importers to fill as any pool's */
    int64_t power;
    bool global;
} cv_lp_pool_attrs;

extern const cv_op cv_lp_pool_op;
