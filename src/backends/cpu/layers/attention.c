/* Both products and the softmax between them, over one band of queries at a time, so that the
 * scores never leave the second cache. */
#include "ops/attention.h"

#include "backends/cpu/layers/image.h"
#include "ops/matmul.h"

enum {
    BAND_FLOATS = 32 * 1024,
    BAND_ROWS = 24, /* a multiple of this, which suits the register tiles */
    MAX_BAND_ROWS = 8 * BAND_ROWS,
    ROWS_IN_FIRST_CACHE = 4,
};

typedef struct {
    cv_image_layer layer; /* its input is the queries */
    cv_image_layer *scores, *mix;
    cv_formula scale, biases[CV_ATTENTION_BIASES];
    int64_t depth, keys, width;
    int64_t query_bytes, score_bytes; /* of a band */
} attention_layer;

/* `input` and `output` are where row `rows.first` lies. */
static void multiply(const cv_image_layer *product, const cv_frame *frame, cv_image_work work) {
    work.input = (const float *)work.input - work.pixels.first * product->input.row_stride;
    work.output -= work.pixels.first * product->output.row_stride;
    work.parts = (cv_range){0, product->work.parts};
    product->compute(product, frame, &work);
}

/* Turns rows of scores into exponentials, and leaves their sums. Dividing by those waits for the
 * result, which has fewer columns. */
static void exponentiate(const attention_layer *self, const cv_frame *frame, cv_point at,
                         cv_area scores, float *sums) {
    static const float zeros[ROWS_IN_FIRST_CACHE];
    for (int i = 0; i < CV_ATTENTION_BIASES; i++)
        cv_formula_apply(&self->biases[i], frame, at, 1, NULL, &scores);
    float largest[ROWS_IN_FIRST_CACHE];
    cv_slices rows = {scores.data, scores.rows, scores.pitch, scores.columns, 1};
    frame->kernels->fold(CV_FOLD_MAX, &rows, NULL, largest);
    frame->kernels->rescale(&(cv_rescaling){true, largest, zeros, zeros}, &rows, &rows);
    frame->kernels->fold(CV_FOLD_SUM, &rows, NULL, sums);
}

static void compute_band(const attention_layer *self, const cv_frame *frame,
                         const cv_image_work *work, cv_range rows) {
    static const float zeros[MAX_BAND_ROWS];
    const cv_image_layer *layer = &self->layer;
    int64_t count = cv_range_size(rows), pitch = self->mix->input.row_stride;
    float *queries = work->scratch, *scores = (float *)((char *)queries + self->query_bytes);
    void *scratch = (char *)scores + self->score_bytes;
    cv_point at = {work->image, rows.first, 0};

    cv_block given = cv_view_block(&layer->input, frame, at);
    cv_formula_apply(&self->scale, frame, at, 1, &given,
                     &(cv_area){queries, self->scores->input.row_stride, count, self->depth});
    multiply(self->scores, frame, (cv_image_work){at.matrix, rows, {0}, queries, scores, scratch});

    float sums[MAX_BAND_ROWS];
    for (int64_t row = 0; row < count; row += ROWS_IN_FIRST_CACHE) {
        cv_area few = {scores + row * pitch, pitch, cv_min(ROWS_IN_FIRST_CACHE, count - row),
                       self->keys};
        exponentiate(self, frame, (cv_point){at.matrix, at.row + row, 0}, few, sums + row);
    }
    for (int64_t row = 0; row < count; row++)
        sums[row] = 1 / sums[row];

    cv_area result = {work->output + rows.first * layer->output.row_stride,
                      layer->output.row_stride, count, self->width};
    multiply(self->mix, frame, (cv_image_work){at.matrix, rows, {0}, scores, result.data, scratch});
    cv_slices slices = {result.data, count, result.pitch, self->width, 1};
    frame->kernels->rescale(&(cv_rescaling){false, zeros, sums, zeros}, &slices, &slices);
    cv_formula_apply(&layer->epilogue, frame, at, 1, NULL, &result);
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    for (int64_t first = work->pixels.first; first < work->pixels.end; first += layer->granule)
        compute_band((const attention_layer *)layer, frame, work,
                     (cv_range){first, cv_min(first + layer->granule, work->pixels.end)});
}

static cv_grid matrices_of(cv_shape shape, int64_t columns) {
    shape.dims[shape.rank - 1] = columns;
    return cv_plain_grid(&shape, shape.rank - 2, shape.rank - 1);
}

/* Matrices that exist only a band at a time, in scratch memory. */
static cv_value in_bands(cv_shape shape, int64_t columns) {
    static cv_buffer nowhere = {CV_ON_CHIP, .storage = CV_FLOAT32};
    cv_value value = {"", .type = CV_FLOAT32, .shape = shape, .layout.buffer = &nowhere};
    value.shape.dims[shape.rank - 1] = columns;
    value.layout.strides[shape.rank - 2] = cv_whole_lines(columns * 4) / 4;
    value.layout.strides[shape.rank - 1] = 1;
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

/* Makes the formula for `function` of the subject and `operand`. */
static cv_status create_step(cv_cpu_plan *plan, const cv_node *node, cv_function function,
                             cv_step operand, const cv_grid *grid, cv_formula *formula) {
    cv_step steps[] = {
        {CV_FN_SUBJECT, .type = CV_FLOAT32}, operand, {function, CV_FLOAT32, .args = {0, 1}}};
    return cv_formula_create(plan, node, &(cv_expression){CV_COUNT(steps), steps}, grid,
                             CV_NO_FINISH, formula);
}

static cv_status create_formulas(cv_cpu_plan *plan, const cv_node *node, attention_layer *self) {
    const cv_attention_attrs *attrs = node->attrs;
    cv_grid grid = matrices_of(attrs->scores, self->depth);
    cv_view_bind(&grid, node->inputs[CV_QUERIES], &self->layer.input);
    cv_step scale = {CV_FN_CONSTANT, CV_FLOAT32, .alpha = attrs->scale};
    CV_TRY(create_step(plan, node, CV_FN_MUL, scale, &grid, &self->scale));
    for (int i = 0; CV_FIRST_BIAS + i < node->own_input_count; i++) {
        cv_step bias = {CV_FN_INPUT, CV_FLOAT32, .input = CV_FIRST_BIAS + i};
        grid = matrices_of(attrs->biased[i], self->keys);
        CV_TRY(create_step(plan, node, CV_FN_ADD, bias, &grid, &self->biases[i]));
    }
    grid = matrices_of(attrs->result, self->width);
    return cv_image_layer_start(plan, node, &grid, NULL, CV_NO_FINISH, &self->layer);
}

static double row_cost(const cv_image_layer *layer) {
    return layer->work.cell_cost * (double)layer->work.parts;
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_attention_attrs *attrs = node->attrs;
    attention_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    self->depth = cv_size_from_end(&node->inputs[CV_KEYS]->shape, 0);
    self->keys = cv_size_from_end(&attrs->scores, 0);
    self->width = cv_size_from_end(&attrs->result, 0);
    CV_TRY(create_formulas(plan, node, self));
    CV_TRY(create_product(plan, node, in_bands(attrs->scores, self->depth), CV_KEYS,
                          in_bands(attrs->scores, self->keys), &self->scores));
    CV_TRY(create_product(plan, node, in_bands(attrs->result, self->keys), CV_VALUES,
                          *node->outputs[0], &self->mix));

    cv_image_layer *layer = &self->layer;
    int64_t rows =
        cv_min(cv_round_up(cv_ceil_div(BAND_FLOATS, self->keys), BAND_ROWS), MAX_BAND_ROWS);
    int64_t bands = cv_ceil_div(layer->pixels, rows);
    rows = cv_min(rows, cv_round_up(cv_ceil_div(layer->pixels, bands), BAND_ROWS));
    self->query_bytes = rows * self->scores->input.row_stride * (int64_t)sizeof(float);
    self->score_bytes = rows * self->mix->input.row_stride * (int64_t)sizeof(float);
    double cost = row_cost(self->scores) + (double)self->keys + row_cost(self->mix);
    layer->kernel = "attention";
    layer->granule = rows;
    layer->work = (cv_work){cv_ceil_div(layer->pixels, rows), 1, (double)rows * cost, 0, 0};
    layer->scratch_bytes = self->query_bytes + self->score_bytes +
                           cv_max(self->scores->scratch_bytes, self->mix->scratch_bytes);
    layer->compute = compute;
    return cv_add_image_stage(plan, layer);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_ROWS, .writes_any_rows = true};
}

const cv_layer_kind cv_attention_layer = {.op = &cv_attention_op,
                                          .layout_rule = layout_rule,
                                          .accepts_fusion = cv_has_no_prologue,
                                          .prepare = prepare};
