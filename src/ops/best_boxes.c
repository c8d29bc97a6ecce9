#include "ops/best_boxes.h"

#include <string.h>

#include "ops/checks.h"
#include "ops/suppression.h"
#include "ops/topk.h"

enum { CORNERS, SCORES, CLASSES };

static cv_status infer(cv_node *node) {
    const cv_best_boxes_attrs *attrs = node->attrs;
    CV_TRY(cv_require_rank(node->inputs[SCORES], 3, 3, "the scores"));
    const int64_t *dims = node->inputs[SCORES]->shape.dims;
    static const char *const roles[] = {"the boxes", "the scores", "the classes"};
    for (int i = CORNERS; i <= CLASSES; i++) {
        CV_TRY(cv_require_type(node->inputs[i], CV_FLOAT32, roles[i]));
        CV_TRY(cv_require_shape(node->inputs[i], CV_SHAPE(dims[0], dims[1], i == CORNERS ? 4 : 1),
                                roles[i]));
    }
    return cv_set_output(node, 0, CV_FLOAT32, CV_SHAPE(dims[0], attrs->count, CV_BOX_FIELDS));
}

static bool is_suppressed(const float *box, const float *kept, int64_t count, float max_overlap) {
    for (const float *rival = kept; rival < kept + count * CV_BOX_FIELDS; rival += CV_BOX_FIELDS)
        if (rival[CV_BOX_CLASS] == box[CV_BOX_CLASS] && cv_boxes_overlap(rival, box, max_overlap))
            return true;
    return false;
}

static void choose(const cv_best_boxes_attrs *attrs, const cv_tensor *const *inputs, int64_t image,
                   int64_t *candidates, float *rows) {
    const float *scores = inputs[SCORES]->data, *classes = inputs[CLASSES]->data;
    int64_t boxes = inputs[SCORES]->shape.dims[1], count = 0, kept = 0;
    for (int64_t i = image * boxes; i < (image + 1) * boxes; i++)
        if (scores[i] > attrs->min_score)
            candidates[count++] = i;
    cv_rank_elements(inputs[SCORES], true, candidates, count);
    for (int64_t i = 0; i < count && kept < attrs->count; i++) {
        float box[] = {[CV_BOX_SCORE] = scores[candidates[i]], classes[candidates[i]]};
        memcpy(box, (const float *)inputs[CORNERS]->data + 4 * candidates[i], sizeof(float[4]));
        if (!is_suppressed(box, rows, kept, attrs->max_overlap))
            memcpy(rows + CV_BOX_FIELDS * kept++, box, sizeof box);
    }
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_best_boxes_attrs *attrs = node->attrs;
    const int64_t *dims = inputs[SCORES]->shape.dims;
    int64_t *candidates = cv_alloc((size_t)dims[1], sizeof *candidates);
    CV_TRY_ALLOC(candidates);
    float *rows = memset(outputs[0]->data, 0, cv_tensor_bytes(outputs[0]));
    for (int64_t image = 0; image < dims[0]; image++)
        choose(attrs, inputs, image, candidates, rows + image * attrs->count * CV_BOX_FIELDS);
    cv_free(candidates);
    return CONVOLT_OK;
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    (void)node;
    return path.axis == 0 ? 0 : CV_MIXED_AXIS;
}

const cv_op cv_best_boxes_op = {
    .name = "best_boxes",
    .attrs_size = sizeof(cv_best_boxes_attrs),
    .required_inputs = 3,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
};
