/* Makes a detector from a model. */
#include <string.h>

#include "detect/detector.h"
#include "detect/metadata.h"
#include "graph/builder.h"
#include "image/job.h"
#include "ops/best_boxes.h"
#include "ops/checks.h"
#include "ops/rearrange.h"

#define USUAL_MIN_SCORE 0.25f

enum { USUAL_DETECTIONS = 300, MOST_DETECTIONS = 100000 };

static const char mask_name[] = "pixel_mask", sizes_name[] = "orig_target_sizes";

static bool is_side_input(const convolt_port *port) {
    return strcmp(port->name, mask_name) == 0 || strcmp(port->name, sizes_name) == 0;
}

static cv_status find_images(const convolt_model_info *model, convolt_detector *detector) {
    for (size_t i = 0; i < model->input_count; i++) {
        if (is_side_input(&model->inputs[i]))
            continue;
        CV_REQUIRE(!detector->images.name,
                   "the model has inputs '%s' and '%s'; beside the images, a "
                   "detector may take only '%s' and '%s'",
                   detector->images.name, model->inputs[i].name, sizes_name, mask_name);
        detector->images = model->inputs[i];
    }
    CV_REQUIRE(detector->images.name, "the model has no input for images");
    cv_image_target target = {0};
    CV_TRY(cv_add_context(
        cv_image_target_for(&detector->images, &(convolt_preprocess){0}, 1, 1, &target),
        "input '%s'", detector->images.name));
    detector->family.decoding.height_axis = target.channels_last ? 1 : 2;
    return CONVOLT_OK;
}

static cv_value *build_side_input(cv_builder *builder, const convolt_port *port, int height_axis,
                                  cv_value *images) {
    cv_side_input_attrs attrs = {
        strcmp(port->name, mask_name) == 0, height_axis, (cv_type)port->type, {-1, -1, -1}};
    if (port->rank == CV_COUNT(attrs.dims))
        memcpy(attrs.dims, port->dims, sizeof attrs.dims);
    cv_value *parts[2];
    cv_build_node(builder, &cv_side_input_op, &attrs, &images, 1, parts, CV_COUNT(parts));
    return cv_build_list(builder, &cv_expand_op, NULL, parts, CV_COUNT(parts));
}

static cv_status build_graph(const convolt_detector *detector, const cv_best_boxes_attrs *choice,
                             cv_graph *graph) {
    const cv_imported *model = &detector->source->imported;
    const cv_family *family = &detector->family;
    cv_value **ports = cv_region_alloc(&graph->region, 2, sizeof(cv_value *));
    cv_value **inputs =
        cv_region_alloc(&graph->region, model->info.input_count, sizeof(cv_value *));
    cv_value **outputs =
        cv_region_alloc(&graph->region, model->info.output_count, sizeof(cv_value *));
    cv_value *images = cv_graph_add_value(graph, detector->images.name);
    CV_TRY_ALLOC(ports && inputs && outputs && images);
    cv_builder builder = {.graph = graph};
    for (size_t i = 0; i < model->info.input_count; i++) {
        const convolt_port *port = &model->info.inputs[i];
        inputs[i] = is_side_input(port)
                        ? build_side_input(&builder, port, family->decoding.height_axis, images)
                        : images;
    }
    CV_TRY(builder.status);
    CV_TRY(cv_build_graph(&builder, model->graph, inputs, outputs));

    cv_value *head[1 + CV_COUNT(family->outputs)] = {images}, *candidates[3];
    for (int i = 0; i < family->output_count; i++)
        head[1 + i] = outputs[family->outputs[i]];
    builder.name = family->name;
    cv_build_node(&builder, &cv_box_decoding_op, &family->decoding, head, 1 + family->output_count,
                  candidates, CV_COUNT(candidates));
    ports[0] = images;
    ports[1] = cv_build_list(&builder, &cv_best_boxes_op, choice, candidates, CV_COUNT(candidates));
    CV_TRY(builder.status);
    graph->inputs = &ports[0];
    graph->outputs = &ports[1];
    graph->input_count = graph->output_count = 1;
    return cv_graph_tidy(graph);
}

static cv_status create_session(convolt_detector *detector, const cv_best_boxes_attrs *choice,
                                const convolt_options *options) {
    convolt_model *extended = cv_alloc(1, sizeof *extended);
    CV_TRY_ALLOC(extended);
    atomic_init(&extended->references, 1);
    detector->boxes =
        (convolt_port){"boxes", CONVOLT_FLOAT32, 3, .dims = {-1, choice->count, CV_BOX_FIELDS}};
    convolt_model_info *info = &extended->imported.info;
    *info = detector->source->imported.info;
    info->inputs = &detector->images;
    info->outputs = &detector->boxes;
    info->input_count = info->output_count = 1;
    info->initializer_count = 0;
    cv_status status = cv_graph_create(&extended->imported.graph);
    if (status == CONVOLT_OK)
        status = build_graph(detector, choice, extended->imported.graph);
    if (status == CONVOLT_OK)
        status = convolt_session_create(extended, options, &detector->session);
    convolt_model_free(extended);
    return status;
}

static cv_status check_options(const convolt_detector_options *options) {
    CV_REQUIRE(options->min_score >= 0 && options->min_score <= 1,
               "min_score must be from 0 to 1, not %g", options->min_score);
    CV_REQUIRE(options->max_overlap >= 0 && options->max_overlap <= 1,
               "max_overlap must be from 0 to 1, not %g", options->max_overlap);
    CV_REQUIRE(options->max_detections >= 0 && options->max_detections <= MOST_DETECTIONS,
               "max_detections must be from 1 to %d, not %d", MOST_DETECTIONS,
               options->max_detections);
    return CONVOLT_OK;
}

static cv_status set_up(convolt_detector *detector, const convolt_options *options,
                        const convolt_detector_options *given) {
    const cv_imported *model = &detector->source->imported;
    const cv_family *family = &detector->family;
    convolt_detector_info *info = &detector->info;
    CV_TRY(check_options(given));
    CV_TRY(cv_read_class_names(cv_property(&model->info, "names"), &detector->labels, &info->labels,
                               &info->label_count));
    CV_TRY(cv_family_of(model, given->family, info->label_count, &detector->family));
    CV_TRY(find_images(&model->info, detector));
    cv_best_boxes_attrs choice = {
        .count = given->max_detections ? given->max_detections : USUAL_DETECTIONS,
        .min_score = given->min_score ? given->min_score : USUAL_MIN_SCORE,
        .max_overlap = given->max_overlap ? given->max_overlap : family->max_overlap,
    };
    info->family = family->name;
    info->class_count = family->class_count;
    info->max_detections = (size_t)choice.count;
    info->preprocess = family->preprocess;
    return create_session(detector, &choice, options);
}

convolt_status convolt_detector_create(const convolt_model *model, const convolt_options *options,
                                       const convolt_detector_options *detector_options,
                                       convolt_detector **result) {
    CV_REQUIRE(model && result, "the model or the place for the detector is NULL");
    convolt_detector *detector = *result = cv_alloc(1, sizeof *detector);
    CV_TRY_ALLOC(detector);
    detector->source = cv_model_retain(model);
    cv_status status = set_up(detector, options,
                              detector_options ? detector_options : &(convolt_detector_options){0});
    if (status != CONVOLT_OK) {
        convolt_detector_free(detector);
        *result = NULL;
    }
    return status;
}

void convolt_detector_free(convolt_detector *detector) {
    if (!detector)
        return;
    convolt_session_free(detector->session);
    cv_model_release(detector->source);
    cv_region_free(&detector->labels);
    cv_free(detector);
}

const convolt_detector_info *convolt_detector_describe(const convolt_detector *detector) {
    return &detector->info;
}

convolt_session *convolt_detector_session(const convolt_detector *detector) {
    return detector->session;
}
