/* Sampling an image at points that are known only at run time. */
#include "backends/gpu/operators/portable/portable.h"
#include "ops/grid_sample.h"
#include "ops/roi_align.h"

static const char *border_mode(const cv_grid_sample_attrs *sample) {
    if (sample->border == CV_BORDER_REFLECT)
        return sample->align_corners ? "REFLECT" : "SYMMETRIC";
    return sample->border == CV_BORDER_EDGE ? "EDGE" : "CONSTANT";
}

static cv_status generate_grid_sample(cv_generator *generator, const cv_node *node) {
    const cv_grid_sample_attrs *sample = node->attrs;
    const cv_value *grid = node->inputs[1];
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_space space = cv_channel_space(node->outputs[0]);
    cv_window window = cv_window_default();
    cv_geometry geometry = cv_window_geometry(&window, node);
    cv_define_window(kernel, "", &geometry);
    cv_define_image_input(kernel, node->inputs[0], space.width);
    cv_define_lines(kernel, "GRID", grid, grid->shape.rank - 1);
    cv_define_divisor(kernel, "POINTS", cv_space_rows(&space) / geometry.batch);
    cv_define(kernel, "AXES", grid->shape.rank - 2);
    cv_define(kernel, "TAPS",
              sample->sampling == CV_SAMPLE_CUBIC ? 4 : 1 + (sample->sampling == CV_SAMPLE_LINEAR));
    cv_define(kernel, "ALIGNS_CORNERS", sample->align_corners);
    cv_kernel_print(kernel, "#define MODE PadMode::%s\n", border_mode(sample));
    return cv_end_item_kernel(kernel, &space, node, NULL, 1, "portable/grid_sample.cuh");
}

static cv_status generate_roi_align(cv_generator *generator, const cv_node *node) {
    const cv_roi_align_attrs *roi = node->attrs;
    const int64_t *dims = node->inputs[0]->shape.dims;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_space space = cv_channel_space(node->outputs[0]);
    cv_define_image_input(kernel, node->inputs[0], space.width);
    cv_define_strided(kernel, "BOXES", node->inputs[1]);
    cv_define_strided(kernel, "IMAGE_NUMBERS", node->inputs[2]);
    cv_define_index_report(kernel, node->inputs[2], 0, dims[0] - 1);
    cv_define_size(kernel, "IMAGES", dims[0]);
    cv_define_size(kernel, "IN_HEIGHT", dims[2]);
    cv_define_size(kernel, "IN_WIDTH", dims[3]);
    cv_define_divisor(kernel, "OUT_HEIGHT", roi->height);
    cv_define_divisor(kernel, "OUT_WIDTH", roi->width);
    cv_define(kernel, "SAMPLES", roi->samples);
    cv_define(kernel, "MOST_SAMPLES", CV_MAX_ROI_SAMPLES);
    cv_define(kernel, "HALF_PIXEL", roi->half_pixel);
    cv_define(kernel, "TAKES_MAXIMUM", roi->maximum);
    cv_define_real(kernel, "SCALE", roi->scale, false);
    return cv_end_item_kernel(kernel, &space, node, NULL, 1, "portable/roi_align.cuh");
}

const cv_gpu_operator cv_gpu_grid_sample = {
    .op = &cv_grid_sample_op, .takes_epilogue = true, .generate = generate_grid_sample};
const cv_gpu_operator cv_gpu_roi_align = {.op = &cv_roi_align_op,
                                          .layout_rule = cv_channels_last_rule,
                                          .takes_epilogue = true,
                                          .generate = generate_roi_align};
