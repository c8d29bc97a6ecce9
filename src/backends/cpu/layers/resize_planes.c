/* Resizes each channel by itself, a band of lines at a time. The input lines that a band reads are
 * resized along their width into scratch memory, and each output line is a blend of some of those.
 */
#include "backends/cpu/layers/resize.h"
#include "ops/resize.h"

enum { BAND_FLOATS = 4096, STREAMED_FLOATS = 32768, MIN_BAND_LINES = 8 };

typedef struct {
    cv_cpu_stage stage;
    cv_resizing job;          /* its vertical offsets count from their band's first input line */
    cv_stretching stretching; /* without addresses; it has no taps if the lines shrink */
    int64_t input_width, pitch, band_lines, bands, most_lines;
    bool only_picks;  /* each output line is one input line, so it is resized straight into place */
    cv_range *inputs; /* the lines of each band */
    cv_split split;
} plane_stage;

/* `from` has `count` lines, and `spare` room for a copy of them. */
static void resize_widths(const plane_stage *self, const cv_frame *frame, cv_block from,
                          int64_t count, const cv_blend_tap *picks, cv_area to, float *spare) {
    const cv_tap_table *table = &self->job.horizontal;
    if (self->stretching.taps == 0) {
        for (int64_t i = 0; i < to.rows; i++)
            frame->kernels->blend(&(cv_blend){(const float *)from.data + i * from.row_stride,
                                              table->taps,
                                              table->first_taps,
                                              {to.data + i * to.pitch, 1, to.columns, 1}});
        return;
    }
    if (from.column_stride != 1) {
        cv_area adjacent = {spare, self->input_width, count, self->input_width};
        frame->kernels->copy(&from, &adjacent);
        from = (cv_block){adjacent.data, adjacent.pitch, 1, CV_FLOAT32};
    }
    cv_stretching lines = self->stretching;
    lines.source = from.data, lines.source_pitch = from.row_stride, lines.result = to;
    lines.picks = picks;
    frame->kernels->stretch(&lines);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const plane_stage *self = (const plane_stage *)stage;
    const cv_resizing *job = &self->job;
    cv_range all = cv_split_piece(&self->split, index).rows;
    for (int64_t i = all.first; i < all.end; i++) {
        cv_range inputs = self->inputs[i % self->bands];
        cv_point at = {i / self->bands, i % self->bands * self->band_lines, 0};
        cv_block from = cv_view_block(&job->input, frame, (cv_point){at.matrix, inputs.first, 0});
        cv_area lines = {scratch, self->pitch, cv_range_size(inputs), job->width};
        cv_area band = {cv_view_address(&job->output, frame, at), job->output.row_stride,
                        cv_min(self->band_lines, job->height - at.row), job->width};
        float *spare = lines.data + self->most_lines * self->pitch;
        if (self->only_picks) {
            resize_widths(self, frame, from, lines.rows, job->vertical.taps + at.row, band, spare);
        } else {
            resize_widths(self, frame, from, lines.rows, NULL, lines, spare);
            frame->kernels->blend(&(cv_blend){lines.data, job->vertical.taps,
                                              job->vertical.first_taps + at.row, band});
        }
        cv_formula_apply(&job->epilogue, frame, at, 1, NULL, &band);
    }
}

/* Of the taps of some output cells. */
static cv_range offsets_of(const cv_tap_table *table, int64_t first, int64_t end) {
    cv_range range = {INT64_MAX, INT64_MIN};
    for (int64_t i = table->first_taps[first]; i < table->first_taps[end]; i++)
        range = (cv_range){cv_min(range.first, table->taps[i].offset),
                           cv_max(range.end, table->taps[i].offset + 1)};
    return range;
}

static cv_status list_bands(cv_region *region, plane_stage *self) {
    cv_tap_table *table = &self->job.vertical;
    self->bands = cv_ceil_div(self->job.height, self->band_lines);
    CV_TRY_ALLOC(self->inputs = cv_region_alloc(region, (size_t)self->bands, sizeof *self->inputs));
    for (int64_t band = 0; band < self->bands; band++) {
        int64_t first = band * self->band_lines,
                end = cv_min(first + self->band_lines, self->job.height);
        cv_range inputs = self->inputs[band] = offsets_of(table, first, end);
        self->most_lines = cv_max(self->most_lines, cv_range_size(inputs));
        for (int64_t i = table->first_taps[first]; i < table->first_taps[end]; i++)
            table->taps[i].offset =
                (table->taps[i].offset - inputs.first) * (self->only_picks ? 1 : self->pitch);
    }
    return CONVOLT_OK;
}

/* The table's offsets are cell numbers. Leaves no taps if some vector would read more than one. */
static cv_status list_lanes(cv_cpu_plan *plan, int64_t taps, plane_stage *self) {
    const cv_tap_table *table = &self->job.horizontal;
    int64_t width = self->job.width, lanes = plan->cpu->kernels->lanes;
    int64_t *starts =
        cv_region_alloc(&plan->region, (size_t)cv_ceil_div(width, lanes), sizeof *starts);
    CV_TRY_ALLOC(starts);
    for (int64_t x = 0; x < width; x += lanes) {
        cv_range cells = offsets_of(table, x, cv_min(x + lanes, width));
        if (cv_range_size(cells) > lanes)
            return CONVOLT_OK;
        starts[x / lanes] = cv_max(0, cv_min(cells.first, self->input_width - lanes));
    }
    int32_t *sources =
        cv_region_alloc(&plan->region, (size_t)(taps * self->pitch), sizeof *sources);
    float *weights = cv_region_alloc(&plan->region, (size_t)(taps * self->pitch), sizeof *weights);
    CV_TRY_ALLOC(sources && weights);
    for (int64_t x = 0; x < width; x++) {
        int64_t place = x / lanes * taps * lanes + x % lanes;
        for (int64_t i = table->first_taps[x]; i < table->first_taps[x + 1]; i++, place += lanes) {
            sources[place] = (int32_t)(table->taps[i].offset - starts[x / lanes]);
            weights[place] = table->taps[i].weight;
        }
    }
    self->stretching = (cv_stretching){
        .source_columns = self->input_width, .starts = starts, taps, sources, weights};
    return CONVOLT_OK;
}

cv_status cv_add_plane_resizing(cv_cpu_plan *plan, const cv_node *node,
                                const cv_resizing *resizing) {
    const int64_t *dims = node->inputs[0]->shape.dims;
    plane_stage self = {.job = *resizing,
                        .input_width = dims[3],
                        .pitch = cv_round_up(resizing->width, plan->cpu->kernels->lanes)};
    int64_t taps = cv_resize_tap_limit(node->attrs, 0);
    bool skips_lines = dims[2] > resizing->height * taps;
    CV_TRY(list_lanes(plan, cv_resize_tap_limit(node->attrs, 1), &self));
    self.only_picks = taps == 1 && self.stretching.taps == 1;
    bool rereads = !self.only_picks || node->epilogue.count > 0;
    int64_t lines = (rereads ? BAND_FLOATS : STREAMED_FLOATS) / self.pitch;
    /* An even number, since lines that repeat are written in pairs. */
    self.band_lines = skips_lines ? 1 : cv_max(lines / 2 * 2, MIN_BAND_LINES * taps);
    CV_TRY(list_bands(&plan->region, &self));
    cv_tap_table *table = &self.job.horizontal;
    for (int64_t i = 0; i < table->first_taps[resizing->width]; i++)
        table->taps[i].offset *= resizing->input.column_stride;

    double cost = (double)(cv_min(self.band_lines, resizing->height) * self.pitch) / 4 + 100;
    self.split = cv_split_work(plan->cpu, (cv_work){dims[0] * dims[1] * self.bands, 1, cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split),
                                .scratch_bytes = self.most_lines * (self.pitch + dims[3]) *
                                                 (int64_t)sizeof(float),
                                .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "blend");
}
