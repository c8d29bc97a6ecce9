/* Composites over the normalize primitive. */
#pragma once

#include "graph/op.h"
#include "ops/normalize.h"

typedef struct {
    cv_normalize_kind kind; /* CV_SOFTMAX or CV_LOG_SOFTMAX */
    int64_t axis;
    bool through_last_axis; /* over every axis from `axis` on */
} cv_softmax_attrs;

extern const cv_op cv_softmax_op;
/* 1 at the first maximum and 0 elsewhere. It ignores the kind. */
extern const cv_op cv_hardmax_op;

/* Standardises over the axes from `axis` on. Inputs: x, and an optional scale and bias, which
 * broadcast. Optional outputs 1 and 2 are the mean and 1 / deviation, in float32. */
typedef struct {
    int64_t axis;
    double epsilon;
    bool mean_cancels; /* see normalize.h */
} cv_layer_norm_attrs;

extern const cv_op cv_layer_norm_op;

/* Standardises each group of channels of each image. Inputs: x [N, C, ...], and an optional scale
 * and bias, with an element for each channel or for each group. */
typedef struct {
    int64_t groups; /* 0: one for each channel, which is instance normalisation */
    double epsilon;
} cv_group_norm_attrs;

extern const cv_op cv_group_norm_op;
