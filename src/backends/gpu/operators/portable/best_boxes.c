/* A detector's suppression, with a block for each image. */
#include "ops/best_boxes.h"

#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"

enum { THREADS = 256, BOX_BYTES = 32 };

static cv_status generate(cv_generator *generator, const cv_node *node) {
    const cv_best_boxes_attrs *attrs = node->attrs;
    const int64_t *dims = node->inputs[0]->shape.dims;
    int64_t room = cv_min(cv_max(dims[1], 1), attrs->count);
    cv_address kept = cv_generator_scratch(generator, (size_t)(dims[0] * room) * BOX_BYTES);
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_define_strided(kernel, "CORNERS", node->inputs[0]);
    cv_define_strided(kernel, "SCORES", node->inputs[1]);
    cv_define_strided(kernel, "CLASSES", node->inputs[2]);
    cv_define_strided(kernel, "ROWS", node->outputs[0]);
    cv_define_pointer(kernel, "KEPT_BOXES", kept, CV_UINT8);
    cv_define(kernel, "BOX_BYTES", BOX_BYTES);
    cv_define(kernel, "COUNT", attrs->count);
    cv_define_size(kernel, "BOXES", dims[1]);
    cv_define_size(kernel, "ROOM", room);
    cv_define_real(kernel, "MIN_SCORE", attrs->min_score, false);
    cv_define_real(kernel, "MAX_OVERLAP", attrs->max_overlap, false);
    return cv_kernel_end(kernel, "portable/best_boxes.cuh", dims[0], THREADS);
}

const cv_gpu_operator cv_gpu_best_boxes = {.op = &cv_best_boxes_op, .generate = generate};
