/* Batch normalisation: a composite of x [N, C, ...], scale, bias, mean and variance, each [C].
 *     y = (x - mean) / sqrt(variance + epsilon) * scale + bias */
#pragma once

#include "graph/op.h"

typedef struct {
    double epsilon;
    double momentum; /* for training only */
} cv_batch_norm_attrs;

extern const cv_op cv_batch_norm_op;

/* Uses the batch's own statistics. Outputs 1 and 2 are the new running mean and variance. */
extern const cv_op cv_training_batch_norm_op;
