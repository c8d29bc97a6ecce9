/* Transposed convolution. The outputs that share a remainder by the stride form a phase, and each
 * phase is an ordinary convolution with some of the taps. */
#include "backends/cpu/layers/transposed.h"
#include "backends/cpu/layers/direct.h"

typedef struct {
    cv_cpu_stage stage;
    const cv_direct *phases;
    int64_t phase_count;
    int64_t bands; /* of each image; every phase is cut into as many */
    cv_split split;
} transposed_stage;

enum { MAX_PHASES = 4096, MIN_BAND_PIXELS = 48, BAND_BYTES = 256 * 1024 };

/* The phase's own axis. Its taps run backwards through the kernel, from `*last_tap`. */
static cv_axis phase_axis(const cv_axis *axis, int64_t phase, int64_t *last_tap,
                          int64_t *tap_step) {
    cv_axis result = {
        axis->inputs,      cv_ceil_div(axis->outputs - phase, axis->stride), 0, 1, 1, 0,
        axis->input_stride};
    *last_tap = *tap_step = 0;
    for (int64_t tap = axis->kernel - 1; tap >= 0; tap--) {
        int64_t reach = phase + axis->pad - tap * axis->dilation;
        if (reach % axis->stride != 0)
            continue;
        if (result.kernel == 0) {
            *last_tap = tap;
            result.pad = -reach / axis->stride;
        } else if (result.kernel == 1) {
            *tap_step = tap - *last_tap;
            result.dilation = reach / axis->stride + result.pad;
        }
        result.kernel++;
    }
    return result;
}

static int64_t phases_along(const cv_axis *axis) {
    return cv_min(axis->stride, axis->outputs);
}

static cv_status create_phase(cv_cpu_plan *plan, const cv_node *node, cv_weight_layout layout,
                              int64_t index, int64_t count, cv_direct *phase) {
    const cv_value *weights = node->inputs[1];
    int64_t pixel_stride = phase->layer.pixels;
    phase->layer.pixels = 1;
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        cv_axis whole = phase->axes[i];
        count /= phases_along(&whole);
        pixel_stride /= whole.outputs;
        int64_t remainder = index / count % phases_along(&whole), last_tap, tap_step;
        phase->axes[i] = phase_axis(&whole, remainder, &last_tap, &tap_step);
        phase->first_pixel += remainder * pixel_stride;
        phase->pixel_steps[i] = phases_along(&whole) * pixel_stride;
        phase->layer.pixels *= phase->axes[i].outputs;

        int axis = weights->shape.rank - CV_MAX_SPATIAL + i;
        int64_t stride = axis >= 2 ? weights->layout.strides[axis] : 0;
        layout.offset += last_tap * stride;
        cv_loops_add(&layout.taps, phase->axes[i].kernel, tap_step * stride);
    }
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    return cv_direct_complete(plan, node, &grid, &layout, phase);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const transposed_stage *self = (const transposed_stage *)stage;
    cv_piece piece = cv_split_piece(&self->split, index);
    for (int64_t band = piece.rows.first; band < piece.rows.end; band++) {
        for (int64_t i = 0; i < self->phase_count; i++) {
            const cv_image_layer *layer = &self->phases[i].layer;
            cv_range pixels =
                cv_range_share((cv_range){0, layer->pixels}, self->bands, band % self->bands);
            cv_compute_pixels(layer, frame, band / self->bands, pixels, piece.parts, scratch);
        }
    }
}

/* The phases of a band fill in the same lines of the output while those are in cache. */
static cv_status add_stage(cv_cpu_plan *plan, const cv_direct *phases, int64_t count,
                           int64_t image_bytes) {
    const cv_image_layer *first = &phases[0].layer;
    int threads = cv_thread_pool_size(plan->cpu->pool);
    transposed_stage self = {
        .stage.compute = compute_piece, .phases = phases, .phase_count = count};
    self.bands = cv_min(cv_round_up(cv_ceil_div(image_bytes, BAND_BYTES), threads),
                        cv_ceil_div(first->pixels, MIN_BAND_PIXELS));
    cv_work work = {.rows = first->images * self.bands, .parts = first->work.parts};
    for (int64_t i = 0; i < count; i++) {
        const cv_image_layer *layer = &phases[i].layer;
        double pixels = (double)layer->work.rows / (double)self.bands;
        work.cell_cost += pixels * layer->work.cell_cost + layer->work.part_cost;
        work.row_cost += pixels * layer->work.row_cost;
        self.stage.scratch_bytes = cv_max(self.stage.scratch_bytes, layer->scratch_bytes);
    }
    self.split = cv_split_work(plan->cpu, work);
    self.stage.pieces = cv_split_count(&self.split);
    static const char *const names[] = {"phases", "phases bf16", "phases int16", "phases int8"};
    return cv_add_stage(plan, &self.stage, sizeof self, names[phases->word]);
}

static int64_t count_phases(const cv_node *node) {
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    return phases_along(&axes[0]) * phases_along(&axes[1]) * phases_along(&axes[2]);
}

cv_status cv_prepare_phases(cv_cpu_plan *plan, const cv_node *node) {
    int64_t count = count_phases(node);
    if (count > MAX_PHASES)
        return CONVOLT_OK;
    const cv_value *weights = node->inputs[1];
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    cv_direct whole;
    cv_weight_layout layout;
    CV_TRY(cv_direct_start(plan, node, &grid, CV_FINISH_WITH_BIAS, &whole, &layout));
    layout.column_stride = weights->layout.strides[1];
    layout.channel_stride = weights->layout.strides[0];
    layout.groups = layout.taps = (cv_loops){0};
    cv_loops_add(&layout.groups, whole.groups, layout.channels * layout.channel_stride);

    cv_direct *phases = cv_region_alloc(&plan->region, (size_t)count, sizeof *phases);
    CV_TRY_ALLOC(phases);
    for (int64_t i = 0; i < count; i++) {
        phases[i] = whole;
        CV_TRY(create_phase(plan, node, layout, i, count, &phases[i]));
    }
    return add_stage(plan, phases, count,
                     whole.layer.pixels * grid.shape.dims[1] * (int64_t)sizeof(float));
}
