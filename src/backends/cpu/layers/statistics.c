/* Reductions and normalisation, a few whole slices at a time. */
#include <math.h>

#include "backends/cpu/layers/slices.h"
#include "ops/axes.h"
#include "ops/normalize.h"
#include "ops/reduce.h"

enum { BATCH_FLOATS = 4096, SLICES_TOGETHER = 16, SHORT_SLICE = 16 };

typedef void (*slice_function)(const cv_statistics *self, const cv_frame *frame, cv_point at,
                               int64_t count);

typedef struct {
    cv_cpu_stage stage;
    cv_statistics layer;
    int64_t together; /* slices, which threads do not part */
    cv_split split;
    slice_function compute;
} statistics_stage;

/* Short slices that lie along the rows are quicker as a transposed copy, with lanes across them. */
static cv_slices transpose_if_short(const cv_kernels *kernels, cv_slices from, float *transposed) {
    if (from.step != 1 || from.length > SHORT_SLICE)
        return from;
    kernels->copy(&(cv_block){from.data, 1, from.stride, CV_FLOAT32},
                  &(cv_area){transposed, CV_MAX_SLICES, from.length, from.count});
    return (cv_slices){transposed, from.count, 1, from.length, CV_MAX_SLICES};
}

static void reduce(const cv_statistics *self, const cv_frame *frame, cv_point at, int64_t count) {
    float folds[CV_MAX_SLICES], transposed[SHORT_SLICE * CV_MAX_SLICES];
    cv_slices from = cv_slices_at(self, &self->input, frame, at, count, self->length);
    from = transpose_if_short(frame->kernels, from, transposed);
    cv_reduce_slices(frame->kernels, self->node, &from, folds);
    cv_finish_reduction(self, frame, at, count, folds);
}

static void find_extremes(const cv_statistics *self, const cv_frame *frame, cv_point at,
                          int64_t count) {
    float extremes[CV_MAX_SLICES], transposed[SHORT_SLICE * CV_MAX_SLICES];
    int32_t positions[CV_MAX_SLICES];
    cv_slices from = cv_slices_at(self, &self->input, frame, at, count, self->length);
    from = transpose_if_short(frame->kernels, from, transposed);
    frame->kernels->fold(cv_reduction_fold(self->node), &from, NULL, extremes);
    frame->kernels->locate(&from, extremes,
                           ((const cv_reduce_attrs *)self->node->attrs)->last_index, positions);
    int64_t *to = cv_view_address(&self->output, frame, at);
    for (int64_t i = 0, stride = cv_result_stride(self); i < count; i++)
        to[i * stride] = positions[i];
}

/* Without the node's epilogue. `to` may be `from`. */
static void normalize_slices(const cv_kernels *kernels, const cv_node *node, const cv_slices *from,
                             const cv_slices *to) {
    const cv_normalize_attrs *attrs = node->attrs;
    static const float zeros[CV_MAX_SLICES];
    float centres[CV_MAX_SLICES], scales[CV_MAX_SLICES], shifts[CV_MAX_SLICES];
    if (attrs->kind == CV_STANDARDIZE) {
        cv_take_moments(kernels, from, centres, scales);
        for (int64_t i = 0; i < from->count; i++)
            scales[i] = 1 / sqrtf(scales[i] / (float)from->length + (float)attrs->epsilon);
        kernels->rescale(&(cv_rescaling){false, centres, scales, zeros}, from, to);
    } else if (attrs->kind == CV_SOFTMAX) {
        kernels->fold(CV_FOLD_MAX, from, NULL, centres);
        kernels->rescale(&(cv_rescaling){true, centres, zeros, zeros}, from, to);
        kernels->fold(CV_FOLD_SUM, to, NULL, scales);
        for (int64_t i = 0; i < from->count; i++)
            scales[i] = 1 / scales[i];
        kernels->rescale(&(cv_rescaling){false, zeros, scales, zeros}, to, to);
    } else { /* the largest element's 1 is kept out of the sum, where it would swamp small terms */
        kernels->fold(CV_FOLD_MAX, from, NULL, centres);
        kernels->fold(CV_FOLD_TIES, from, centres, scales);
        kernels->fold(CV_FOLD_OTHER_EXPONENTIALS, from, centres, shifts);
        for (int64_t i = 0; i < from->count; i++) {
            shifts[i] = -log1pf(shifts[i] + (scales[i] - 1));
            scales[i] = 1;
        }
        kernels->rescale(&(cv_rescaling){false, centres, scales, shifts}, from, to);
    }
}

static void normalize(const cv_statistics *self, const cv_frame *frame, cv_point at,
                      int64_t count) {
    float transposed[SHORT_SLICE * CV_MAX_SLICES];
    cv_slices from = cv_slices_at(self, &self->input, frame, at, count, self->length);
    cv_slices to = cv_slices_at(self, &self->output, frame, at, count, self->length);
    from = transpose_if_short(frame->kernels, from, transposed);
    normalize_slices(frame->kernels, self->node, &from, from.data == transposed ? &from : &to);
    if (from.data == transposed)
        frame->kernels->copy(&(cv_block){transposed, 1, CV_MAX_SLICES, CV_FLOAT32},
                             &(cv_area){to.data, to.stride, to.count, to.length});
    cv_finish_normalized(self, frame, at, &to);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const statistics_stage *self = (const statistics_stage *)stage;
    const cv_statistics *layer = &self->layer;
    int64_t most = layer->reduces_rows
                       ? CV_MAX_SLICES
                       : cv_min(CV_MAX_SLICES, cv_ceil_div(BATCH_FLOATS, layer->length));
    cv_range all = cv_split_piece(&self->split, index).rows, sets;
    while (all.first < all.end) {
        int64_t matrix = cv_take_matrix(&all, cv_ceil_div(layer->slices, self->together), &sets);
        int64_t end = cv_min(sets.end * self->together, layer->slices);
        for (int64_t slice = sets.first * self->together; slice < end; slice += most) {
            cv_point at =
                layer->reduces_rows ? (cv_point){matrix, 0, slice} : (cv_point){matrix, slice, 0};
            self->compute(layer, frame, at, cv_min(most, end - slice));
        }
    }
}

static bool is_reduced(const cv_grid *grid, unsigned axes, int position) {
    return axes >> grid->order[position] & 1;
}

/* Where the longest run of kept axes starts that ends at `end` and that one stride covers. */
static int kept_run_start(const cv_node *node, const cv_grid *grid, unsigned axes, int end) {
    int first = end, limit = cv_node_run_start(node, grid, end);
    while (first > limit && !is_reduced(grid, axes, first - 1))
        first--;
    return first;
}

/* Gathers the reduced axes, in their order, just before the columns. */
static void gather_reduced(cv_grid *grid, unsigned axes) {
    int rows = 0;
    for (int i = 0; i < grid->first_column - rows;) {
        bool moves = is_reduced(grid, axes, i);
        if (moves)
            cv_grid_choose_rows(grid, i, i + 1);
        rows += moves;
        i += !moves;
    }
    grid->first_row = grid->first_column - rows;
}

static cv_grid choose_grid(const cv_node *node, unsigned axes, bool *reduces_rows) {
    cv_grid grid = cv_memory_order_grid(node->inputs[0]);
    int rank = grid.shape.rank;
    cv_loops innermost = cv_grid_loops(&grid, node->inputs[0], (int)cv_max(0, rank - 1), rank);
    bool adjacent = innermost.strides[0] == 1;
    *reduces_rows = !adjacent || !is_reduced(&grid, axes, rank - 1);
    if (adjacent && *reduces_rows)
        grid.first_column = kept_run_start(node, &grid, axes, rank);
    gather_reduced(&grid, axes);
    if (!*reduces_rows) {
        grid.first_column = grid.first_row;
        grid.first_row = kept_run_start(node, &grid, axes, grid.first_column);
    }
    return grid;
}

static cv_status add_stage(cv_cpu_plan *plan, const cv_statistics *layer, slice_function compute) {
    statistics_stage self = {.layer = *layer, .together = 1, .compute = compute};
    int lanes = plan->cpu->kernels->lanes;
    /* The kernels sum narrow rows in another order if they are given the whole of them. */
    if (layer->reduces_rows)
        self.together = cv_is_narrow(layer->slices, lanes) ? layer->slices : SLICES_TOGETHER;
    double vectors = (double)(layer->length * self.together) / lanes + 4;
    self.split = cv_split_work(
        plan->cpu, (cv_work){layer->matrices * cv_ceil_div(layer->slices, self.together), 1,
                             vectors * (compute == reduce ? 2 : 8), 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self,
                        layer->reduces_rows ? "fold across" : "fold along");
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node, unsigned axes,
                         slice_function compute, bool may_cut_slices) {
    cv_statistics layer = {.node = node, .group_slices = 1};
    cv_grid grid = choose_grid(node, axes, &layer.reduces_rows), over_output = grid;
    over_output.shape = node->outputs[0]->shape;
    cv_point size = cv_grid_size(&grid);
    layer.matrices = size.matrix;
    layer.slices = layer.reduces_rows ? size.column : size.row;
    layer.length = layer.reduces_rows ? size.row : size.column;
    bool fits = cv_view_bind(&grid, node->inputs[0], &layer.input) &&
                cv_view_bind(&over_output, node->outputs[0], &layer.output) &&
                cv_view_is_adjacent_floats(&layer.input) &&
                (compute == find_extremes ? layer.length <= INT32_MAX
                                          : layer.output.buffer->storage == CV_FLOAT32) &&
                (compute != normalize || layer.output.column_stride == 1) &&
                !(layer.reduces_rows && layer.input.row_stride == 1) &&
                cv_formula_fits(node, &node->epilogue, &over_output);
    if (!fits)
        return CONVOLT_OK;
    CV_TRY(cv_formula_create(plan, node, &node->epilogue, &over_output, CV_NO_FINISH,
                             &layer.epilogue));
    return may_cut_slices && cv_has_long_slices(&layer) ? cv_prepare_long_slices(plan, &layer)
                                                        : add_stage(plan, &layer, compute);
}

static cv_status prepare_reduce(cv_cpu_plan *plan, const cv_node *node) {
    const cv_reduce_attrs *attrs = node->attrs;
    bool locates = node->outputs[0]->type == CV_INT64;
    if (attrs->kind == CV_REDUCE_PRODUCT)
        return CONVOLT_OK;
    return prepare(plan, node, attrs->axes, locates ? find_extremes : reduce, !locates);
}

static cv_status prepare_normalize(cv_cpu_plan *plan, const cv_node *node) {
    const cv_normalize_attrs *attrs = node->attrs;
    return prepare(plan, node, attrs->axes, normalize, attrs->kind == CV_STANDARDIZE);
}

static cv_layout_rule reduce_rule(const cv_node *node) {
    return (cv_layout_rule){.inputs = {cv_any_single_layout(node->inputs[0], CV_CHANNELS_LAST)}};
}

static bool reduce_accepts_fusion(const cv_node *node) {
    return cv_has_no_prologue(node) && cv_is_single(node->outputs[0]->type);
}

/* An image that is normalised over its channels or its pixels may have either arrangement. */
static cv_layout_rule normalize_rule(const cv_node *node) {
    const cv_value *input = node->inputs[0];
    unsigned axes = ((const cv_normalize_attrs *)node->attrs)->axes;
    int rank = input->shape.rank;
    bool image = rank > 3 && (axes == cv_axis_range(1, 2) || axes == cv_axis_range(2, rank));
    return image ? cv_either_arrangement_rule(node)
                 : (cv_layout_rule){.inputs = {CV_DENSE}, .output = CV_DENSE};
}

static bool normalize_accepts_fusion(const cv_node *node) {
    return cv_has_no_prologue(node) &&
           cv_operands_follow(node, ((const cv_normalize_attrs *)node->attrs)->axes);
}

const cv_layer_kind cv_reduce_layer = {.op = &cv_reduce_op,
                                       .layout_rule = reduce_rule,
                                       .accepts_fusion = reduce_accepts_fusion,
                                       .prepare = prepare_reduce};
const cv_layer_kind cv_normalize_layer = {.op = &cv_normalize_op,
                                          .layout_rule = normalize_rule,
                                          .accepts_fusion = normalize_accepts_fusion,
                                          .prepare = prepare_normalize};
