/* Convolution whose dilation is so wide that many taps fall on padding. Each tap is a pointwise
 * product over only the pixels where it falls on the image, added into the output. */
#include <math.h>

#include "backends/cpu/layers/dilated.h"
#include "backends/cpu/layers/direct.h"
#include "ops/conv.h"

enum { BAND_PIXELS = 512, CALL_COST = 60, LATENCY = 4 };

#define MAX_SHARE_OF_DIRECT 0.9

/* The outputs, of those in `cells`, for which the tap lies within the image. */
static cv_range outputs_for(const cv_axis *axis, int64_t tap, cv_range cells) {
    int64_t shift = axis->pad - tap * axis->dilation;
    int64_t first = cv_max(cells.first, cv_ceil_div(cv_max(0, shift), axis->stride));
    int64_t end = cv_min(cells.end, cv_ceil_div(cv_max(0, axis->inputs + shift), axis->stride));
    return (cv_range){first, cv_max(first, end)};
}

static int64_t input_offset(const cv_axis *axis, int64_t tap, int64_t cell) {
    return cv_input_cell(axis, cell, tap) * axis->input_stride;
}

/* `band` is the output of `lines`, for the columns of the panel that starts at `weights`. */
static void add_tap(const cv_direct *direct, const cv_kernels *kernels, const float *input,
                    const float *weights, int64_t tap, cv_range lines, cv_area band) {
    const cv_axis *y = &direct->axes[CV_HEIGHT], *x = &direct->axes[CV_WIDTH];
    cv_range down = outputs_for(y, tap / x->kernel, lines);
    cv_range across = outputs_for(x, tap % x->kernel, (cv_range){0, x->outputs});
    int64_t floats = direct->channels * cv_round_up(band.columns, kernels->lanes);
    /* A product covers a line or a column, whichever is longer. */
    bool by_lines = cv_range_size(across) >= cv_range_size(down);
    int64_t counts[] = {cv_range_size(across), cv_range_size(down)};
    int64_t input_steps[] = {x->stride * x->input_stride, y->stride * y->input_stride};
    int64_t output_steps[] = {band.pitch, x->outputs * band.pitch};
    if (counts[by_lines] == 0)
        return;
    input += input_offset(y, tap / x->kernel, down.first) +
             input_offset(x, tap % x->kernel, across.first);
    float *sums = band.data + ((down.first - lines.first) * x->outputs + across.first) * band.pitch;
    int64_t share = floats / counts[by_lines], pitch = output_steps[!by_lines];
    for (int64_t i = 0; i < counts[by_lines]; i++, sums += output_steps[by_lines])
        kernels->multiply(&(cv_product){.a = input + i * input_steps[by_lines],
                                        .a_pitch = input_steps[!by_lines],
                                        .run_offsets = cv_one_run,
                                        .run_count = 1,
                                        .run_length = direct->channels,
                                        .panel = weights + tap * floats,
                                        .result = {sums, pitch, counts[!by_lines], band.columns},
                                        .finish = {.residual = sums, .residual_pitch = pitch},
                                        .upcoming = {weights + (tap + 1) * floats + i * share,
                                                     share * (int64_t)sizeof(float)}});
}

static void compute_band(const cv_direct *direct, const cv_frame *frame, const cv_image_work *work,
                         cv_range lines, cv_panel panel) {
    static const float zero = 0;
    const cv_image_layer *layer = &direct->layer;
    cv_point at = {work->image, lines.first * layer->granule,
                   cv_first_column(&direct->weights, panel)};
    cv_area band = {cv_image_output(layer, work, at), layer->output.row_stride,
                    cv_range_size(lines) * layer->granule, cv_range_size(panel.columns)};
    const float *bias = cv_panels_data(&layer->bias, frame);
    frame->kernels->copy(&(cv_block){bias ? bias + at.column : &zero, 0, bias != NULL, CV_FLOAT32},
                         &band);
    for (int64_t tap = 0; tap < direct->weights.depth / direct->channels; tap++)
        add_tap(direct, frame->kernels, (const float *)work->input + panel.group * direct->channels,
                cv_panels_data(&direct->weights, frame) + panel.offset, tap, lines, band);
    cv_formula_apply(&layer->epilogue, frame, at, 1, NULL, &band);
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const cv_direct *direct = (const cv_direct *)layer;
    cv_range lines = {work->pixels.first / layer->granule, work->pixels.end / layer->granule};
    int64_t bands =
        cv_min(cv_ceil_div(cv_range_size(work->pixels), BAND_PIXELS), cv_range_size(lines));
    for (int64_t band = 0; band < bands; band++)
        for (int64_t part = work->parts.first; part < work->parts.end; part++)
            compute_band(direct, frame, work, cv_range_share(lines, bands, band),
                         cv_panel_at(&direct->weights, part));
}

/* Rough cycles for a product with one panel. Few rows wait on the latency of their sums. */
static double product_cost(int64_t rows, int64_t vectors, int64_t channels) {
    double sums = (double)(rows * vectors);
    return CALL_COST + fmax(sums / 2, LATENCY) * (double)channels + 3 * sums;
}

bool cv_skipping_padding_pays(const cv_cpu *cpu, const cv_node *node) {
    const cv_value *input = node->inputs[0];
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    const cv_axis *y = &axes[CV_HEIGHT], *x = &axes[CV_WIDTH];
    if (node->op != &cv_conv_op || input->shape.rank > 4 || x->dilation == 1 ||
        !cv_has_no_prologue(node) || !cv_has_adjacent_channels(input))
        return false;
    const int64_t *weights = node->inputs[1]->shape.dims;
    int64_t filters = weights[0] / ((const cv_conv_attrs *)node->attrs)->groups;
    int64_t vectors =
        cv_min(cv_ceil_div(filters, cpu->kernels->lanes), cpu->kernels->panel_vectors);
    double skipping = 0, direct = 0;
    for (int64_t tap = 0; tap < y->kernel * x->kernel; tap++) {
        int64_t down = cv_range_size(outputs_for(y, tap / x->kernel, (cv_range){0, y->outputs}));
        int64_t across = cv_range_size(outputs_for(x, tap % x->kernel, (cv_range){0, x->outputs}));
        skipping +=
            (double)cv_min(down, across) * product_cost(cv_max(down, across), vectors, weights[1]);
        direct += (double)(y->outputs * x->outputs) * (double)(vectors * weights[1]) / 2;
    }
    return skipping * cv_gain_over_floats(cpu, node) < MAX_SHARE_OF_DIRECT * direct;
}

cv_status cv_prepare_dilated(cv_cpu_plan *plan, const cv_node *node) {
    cv_direct *direct = cv_region_alloc(&plan->region, 1, sizeof *direct);
    CV_TRY_ALLOC(direct);
    cv_image_layer *layer = &direct->layer;
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    cv_weight_layout layout;
    CV_TRY(cv_direct_start(plan, node, &grid, CV_NO_FINISH, direct, &layout));
    layout.word = CV_FLOAT_WORD;
    CV_TRY(cv_pack_weights(plan, node->inputs[1], &layout, &direct->weights));

    int64_t lines = direct->weights.depth * direct->weights.vectors / direct->weights.count;
    layer->kernel = "dilated";
    layer->granule = direct->axes[CV_WIDTH].outputs;
    layer->work = (cv_work){direct->axes[CV_HEIGHT].outputs, direct->groups * direct->weights.count,
                            (double)(layer->granule * lines) / 4, 0, 2 * (double)lines};
    layer->compute = compute;
    return cv_add_image_stage(plan, layer);
}
