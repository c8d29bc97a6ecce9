/* Both products and the softmax between them, over one band of queries at a time, so that the
 * scores never leave the L2 cache. */
#include "ops/attention.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/layers/matmul.h"
#include "ops/matmul.h"

enum {
    BAND_FLOATS = 32 * 1024,
    BAND_ROWS = 24, /* a multiple of this, which suits the register tiles */
    MAX_BAND_ROWS = 8 * BAND_ROWS,
};

typedef struct {
    cv_image_layer layer;
    const cv_attention_attrs *attrs;
    cv_image_layer *scores, *mix;
    int bias_count;
    cv_view biases[CV_ATTENTION_BIASES];
    int64_t keys, width;
    int64_t band_floats, bands; /* of the scores, and of each bias that must be copied */
} attention_layer;

static void multiply(const cv_image_layer *product, const cv_frame *frame, cv_image_work work) {
    work.parts = (cv_range){0, product->work.parts};
    product->compute(product, frame, &work);
}

/* Turns scores into weights, but for the factor that it finds for each row. That waits for the
 * result, which has fewer columns. */
static void weigh(const attention_layer *self, const cv_frame *frame, cv_point at, cv_area scores,
                  float *factors) {
    cv_weighing job = {scores, (float)self->attrs->scale, self->bias_count, .totals = factors};
    cv_area spare = scores;
    for (int i = 0; i < self->bias_count; i++) {
        job.biases[i] = cv_view_block(&self->biases[i], frame, at);
        if (cv_view_is_adjacent_floats(&self->biases[i]))
            continue;
        spare.data += self->band_floats;
        frame->kernels->copy(&job.biases[i], &spare);
        job.biases[i] = (cv_block){spare.data, spare.pitch, 1, CV_FLOAT32};
    }
    frame->kernels->weigh(&job);
    for (int64_t row = 0; row < scores.rows; row++) {
        bool is_zeroed = self->attrs->zeroes_nan_rows && isnan(factors[row]);
        if (is_zeroed)
            memset(scores.data + row * scores.pitch, 0, (size_t)self->keys * sizeof(float));
        factors[row] = is_zeroed ? 0 : 1 / factors[row];
    }
}

static void compute_band(const attention_layer *self, const cv_frame *frame,
                         const cv_image_work *work, cv_range rows) {
    static const float zeros[MAX_BAND_ROWS];
    float factors[MAX_BAND_ROWS];
    cv_point at = {work->image, rows.first, 0};
    cv_area band = {work->scratch, self->mix->input.row_stride, cv_range_size(rows), self->keys};
    float *scores = band.data - rows.first * band.pitch;
    void *scratch = band.data + self->bands * self->band_floats;
    multiply(self->scores, frame,
             (cv_image_work){at.matrix, rows, {0}, work->input, scores, scratch});
    weigh(self, frame, at, band, factors);
    multiply(self->mix, frame,
             (cv_image_work){at.matrix, rows, {0}, scores, work->output, scratch});

    int64_t pitch = self->layer.output.row_stride;
    cv_area result = {work->output + rows.first * pitch, pitch, band.rows, self->width};
    cv_slices slices = {result.data, result.rows, pitch, self->width, 1};
    frame->kernels->rescale(&(cv_rescaling){false, zeros, factors, zeros}, &slices, &slices);
    cv_formula_apply(&self->layer.epilogue, frame, at, 1, NULL, &result);
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    for (int64_t first = work->pixels.first; first < work->pixels.end; first += layer->granule)
        compute_band((const attention_layer *)layer, frame, work,
                     (cv_range){first, cv_min(first + layer->granule, work->pixels.end)});
}

static cv_grid matrices_of(const cv_shape *shape) {
    return cv_plain_grid(shape, shape->rank - 2, shape->rank - 1);
}

/* Scores exist only a band at a time, in scratch memory. They take the leading axes of `shape`. */
static cv_value scores_like(const cv_shape *shape, int64_t keys) {
    static cv_buffer nowhere = {CV_ON_CHIP, .storage = CV_FLOAT32};
    cv_value value = {"", .type = CV_FLOAT32, .shape = *shape, .layout.buffer = &nowhere};
    value.shape.dims[shape->rank - 1] = keys;
    value.layout.strides[shape->rank - 2] = cv_round_up(keys, CV_DATA_ALIGNMENT / sizeof(float));
    value.layout.strides[shape->rank - 1] = 1;
    return value;
}

static cv_status create_product(cv_cpu_plan *plan, const cv_node *attention, cv_value left,
                                int right, cv_value result, cv_image_layer **layer) {
    cv_node product = {.op = &cv_matmul_op,
                       .attrs = &(cv_matmul_attrs){.transpose_b = right == CV_KEYS},
                       .inputs = (cv_value *[]){&left, attention->inputs[right]},
                       .input_count = 2,
                       .own_input_count = 2,
                       .outputs = (cv_value *[]){&result},
                       .output_count = 1,
                       .types = attention->types};
    return cv_create_matmul(plan, &product, layer);
}

static double row_cost(const cv_image_layer *layer) {
    return layer->work.cell_cost * (double)layer->work.parts;
}

static void share_out(attention_layer *self) {
    cv_image_layer *layer = &self->layer;
    int64_t most =
        cv_min(cv_round_up(cv_ceil_div(BAND_FLOATS, self->keys), BAND_ROWS), MAX_BAND_ROWS);
    int64_t rows =
        cv_round_up(cv_ceil_div(layer->pixels, cv_ceil_div(layer->pixels, most)), BAND_ROWS);
    double cost = row_cost(self->scores) + (double)self->keys / 2 + row_cost(self->mix);
    self->band_floats = rows * self->mix->input.row_stride;
    layer->granule = rows;
    layer->work = (cv_work){cv_ceil_div(layer->pixels, rows), 1, (double)rows * cost, 0, 0};
    layer->scratch_bytes = self->bands * self->band_floats * (int64_t)sizeof(float) +
                           cv_max(self->scores->scratch_bytes, self->mix->scratch_bytes);
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_attention_attrs *attrs = node->attrs;
    attention_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    *self = (attention_layer){.layer = {.kernel = "attention", .compute = compute},
                              .attrs = attrs,
                              .bias_count = node->own_input_count - CV_FIRST_BIAS,
                              .keys = cv_size_from_end(&attrs->scores, 0),
                              .width = cv_size_from_end(&attrs->result, 0),
                              .bands = 1};
    for (int i = 0; i < self->bias_count; i++) {
        cv_grid grid = matrices_of(&attrs->biased[i]);
        cv_view_bind(&grid, node->inputs[CV_FIRST_BIAS + i], &self->biases[i]);
        self->bands += !cv_view_is_adjacent_floats(&self->biases[i]);
    }
    cv_grid grid = matrices_of(&attrs->result);
    CV_TRY(cv_image_layer_start(plan, node, &grid, NULL, CV_NO_FINISH, &self->layer));
    CV_TRY(create_product(plan, node, *node->inputs[CV_QUERIES], CV_KEYS,
                          scores_like(&attrs->scores, self->keys), &self->scores));
    CV_TRY(create_product(plan, node, scores_like(&attrs->result, self->keys), CV_VALUES,
                          *node->outputs[0], &self->mix));
    self->layer.input = self->scores->input;
    share_out(self);
    return cv_add_image_stage(plan, &self->layer);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_ROWS, .writes_any_rows = true};
}

const cv_layer_kind cv_attention_layer = {.op = &cv_attention_op,
                                          .layout_rule = layout_rule,
                                          .accepts_fusion = cv_has_no_prologue,
                                          .prepare = prepare};
