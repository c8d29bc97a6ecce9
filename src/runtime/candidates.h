/* The ways in which a back end could run some nodes as one task. */
#pragma once

#include "base/error.h"

#define CV_TILING_NUMBERS 8

typedef struct {
    char kernel[16];
    int tiling[CV_TILING_NUMBERS]; /* what they mean is the kernel's own business */
    double microseconds;           /* estimated; 0 if the back end has no idea */
    /* Known to beat the candidates that are not favoured, and the same nodes run apart, whatever
     * the estimates say. Only a measurement overrules it. */
    bool is_favoured;
} cv_candidate;

/* Keeps the best that it is offered, in order. */
typedef struct {
    cv_candidate *best;
    int count, capacity;
    /* A measurement will decide, so candidates that the estimates cannot rank are welcome too. */
    bool is_thorough;
    const cv_candidate *wanted; /* if set, it keeps no other */
} cv_candidates;

/* Of equals, the one that was offered first stays ahead. */
void cv_offer(cv_candidates *list, const cv_candidate *candidate);
