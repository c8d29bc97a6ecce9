#include "detect/family.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "detect/metadata.h"
#include "ops/checks.h"
#include "ops/concat.h"
#include "ops/elementwise.h"

#define NAMES "yolov5, yolov8, yolox, detr or rtdetr"

enum { YOLOV5, YOLOV8, YOLOX, DETR, RTDETR, FAMILY_COUNT };
enum { SIDE = 640, STRIDE = 32, BORDER_GREY = 114, CHOSEN_FIELDS = 6 };

/* As each family's own code predicts. An overlap of 1 suppresses nothing. */
static const cv_family families[FAMILY_COUNT] = {
    [YOLOV5] = {"yolov5",
                {CONVOLT_LETTERBOX, true, .fill = BORDER_GREY},
                CV_TRIMMED_SIZE,
                SIDE,
                SIDE,
                STRIDE,
                .max_overlap = 0.45f},
    [YOLOV8] = {"yolov8",
                {CONVOLT_LETTERBOX, true, .fill = BORDER_GREY},
                CV_TRIMMED_SIZE,
                SIDE,
                SIDE,
                STRIDE,
                .max_overlap = 0.7f},
    [YOLOX] = {"yolox",
               {CONVOLT_CORNER, true, .fill = BORDER_GREY, .scale = 1, .bgr = true},
               CV_FIXED_SIZE,
               SIDE,
               SIDE,
               .max_overlap = 0.45f},
    [DETR] = {"detr",
              {.mean = {0.485f, 0.456f, 0.406f}, .std = {0.229f, 0.224f, 0.225f}},
              CV_PROPORTIONAL_SIZE,
              1333,
              800,
              .max_overlap = 1},
    [RTDETR] = {"rtdetr", {0}, CV_FIXED_SIZE, SIDE, SIDE, .max_overlap = 1},
};

static bool is_from_ultralytics(const convolt_model_info *model) {
    return strcmp(cv_property(model, "author"), "Ultralytics") == 0;
}

static bool has_task(const convolt_model_info *model, const char *task) {
    return strcmp(cv_property(model, "task"), task) == 0;
}

/* A segmenter's second output is prototypes [N, masks, H, W], and each box has a weight for each.
 */
static int64_t count_masks(const convolt_model_info *model) {
    bool segments = model->output_count == 2 && model->outputs[1].rank == 4;
    return segments ? cv_max(model->outputs[1].dims[1], 0) : 0;
}

/* Masks and keypoints follow the classes. */
static bool has_extras(const convolt_model_info *model) {
    return has_task(model, "segment") || has_task(model, "pose");
}

static cv_status find_in_metadata(const convolt_model_info *model, int *kind) {
    CV_REQUIRE(is_from_ultralytics(model), "the model does not say what kind of detector it is; "
                                           "give its family (--family in the command): " NAMES);
    const char *description = cv_property(model, "description");
    bool is_rtdetr = strcmp(cv_property(model, "head"), "RTDETRDecoder") == 0 ||
                     strcasestr(description, "rtdetr") || strcasestr(description, "rt-detr");
    *kind = is_rtdetr ? RTDETR : YOLOV8;
    return CONVOLT_OK;
}

static cv_status find_by_name(const char *name, int *kind) {
    static const char *const later[] = {"yolov9", "yolov10", "yolo11", "yolo12", "yolo26"};
    for (*kind = 0; *kind < FAMILY_COUNT; ++*kind)
        if (strcasecmp(name, families[*kind].name) == 0)
            return CONVOLT_OK;
    *kind = YOLOV8;
    for (int i = 0; i < CV_COUNT(later); i++)
        if (strcasecmp(name, later[i]) == 0)
            return CONVOLT_OK;
    return cv_fail(CONVOLT_INVALID_ARGUMENT, "unknown family '%s': use " NAMES, name);
}

/* -1 if no output's name holds the word. */
static int find_output(const convolt_model_info *model, const char *word) {
    for (size_t i = 0; i < model->output_count; i++)
        if (strcasestr(model->outputs[i].name, word))
            return (int)i;
    return -1;
}

static int64_t declared_size(const convolt_model_info *model, int output, int axis) {
    return model->outputs[output].rank == 3 ? model->outputs[output].dims[axis] : -1;
}

static bool applies(const cv_node *node, cv_function function) {
    return node && node->op == &cv_elementwise_op &&
           ((const cv_elementwise_attrs *)node->attrs)->function == function;
}

/* An export of YOLOX may decode its own boxes, and only that takes an exponential. */
static bool decodes_its_grid(const cv_graph *graph) {
    for (const cv_node *node = graph->first; node; node = node->next)
        if (applies(node, CV_FN_EXP))
            return true;
    return false;
}

/* Six fields are a box, a score and a class, joined as three; or a box and two classes' scores. */
static bool joins_three(const cv_value *output) {
    while (applies(output->producer, CV_FN_CAST))
        output = output->producer->inputs[0];
    const cv_node *join = output->producer;
    if (!join || join->op != &cv_concat_op || join->input_count != 3)
        return false;
    int axis = ((const cv_concat_attrs *)join->attrs)->axis;
    return axis == -1 || axis == 2;
}

static cv_head choose_yolov8_head(const cv_imported *imported, size_t label_count) {
    const convolt_model_info *model = &imported->info;
    if (strcmp(cv_property(model, "end2end"), "True") == 0 ||
        strstr(cv_property(model, "args"), "'nms': True") ||
        (declared_size(model, 0, 2) < 0 && joins_three(imported->graph->outputs[0])))
        return CV_HEAD_CHOSEN;
    bool has_a_row_for_each_class =
        label_count && declared_size(model, 0, 1) == 4 + (int64_t)label_count + count_masks(model);
    return declared_size(model, 0, 2) == CHOSEN_FIELDS + count_masks(model) &&
                   !has_a_row_for_each_class
               ? CV_HEAD_CHOSEN
               : CV_HEAD_COLUMNS;
}

/* Only RT-DETR and its descendants have the forms other than logits and boxes. */
static cv_status choose_detr_head(const cv_imported *model, int kind, size_t label_count,
                                  cv_family *family) {
    const convolt_model_info *info = &model->info;
    int boxes = find_output(info, "box"), logits = find_output(info, "logit");
    int scores = find_output(info, "score"), labels = find_output(info, "label");
    if (info->output_count == 1) {
        *family = families[RTDETR];
        family->preprocess.no_antialias = true; /* Ultralytics resizes with OpenCV */
        bool chosen =
            joins_three(model->graph->outputs[0]) ||
            (declared_size(info, 0, 2) == CHOSEN_FIELDS && label_count && label_count != 2);
        family->decoding.head = chosen ? CV_HEAD_CHOSEN_QUERIES : CV_HEAD_QUERIES;
        return CONVOLT_OK;
    }
    if (boxes >= 0 && scores >= 0 && labels >= 0) {
        *family = families[RTDETR];
        family->decoding.head = CV_HEAD_LISTS;
        memcpy(family->outputs, (int[]){boxes, scores, labels}, sizeof family->outputs);
        return CONVOLT_OK;
    }
    if (boxes < 0 || logits < 0) {
        boxes = declared_size(info, 1, 2) == 4;
        logits = !boxes;
        CV_REQUIRE(info->output_count == 2 && declared_size(info, boxes, 2) == 4 &&
                       declared_size(info, logits, 2) != 4,
                   "its outputs are neither logits and boxes, nor labels, boxes and scores");
    }
    family->decoding.head = kind == DETR ? CV_HEAD_SOFTMAX : CV_HEAD_SIGMOID;
    family->outputs[0] = boxes;
    family->outputs[1] = logits;
    return CONVOLT_OK;
}

static cv_status choose_head(const cv_imported *model, int kind, size_t label_count,
                             cv_family *family) {
    cv_head *head = &family->decoding.head;
    switch (kind) {
    case YOLOV5:
        *head = CV_HEAD_OBJECTNESS;
        family->decoding.masks = count_masks(&model->info);
        return CONVOLT_OK;
    case YOLOX:
        *head = decodes_its_grid(model->graph) ? CV_HEAD_OBJECTNESS : CV_HEAD_GRID;
        return CONVOLT_OK;
    case YOLOV8:
        *head = choose_yolov8_head(model, label_count);
        family->decoding.masks = count_masks(&model->info);
        if (*head == CV_HEAD_CHOSEN)
            family->max_overlap = 1;
        else
            family->decoding.classes = (int64_t)label_count;
        return CONVOLT_OK;
    default: return choose_detr_head(model, kind, label_count, family);
    }
}

static size_t count_classes(const convolt_model_info *model, const cv_family *family) {
    int64_t fields = declared_size(model, family->outputs[0], 2), masks = family->decoding.masks;
    switch (family->decoding.head) {
    case CV_HEAD_OBJECTNESS:
    case CV_HEAD_GRID: return (size_t)cv_max(fields - 5 - masks, 0);
    case CV_HEAD_COLUMNS: return (size_t)cv_max(declared_size(model, 0, 1) - 4 - masks, 0);
    case CV_HEAD_QUERIES: return (size_t)cv_max(fields - 4, 0);
    case CV_HEAD_SOFTMAX: return (size_t)cv_max(declared_size(model, family->outputs[1], 2) - 1, 0);
    case CV_HEAD_SIGMOID: return (size_t)cv_max(declared_size(model, family->outputs[1], 2), 0);
    default: return 0;
    }
}

static bool is_side(long size) {
    return size >= 1 && size <= CONVOLT_MAX_IMAGE_SIDE;
}

/* The size that the model was exported for. */
static void read_size(const convolt_model_info *model, cv_family *family) {
    long stride = strtol(cv_property(model, "stride"), NULL, 10);
    int width = 0, height = 0;
    if (is_side(stride))
        family->stride = (int)stride;
    if (sscanf(cv_property(model, "imgsz"), "[%6d,%6d]", &height, &width) == 2 && is_side(width) &&
        is_side(height)) {
        family->width = width;
        family->height = height;
    }
}

cv_status cv_family_of(const cv_imported *model, const char *name, size_t label_count,
                       cv_family *family) {
    const convolt_model_info *info = &model->info;
    const char *task = cv_property(info, "task");
    int kind = 0;
    CV_TRY(name ? find_by_name(name, &kind) : find_in_metadata(info, &kind));
    CV_REQUIRE(!is_from_ultralytics(info) || !*task || has_task(info, "detect") || has_extras(info),
               "the model's task is '%s', which gives no upright boxes", task);
    CV_REQUIRE(info->output_count > 0, "the model has no outputs");
    *family = families[kind];
    CV_TRY(choose_head(model, kind, label_count, family));
    cv_head head = family->decoding.head;
    family->output_count = head == CV_HEAD_LISTS                                ? 3
                           : head == CV_HEAD_SOFTMAX || head == CV_HEAD_SIGMOID ? 2
                                                                                : 1;
    read_size(info, family);

    size_t declared = has_extras(info) ? 0 : count_classes(info, family);
    CV_REQUIRE(!label_count || !declared || declared == label_count,
               "the model names %zu classes, but as %s its output has %zu", label_count,
               family->name, declared);
    family->class_count = label_count ? label_count : declared;
    return CONVOLT_OK;
}

void cv_family_size(const cv_family *family, int *width, int *height) {
    if (family->sizing == CV_PROPORTIONAL_SIZE) {
        int64_t shorter = cv_min(*width, *height), longer = cv_max(*width, *height);
        bool capped = longer * family->height > shorter * family->width;
        int64_t to = capped ? family->width : family->height, from = capped ? longer : shorter;
        *width = (int)cv_max(*width * to / from, 1);
        *height = (int)cv_max(*height * to / from, 1);
        return;
    }
    convolt_rectangle place = {0};
    bool trims = family->sizing == CV_TRIMMED_SIZE &&
                 convolt_preprocess_place(&family->preprocess, *width, *height, family->width,
                                          family->height, &place) == CONVOLT_OK;
    *width = family->width;
    *height = family->height;
    if (trims) {
        *width -= (int)(*width - place.width) / family->stride * family->stride;
        *height -= (int)(*height - place.height) / family->stride * family->stride;
    }
}
