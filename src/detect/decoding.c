#include "detect/decoding.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/normalize.h"
#include "ops/reduction.h"
#include "ops/view.h"

enum { FIELD_AXIS = 2, FINEST_STRIDE = 8, COARSEST_STRIDE = 64 };
enum { CORNERS, SCORES, CLASSES };

typedef struct {
    cv_builder *builder;
    const cv_box_decoding_attrs *attrs;
    int64_t width, height; /* of the input */
    cv_value **results;
} decoder;

static cv_value *as_float(const decoder *job, cv_value *x) {
    return cv_build_cast(job->builder, x, CV_FLOAT32);
}

static cv_value *fields(const decoder *job, cv_value *x, int64_t first, int64_t count) {
    return cv_build_slice(job->builder, x, FIELD_AXIS, first, count);
}

static cv_value *build_size(cv_builder *builder, cv_type type, int64_t width, int64_t height) {
    return cv_build_cast(builder, cv_build_integers(builder, (int64_t[]){width, height}, 2), type);
}

static void set_corners(const decoder *job, cv_value *centres, cv_value *sizes) {
    cv_builder *builder = job->builder;
    cv_value *halves = cv_build_with_scalar(builder, CV_FN_MUL, sizes, 0.5);
    job->results[CORNERS] = CV_BUILD(builder, &cv_concat_op, &(cv_concat_attrs){FIELD_AXIS},
                                     cv_build_binary(builder, CV_FN_SUB, centres, halves),
                                     cv_build_binary(builder, CV_FN_ADD, centres, halves));
}

static void set_centred(const decoder *job, cv_value *x) {
    set_corners(job, fields(job, x, 0, 2), fields(job, x, 2, 2));
}

static void set_relative(const decoder *job, cv_value *x) {
    cv_value *size = build_size(job->builder, CV_FLOAT32, job->width, job->height);
    set_corners(job, cv_build_binary(job->builder, CV_FN_MUL, fields(job, x, 0, 2), size),
                cv_build_binary(job->builder, CV_FN_MUL, fields(job, x, 2, 2), size));
}

static int64_t count_cells(const decoder *job, int stride) {
    return cv_ceil_div(job->width, stride) * cv_ceil_div(job->height, stride);
}

/* The cells run by rows, through grids from the finest on. */
static cv_status set_from_grid(const decoder *job, cv_value *x) {
    cv_builder *builder = job->builder;
    int64_t boxes = x->shape.dims[1], cells = 0;
    for (int stride = FINEST_STRIDE; cells < boxes && stride <= COARSEST_STRIDE; stride *= 2)
        cells += count_cells(job, stride);
    CV_REQUIRE(cells == boxes, "its %" PRId64 " boxes are not one for each cell of YOLOX's grids",
               boxes);
    cv_value *origins = cv_build_blank(builder, CV_FLOAT32, CV_SHAPE(boxes, 2));
    cv_value *strides = cv_build_blank(builder, CV_FLOAT32, CV_SHAPE(boxes, 1));
    CV_TRY(builder->status);
    float *origin = origins->constant->data, *step = strides->constant->data, *end = step + boxes;
    for (int stride = FINEST_STRIDE; step < end; stride *= 2)
        for (int64_t top = 0; top < job->height; top += stride)
            for (int64_t left = 0; left < job->width; left += stride) {
                *origin++ = (float)left;
                *origin++ = (float)top;
                *step++ = (float)stride;
            }
    cv_value *offsets = cv_build_binary(builder, CV_FN_MUL, fields(job, x, 0, 2), strides);
    cv_value *sizes = cv_build_unary(builder, CV_FN_EXP, fields(job, x, 2, 2));
    set_corners(job, cv_build_binary(builder, CV_FN_ADD, offsets, origins),
                cv_build_binary(builder, CV_FN_MUL, sizes, strides));
    return builder->status;
}

static void set_best_class(const decoder *job, cv_value *scores) {
    job->results[SCORES] = cv_build_reduce(job->builder, CV_REDUCE_MAX, scores, 1U << FIELD_AXIS);
    job->results[CLASSES] = cv_build_cast(
        job->builder, cv_build_reduce(job->builder, CV_REDUCE_ARGMAX, scores, 1U << FIELD_AXIS),
        CV_FLOAT32);
}

static void set_chosen_class(const decoder *job, cv_value *x) {
    job->results[SCORES] = fields(job, x, 4, 1);
    job->results[CLASSES] = fields(job, x, 5, 1);
}

static cv_value *class_scores(const decoder *job, cv_value *x, int64_t first) {
    int64_t rest = x->shape.dims[FIELD_AXIS] - first - job->attrs->masks;
    return fields(job, x, first, job->attrs->classes ? job->attrs->classes : rest);
}

static void set_with_objectness(const decoder *job, cv_value *x) {
    set_best_class(job, class_scores(job, x, 5));
    job->results[SCORES] =
        cv_build_binary(job->builder, CV_FN_MUL, job->results[SCORES], fields(job, x, 4, 1));
}

/* The last logit of a softmax stands for "no object". */
static cv_status set_from_logits(const decoder *job, cv_head head, cv_value *logits) {
    cv_builder *builder = job->builder;
    CV_TRY(cv_require_rank(logits, 3, 3, "the logits"));
    int64_t classes = logits->shape.dims[FIELD_AXIS] - (head == CV_HEAD_SOFTMAX);
    CV_REQUIRE(classes > 0, "the logits have no classes");
    cv_normalize_attrs softmax = {CV_SOFTMAX, .axes = 1U << FIELD_AXIS};
    cv_value *scores = head == CV_HEAD_SOFTMAX
                           ? CV_BUILD(builder, &cv_normalize_op, &softmax, logits)
                           : cv_build_unary(builder, CV_FN_SIGMOID, logits);
    CV_TRY(builder->status);
    set_best_class(job, fields(job, scores, 0, classes));
    return CONVOLT_OK;
}

static cv_status set_from_lists(const decoder *job, cv_value *const *outputs) {
    const int64_t *dims = outputs[CORNERS]->shape.dims;
    for (int i = SCORES; i <= CLASSES; i++) {
        CV_TRY(cv_require_shape(outputs[i], CV_SHAPE(dims[0], dims[1]),
                                i == SCORES ? "the scores" : "the labels"));
        job->results[i] = cv_build_reshape(job->builder, as_float(job, outputs[i]),
                                           CV_SHAPE(dims[0], dims[1], 1));
    }
    return CONVOLT_OK;
}

/* The wrong one of YOLO's families shows as thousands of classes, and few boxes. */
static cv_status check_first_output(const decoder *job, const cv_shape *shape, int64_t images) {
    static const struct {
        int least_fields;
        const char *form;
    } heads[] = {
        [CV_HEAD_OBJECTNESS] = {6, "[N, boxes, 5 + classes]"},
        [CV_HEAD_GRID] = {6, "[N, boxes, 5 + classes]"},
        [CV_HEAD_COLUMNS] = {5, "[N, 4 + classes, boxes]"},
        [CV_HEAD_CHOSEN] = {6, "[N, boxes, 6]"},
        [CV_HEAD_QUERIES] = {5, "[N, boxes, 4 + classes]"},
        [CV_HEAD_CHOSEN_QUERIES] = {6, "[N, boxes, 6]"},
        [CV_HEAD_SOFTMAX] = {4, "[N, boxes, 4]"},
        [CV_HEAD_SIGMOID] = {4, "[N, boxes, 4]"},
        [CV_HEAD_LISTS] = {4, "[N, boxes, 4]"},
    };
    const cv_box_decoding_attrs *attrs = job->attrs;
    bool columns = attrs->head == CV_HEAD_COLUMNS;
    int64_t boxes = shape->dims[1 + columns], count = shape->dims[2 - columns];
    bool swapped = attrs->head <= CV_HEAD_COLUMNS && !attrs->classes && count > boxes &&
                   count > count_cells(job, FINEST_STRIDE);
    int64_t least = heads[attrs->head].least_fields + cv_max(attrs->classes - 1, 0);
    CV_REQUIRE(shape->rank == 3 && shape->dims[0] == images && !swapped &&
                   count - attrs->masks >= least,
               "an output of shape %s does not fit the family, which gives %s",
               cv_shape_print(shape).chars, heads[attrs->head].form);
    return CONVOLT_OK;
}

static cv_status decode(const decoder *job, cv_value *const *outputs) {
    cv_head head = job->attrs->head;
    cv_value *x = as_float(job, outputs[0]);
    CV_TRY(job->builder->status);
    switch (head) {
    case CV_HEAD_OBJECTNESS:
        set_with_objectness(job, x);
        set_centred(job, x);
        return CONVOLT_OK;
    case CV_HEAD_GRID: set_with_objectness(job, x); return set_from_grid(job, x);
    case CV_HEAD_COLUMNS:
        x = cv_build_transpose(job->builder, x, (int[]){0, 2, 1});
        CV_TRY(job->builder->status);
        set_best_class(job, class_scores(job, x, 4));
        set_centred(job, x);
        return CONVOLT_OK;
    case CV_HEAD_CHOSEN:
        set_chosen_class(job, x);
        job->results[CORNERS] = fields(job, x, 0, 4);
        return CONVOLT_OK;
    case CV_HEAD_QUERIES:
        set_best_class(job, class_scores(job, x, 4));
        set_relative(job, x);
        return CONVOLT_OK;
    case CV_HEAD_CHOSEN_QUERIES:
        set_chosen_class(job, x);
        set_relative(job, x);
        return CONVOLT_OK;
    case CV_HEAD_LISTS: job->results[CORNERS] = x; return set_from_lists(job, outputs);
    default: set_relative(job, x); return set_from_logits(job, head, as_float(job, outputs[1]));
    }
}

static cv_status lower_decoding(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_box_decoding_attrs *attrs = node->attrs;
    const int64_t *dims = node->inputs[0]->shape.dims;
    decoder job = {builder, attrs, dims[attrs->height_axis + 1], dims[attrs->height_axis], results};
    CV_TRY(check_first_output(&job, &node->inputs[1]->shape, dims[0]));
    CV_TRY(decode(&job, node->inputs + 1));
    return builder->status;
}

const cv_op cv_box_decoding_op = {
    .name = "box_decoding",
    .attrs_size = sizeof(cv_box_decoding_attrs),
    .required_inputs = 2,
    .shape_only_inputs = CV_INPUT_BIT(0),
    .lower = lower_decoding,
};

static cv_status lower_side_input(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_side_input_attrs *attrs = node->attrs;
    const int64_t *dims = node->inputs[0]->shape.dims;
    int64_t height = dims[attrs->height_axis], width = dims[attrs->height_axis + 1];
    cv_shape shape =
        attrs->is_mask ? (cv_shape){3, {dims[0], height, width}} : (cv_shape){2, {dims[0], 2}};
    for (int axis = 1; attrs->is_mask && axis < shape.rank; axis++)
        if (attrs->dims[axis] >= 0)
            shape.dims[axis] = attrs->dims[axis];
    results[0] = attrs->is_mask ? cv_build_scalar(builder, attrs->type, 1)
                                : build_size(builder, attrs->type, width, height);
    results[1] = cv_build_integers(builder, shape.dims, shape.rank);
    return builder->status;
}

const cv_op cv_side_input_op = {
    .name = "side_input",
    .attrs_size = sizeof(cv_side_input_attrs),
    .required_inputs = 1,
    .shape_only_inputs = CV_INPUT_BIT(0),
    .lower = lower_side_input,
};
