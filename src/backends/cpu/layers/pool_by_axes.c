/* Pools a patch down its columns into scratch memory, and then along its lines. That saves work on
 * large windows, and since each pass runs through whole lines it fills the lanes however few the
 * channels are. */
#include "backends/cpu/layers/slide.h"
#include "ops/pool.h"

enum { MIN_SEPARABLE_SAVING = 12, PATCH_FLOATS = 6144, MIN_PATCH_WINDOWS = 4 };

/* The outputs whose windows lie wholly within the image. */
static cv_range inner_outputs(const cv_axis *axis) {
    int64_t room = axis->inputs + axis->pad - (axis->kernel - 1) * axis->dilation;
    return (cv_range){cv_ceil_div(cv_max(0, axis->pad), axis->stride),
                      cv_ceil_div(cv_max(0, room), axis->stride)};
}

/* Some lines and cells of a band, and what they read once that is pooled down its columns. */
typedef struct {
    cv_range lines, cells;
    cv_range inputs; /* along the width */
    float *columns;  /* [line][input][channel] */
} patch;

/* Of the cells from `first` up to `end`, how many have the first one's taps. */
static int64_t count_alike(const cv_axis *axis, int64_t first, int64_t end) {
    cv_range inner = inner_outputs(axis);
    return first >= inner.first ? cv_max(1, cv_min(inner.end, end) - first) : 1;
}

/* A line with no gaps is one row, and then inner lines go together. */
static void pool_down(const cv_slide_layer *self, const cv_kernels *kernels, const cv_slide *slide,
                      const patch *at) {
    const cv_axis *y = &self->axes[CV_HEIGHT], *x = &self->axes[CV_WIDTH];
    const float *left = slide->input + at->inputs.first * x->input_stride;
    int64_t floats = cv_range_size(at->inputs) * self->channels;
    bool gapless = x->input_stride == self->channels;
    for (int64_t i = at->lines.first, count = 0; i < at->lines.end; i += count) {
        int64_t line = slide->first_line + i;
        count = gapless ? count_alike(y, line, slide->first_line + at->lines.end) : 1;
        cv_range taps = cv_taps_within(y, line, 0, y->inputs);
        float *to = at->columns + (i - at->lines.first) * floats;
        kernels->pool(&(cv_pooling){
            slide->kind, left + cv_input_cell(y, line, taps.first) * y->input_stride,
            gapless ? y->stride * y->input_stride : x->input_stride, cv_range_size(taps),
            y->dilation * y->input_stride, slide->y.scales ? slide->y.scales[line] : 1,
            .result = gapless ? (cv_area){to, floats, count, floats}
                              : (cv_area){to, self->channels, cv_range_size(at->inputs),
                                          self->channels}});
    }
}

/* Inner cells go together, as one row if they have no gaps. Each of the others has taps of its own,
 * and goes as a column. */
static void pool_along(const cv_slide_layer *self, const cv_kernels *kernels, const cv_slide *slide,
                       const patch *at) {
    const cv_axis *x = &self->axes[CV_WIDTH];
    int64_t line_floats = cv_range_size(at->inputs) * self->channels;
    int64_t pitch = slide->result.pitch, lines = cv_range_size(at->lines);
    for (int64_t cell = at->cells.first, count = 0; cell < at->cells.end; cell += count) {
        count = count_alike(x, cell, at->cells.end);
        cv_range taps = cv_taps_within(x, cell, 0, x->inputs);
        cv_pooling column = {
            slide->kind,
            at->columns + (cv_input_cell(x, cell, taps.first) - at->inputs.first) * self->channels,
            line_floats,
            cv_range_size(taps),
            x->dilation * self->channels,
            slide->x.scales ? slide->x.scales[cell] : 1,
            .result = {slide->result.data + (at->lines.first * slide->width + cell) * pitch,
                       slide->width * pitch, lines, self->channels}};
        bool skips = x->stride == 2 && self->channels == 1;
        if (count == 1 || (pitch == self->channels && (x->stride == 1 || skips))) {
            column.result.columns *= count;
            column.skips_columns = skips;
            kernels->pool(&column);
            continue;
        }
        cv_pooling line = column;
        line.pitch = x->stride * self->channels;
        line.result.pitch = pitch;
        line.result.rows = count;
        for (int64_t i = 0; i < lines; i++) {
            kernels->pool(&line);
            line.input += column.pitch, line.result.data += column.result.pitch;
        }
    }
}

/* Long lines go in segments, so that the lines that a window covers stay in cache. */
void cv_pool_by_axes(const cv_slide_layer *self, const cv_kernels *kernels, const cv_slide *slide,
                     float *scratch) {
    const cv_axis *x = &self->axes[CV_WIDTH];
    for (patch at = {.columns = scratch}; at.cells.end < slide->width;) {
        at.cells = (cv_range){at.cells.end, cv_min(at.cells.end + self->patch_cells, slide->width)};
        at.inputs = cv_cells_read(x, at.cells);
        for (at.lines.end = 0; at.lines.end < slide->lines;) {
            at.lines =
                (cv_range){at.lines.end, cv_min(at.lines.end + self->patch_lines, slide->lines)};
            pool_down(self, kernels, slide, &at);
            pool_along(self, kernels, slide, &at);
        }
    }
}

bool cv_pooling_by_axes_pays(const cv_kernels *kernels, const cv_node *node) {
    if (node->op != &cv_pool_op)
        return false;
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    const cv_axis *z = &axes[CV_DEPTH], *y = &axes[CV_HEIGHT], *x = &axes[CV_WIDTH];
    int64_t channels = node->inputs[0]->shape.dims[1];
    double saving = (double)y->kernel * (double)(x->kernel - x->stride) - (double)x->kernel;
    bool fills_lanes = x->stride == 1 ? channels < kernels->lanes : x->stride == 2 && channels == 1;
    return z->inputs == 1 && z->kernel == 1 && z->outputs == 1 && z->pad == 0 &&
           (saving >= MIN_SEPARABLE_SAVING || fills_lanes);
}

void cv_choose_patches(cv_slide_layer *self) {
    const cv_axis *x = &self->axes[CV_WIDTH];
    int64_t reach = (x->kernel - 1) * x->dilation + 1;
    int64_t cells = cv_max(PATCH_FLOATS / self->channels, MIN_PATCH_WINDOWS * reach);
    self->patch_cells = cv_ceil_div(cells, x->stride);
    int64_t line_floats = cv_min(cells + reach, x->inputs) * self->channels;
    self->patch_lines = cv_max(1, PATCH_FLOATS / line_floats);
    self->layer.scratch_bytes = self->patch_lines * line_floats * (int64_t)sizeof(float);
}
