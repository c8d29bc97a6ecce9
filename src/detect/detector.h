/* A session of a model to which decoding and suppression were added. Its one input is the images,
 * and its one output that of cv_best_boxes_op. */
#pragma once

#include "detect/family.h"
#include "runtime/session.h"

struct convolt_detector {
    convolt_detector_info info;
    cv_family family;
    cv_region labels;
    convolt_model *source; /* whose names the session borrows */
    convolt_port images, boxes;
    convolt_session *session;
};
