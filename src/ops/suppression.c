#include "ops/suppression.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/plain.h"
#include "ops/topk.h"

enum { BOXES, SCORES, MOST_KEPT, MOST_OVERLAP, LEAST_SCORE, INPUT_COUNT };

/* Float32 throughout, so that an overlap exactly at the threshold counts as its author meant. */
typedef struct {
    float low[2], high[2], area;
} box;

typedef struct {
    const cv_tensor *boxes, *scores;
    bool centred, filters_scores;
    int64_t most_kept;
    float most_overlap, least_score;
    int64_t *candidates; /* offsets into the scores */
    box *kept;
} suppression;

static box box_of(const float *numbers, bool centred) {
    box result = {.area = 1};
    for (int axis = 0; axis < 2; axis++) {
        float a = numbers[axis], b = numbers[2 + axis];
        result.low[axis] = centred ? a - b / 2 : fminf(a, b);
        result.high[axis] = centred ? a + b / 2 : fmaxf(a, b);
        result.area *= result.high[axis] - result.low[axis];
    }
    return result;
}

static bool overlaps(const box *a, const box *b, float threshold) {
    float shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        float low = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        float high = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
        if (high <= low)
            return false;
        shared *= high - low;
    }
    return shared / (a->area + b->area - shared) > threshold;
}

bool cv_boxes_overlap(const float *a, const float *b, float threshold) {
    box first = box_of(a, false), second = box_of(b, false);
    return overlaps(&first, &second, threshold);
}

/* Writes a row for each box that one class of one image keeps, and returns their number. */
static int64_t suppress(const suppression *job, int64_t image, int64_t category, int64_t *rows) {
    const int64_t *dims = job->scores->shape.dims;
    const float *scores = job->scores->data;
    int64_t first = (image * dims[1] + category) * dims[2], count = 0, kept = 0;
    for (int64_t i = first; i < first + dims[2]; i++)
        if (!job->filters_scores || scores[i] > job->least_score)
            job->candidates[count++] = i;
    cv_rank_elements(job->scores, true, job->candidates, count);
    for (int64_t i = 0; i < count && kept < job->most_kept; i++) {
        int64_t index = job->candidates[i] - first, rival = 0;
        box next =
            box_of((const float *)job->boxes->data + 4 * (image * dims[2] + index), job->centred);
        while (rival < kept && !overlaps(&job->kept[rival], &next, job->most_overlap))
            rival++;
        if (rival < kept)
            continue;
        job->kept[kept++] = next;
        *rows++ = image;
        *rows++ = category;
        *rows++ = index;
    }
    return kept;
}

static cv_status read_job(const cv_node *node, const cv_tensor *const *inputs, suppression *job) {
    const cv_tensor *limits[INPUT_COUNT] = {0};
    for (int i = MOST_KEPT; i < INPUT_COUNT; i++)
        if (cv_node_input(node, i) && cv_shape_count(&inputs[i]->shape) > 0)
            limits[i] = inputs[i];
    const cv_shape *boxes = &inputs[BOXES]->shape, *scores = &inputs[SCORES]->shape;
    CV_REQUIRE(inputs[BOXES]->type == CV_FLOAT32 && inputs[SCORES]->type == CV_FLOAT32,
               "boxes and scores must be float32");
    CV_REQUIRE(scores->rank == 3 &&
                   cv_shape_equal(boxes, CV_SHAPE(scores->dims[0], scores->dims[2], 4)),
               "boxes of shape %s do not match scores of shape %s", cv_shape_print(boxes).chars,
               cv_shape_print(scores).chars);
    int64_t most_kept = limits[MOST_KEPT] ? cv_tensor_integer(limits[MOST_KEPT], 0) : 0;
    *job = (suppression){
        .boxes = inputs[BOXES],
        .scores = inputs[SCORES],
        .centred = ((const cv_suppression_attrs *)node->attrs)->centred_boxes,
        .filters_scores = limits[LEAST_SCORE] != NULL,
        .most_kept = cv_min(cv_max(most_kept, 0), scores->dims[2]),
        .most_overlap = limits[MOST_OVERLAP] ? (float)cv_tensor_real(limits[MOST_OVERLAP], 0) : 0,
        .least_score = limits[LEAST_SCORE] ? (float)cv_tensor_real(limits[LEAST_SCORE], 0) : 0,
    };
    return CONVOLT_OK;
}

static cv_status select_boxes(const suppression *job, cv_tensor *rows, cv_tensor **result) {
    const int64_t *dims = job->scores->shape.dims;
    int64_t count = 0;
    for (int64_t i = 0; job->most_kept > 0 && i < dims[0] * dims[1]; i++)
        count += suppress(job, i / dims[1], i % dims[1], (int64_t *)rows->data + 3 * count);
    CV_TRY(cv_tensor_create(CV_INT64, CV_SHAPE(count, 3), result));
    cv_copy_elements(*result, 0, rows, 0, 3 * count);
    return CONVOLT_OK;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor **outputs) {
    suppression job;
    CV_TRY(read_job(node, inputs, &job));
    const int64_t *dims = job.scores->shape.dims;
    cv_tensor *rows;
    CV_TRY(cv_tensor_create(CV_INT64, CV_SHAPE(dims[0] * dims[1] * job.most_kept, 3), &rows));
    job.candidates = cv_alloc((size_t)dims[2], sizeof *job.candidates);
    job.kept = cv_alloc((size_t)job.most_kept, sizeof *job.kept);
    cv_status status =
        job.candidates && job.kept ? select_boxes(&job, rows, outputs) : CONVOLT_OUT_OF_MEMORY;
    cv_free(job.candidates);
    cv_free(job.kept);
    cv_tensor_release(rows);
    return status;
}

const cv_op cv_suppression_op = {
    .name = "non_max_suppression",
    .attrs_size = sizeof(cv_suppression_attrs),
    .required_inputs = 2,
    .evaluate_dynamic = evaluate,
};
