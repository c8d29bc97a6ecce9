/* Layers that compute any run of an image's pixels, alone or in a chain. */
#pragma once

#include "backends/cpu/layers/kind.h"
#include "backends/cpu/weights.h"
#include "ops/window.h"

typedef struct {
    int64_t image;
    cv_range pixels, parts;
    const void *input; /* the image's first pixel, which need not itself be in memory */
    float *output;     /* likewise; it may hold bytes, as cv_image_output knows */
    void *scratch;
} cv_image_work;

/* Each kind of image layer is a struct that starts with this one. */
typedef struct cv_image_layer {
    const char *kernel;
    cv_view input, output; /* of the input's rows, only the matrices' places are used */
    cv_formula epilogue;
    cv_panels bias;
    const struct cv_requantizer *requantizer; /* of a quantised node */
    const cv_panels *weights; /* if they are worth fetching ahead; each part is a panel */
    bool writes_bytes;
    int64_t images, pixels;
    int64_t granule; /* work starts and ends on multiples of this many pixels */
    cv_work work;    /* for one image; rows are granules, and parts are sets of channels */
    int64_t scratch_bytes;
    void (*compute)(const struct cv_image_layer *layer, const cv_frame *frame,
                    const cv_image_work *work);
} cv_image_layer;

/* One spatial axis: output cell o reads input cells o * stride - pad + tap * dilation. */
typedef struct {
    int64_t inputs, outputs;
    int64_t kernel, stride, dilation, pad;
    int64_t input_stride;
} cv_axis;

static inline int64_t cv_input_cell(const cv_axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride - axis->pad + tap * axis->dilation;
}

/* How many input cells, padding included, lie under this many neighbouring outputs. */
static inline int64_t cv_input_span(const cv_axis *axis, int64_t outputs) {
    return (outputs - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

/* The cells within the image that lie under these outputs. */
static inline cv_range cv_cells_read(const cv_axis *axis, cv_range outputs) {
    int64_t first = cv_input_cell(axis, outputs.first, 0);
    int64_t end =
        outputs.first < outputs.end ? first + cv_input_span(axis, cv_range_size(outputs)) : first;
    return (cv_range){cv_max(0, cv_min(first, axis->inputs)), cv_max(0, cv_min(end, axis->inputs))};
}

/* Of a convolution or pooling. */
void cv_describe_axes(const cv_node *node, cv_axis *axes);
bool cv_are_pointwise(const cv_axis *axes);

/* Whether it is stored as float32 or uint8, with its channels together. */
bool cv_has_adjacent_channels(const cv_value *image);
/* Whether the output and the epilogue's operands can be laid over the grid. */
bool cv_image_layer_fits(const cv_node *node, const cv_grid *grid);
/* Sets the output, the epilogue, the bias (which may be NULL) and the sizes. */
cv_status cv_image_layer_start(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                               const cv_value *bias, cv_finishing finishing, cv_image_layer *layer);
/* The finish for the output's rows from `at`. */
cv_finish cv_image_finish(const cv_image_layer *layer, const cv_frame *frame, cv_point at,
                          int64_t row_step);
/* Where the output's element at `at` lies. */
static inline void *cv_image_output(const cv_image_layer *layer, const cv_image_work *work,
                                    cv_point at) {
    int64_t size = layer->writes_bytes ? 1 : (int64_t)sizeof(float);
    return (char *)work->output + (at.row * layer->output.row_stride + at.column) * size;
}

/* From the layer's own input to its own output. */
void cv_compute_pixels(const cv_image_layer *layer, const cv_frame *frame, int64_t image,
                       cv_range pixels, cv_range parts, void *scratch);
/* Runs the layer, which lives as long as the plan, as a stage. */
cv_status cv_add_image_stage(cv_cpu_plan *plan, const cv_image_layer *layer);
