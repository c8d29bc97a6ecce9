/* A session of a model to which decoding and suppression were added. Its one input is the images,
 * and its one output that of cv_best_boxes_op. */
#pragma once

#include "detect/family.h"
#include "runtime/session.h"

#define CV_PROOFS_KEPT 61 /* a prime, to spread the shapes */

struct convolt_detector {
    convolt_detector_info info;
    cv_family family;
    cv_region labels;
    convolt_model *source; /* whose names the session borrows */
    convolt_port images, boxes;
    convolt_session *session;
    /* Shapes of batches, each with whether its rows stay apart. */
    _Atomic uint64_t proofs[CV_PROOFS_KEPT];
};
