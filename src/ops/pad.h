/* Padding on any axes. */
#pragma once

#include "ops/axes.h"

/* `a b c` with two cells in front. Amounts beyond the axis keep repeating the pattern. */
typedef enum {
    CV_PAD_CONSTANT,  /* v v a b c */
    CV_PAD_REFLECT,   /* c b a b c */
    CV_PAD_EDGE,      /* a a a b c */
    CV_PAD_WRAP,      /* b c a b c */
    CV_PAD_SYMMETRIC, /* b a a b c */
} cv_pad_mode;

/* The primitive. No amount is negative, and only constant mode pads an empty axis. The fill is
 * `value`, unless there is an input 1: one element of x's type, known only at run time. */
typedef struct {
    cv_pad_mode mode;
    int64_t begin[CV_MAX_RANK], end[CV_MAX_RANK];
    double value;
} cv_pad_attrs;

extern const cv_op cv_pad_op;

/* The cell that `position`, counted from the first input cell, reads; -1 for the fill. */
int64_t cv_pad_source(cv_pad_mode mode, int64_t position, int64_t size);

/* The composite. Inputs: x, amounts (every begin, then every end), an optional fill, and optional
 * axes. Negative amounts crop, before any padding. */
typedef struct {
    cv_pad_mode mode;
} cv_pad_by_attrs;

extern const cv_op cv_pad_by_op;

/* Crops or pads with zeros about the centre, to the sizes of input 1. An odd cell is at the end. */
typedef struct {
    cv_integers axes; /* none means all */
} cv_centre_attrs;

extern const cv_op cv_centre_op;

/* Pads the end of one axis with `fill`, up to `size`. For a specialising builder. */
cv_value *cv_build_lengthened(cv_builder *builder, cv_value *x, int axis, int64_t size,
                              double fill);
