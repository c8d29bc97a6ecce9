/* GroupNorm, on the image itself: standardises each group of neighbouring channels over all its
 * pixels. Only cv_recognise_groups makes it. */
#pragma once

#include "ops/normalize.h"

typedef struct {
    cv_normalize_attrs normalize; /* first, so that kernels read both operators alike; no axes */
    int64_t groups;
} cv_normalize_groups_attrs;

extern const cv_op cv_normalize_groups_op;

/* The node's image as [N, groups, channels in each, pixels]. */
cv_shape cv_grouped_shape(const cv_node *node);
