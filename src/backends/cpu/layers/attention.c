/* A matrix product, a softmax and another product, over one band of rows at a time, so that the
 * scores never leave the second cache. */
#include "backends/cpu/layers/image.h"
#include "backends/cpu/layers/statistics.h"
#include "ops/matmul.h"
#include "ops/normalize.h"

enum {
    MIN_SCORE_FLOATS = 64 * 1024, /* fewer stay in cache anyway */
    MIN_KEYS = 32,
    BAND_FLOATS = 32 * 1024,
    BAND_ROWS = 24, /* a multiple of this, which suits the register tiles */
    MAX_BAND_ROWS = 8 * BAND_ROWS,
    ROWS_IN_FIRST_CACHE = 4,
};

typedef struct {
    cv_image_layer layer;
    cv_image_layer *scores, *mix;
    const cv_node *softmax;
    int64_t keys, band_bytes;
} attention_layer;

static void compute_rows(const cv_image_layer *layer, const cv_frame *frame, cv_image_work work) {
    work.parts = (cv_range){0, layer->work.parts};
    layer->compute(layer, frame, &work);
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const attention_layer *self = (const attention_layer *)layer;
    void *scratch = (char *)work->scratch + self->band_bytes;
    for (int64_t first = work->pixels.first; first < work->pixels.end; first += layer->granule) {
        cv_range rows = {first, cv_min(first + layer->granule, work->pixels.end)};
        float *scores = (float *)work->scratch - first * self->keys;
        compute_rows(self->scores, frame,
                     (cv_image_work){work->image, rows, {0}, work->input, scores, scratch});
        for (int64_t row = first; row < rows.end; row += ROWS_IN_FIRST_CACHE) {
            cv_slices slices = {scores + row * self->keys,
                                cv_min(ROWS_IN_FIRST_CACHE, rows.end - row), self->keys, self->keys,
                                1};
            cv_normalize_slices(frame->kernels, self->softmax, &slices, &slices);
        }
        compute_rows(self->mix, frame,
                     (cv_image_work){work->image, rows, {0}, scores, work->output, scratch});
    }
}

static bool is_dense(const cv_value *value) {
    return cv_layout_matches(&value->layout, &value->shape, CV_DENSE, 1);
}

bool cv_is_attention(cv_node *const *nodes, int count) {
    if (count < CV_ATTENTION_NODES || nodes[0]->op != &cv_matmul_op ||
        nodes[1]->op != &cv_normalize_op || nodes[2]->op != &cv_matmul_op ||
        !cv_layer_is_usual(nodes[0]) || !cv_layer_is_usual(nodes[2]))
        return false;
    const cv_value *scores = nodes[0]->outputs[0];
    int last = scores->shape.rank - 1;
    cv_grid first, second;
    return ((const cv_normalize_attrs *)nodes[1]->attrs)->axes == 1U << last &&
           nodes[1]->epilogue.count == 0 && is_dense(scores) && is_dense(nodes[1]->outputs[0]) &&
           scores->shape.dims[last] >= MIN_KEYS &&
           cv_shape_count(&scores->shape) >= MIN_SCORE_FLOATS && cv_matmul_grid(nodes[0], &first) &&
           cv_matmul_grid(nodes[2], &second) &&
           cv_grid_size(&first).matrix == cv_grid_size(&second).matrix &&
           cv_grid_size(&first).row == cv_grid_size(&second).row &&
           cv_grid_size(&first).row >= BAND_ROWS;
}

static double row_cost(const cv_image_layer *layer) {
    return layer->work.cell_cost * (double)layer->work.parts;
}

cv_status cv_prepare_attention(cv_cpu_plan *plan, cv_node *const *nodes) {
    attention_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    CV_TRY(cv_create_matmul(plan, nodes[0], &self->scores));
    CV_TRY(cv_create_matmul(plan, nodes[2], &self->mix));
    self->softmax = nodes[1];
    self->keys = self->scores->output.row_stride;
    int64_t rows =
        cv_min(cv_round_up(cv_ceil_div(BAND_FLOATS, self->keys), BAND_ROWS), MAX_BAND_ROWS);
    self->band_bytes = cv_whole_lines(rows * self->keys * (int64_t)sizeof(float));
    double cost = row_cost(self->scores) + (double)self->keys + row_cost(self->mix);
    self->layer = (cv_image_layer){
        .kernel = "attention",
        .input = self->scores->input,
        .output = self->mix->output,
        .images = self->mix->images,
        .pixels = self->mix->pixels,
        .granule = rows,
        .work = {cv_ceil_div(self->mix->pixels, rows), 1, (double)rows * cost, 0, 0},
        .scratch_bytes =
            self->band_bytes + cv_max(self->scores->scratch_bytes, self->mix->scratch_bytes),
        .compute = compute};
    return cv_add_image_stage(plan, &self->layer);
}
