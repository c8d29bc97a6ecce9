/* Reductions and normalisation. The reduced axes are either a grid's rows or its columns, and the
 * other of the two numbers the slices. */
#include <math.h>
#include <string.h>

#include "backends/cpu/layers/layers.h"
#include "ops/axes.h"
#include "ops/normalize.h"
#include "ops/reduce.h"

enum { MAX_SLICES = 256, BATCH_FLOATS = 4096, SLICES_TOGETHER = 16, SHORT_SLICE = 16 };

typedef struct statistics_stage statistics_stage;

struct statistics_stage {
    cv_cpu_stage stage;
    const cv_node *node;
    bool reduces_rows;
    int64_t slices, length;
    cv_view input, output;
    cv_formula epilogue;
    cv_split split;
    void (*compute)(const statistics_stage *self, const cv_frame *frame, cv_point at,
                    int64_t count);
};

static cv_slices slices_at(const statistics_stage *self, const cv_view *view, const cv_frame *frame,
                           cv_point at, int64_t count) {
    float *data = cv_view_address(view, frame, at);
    return self->reduces_rows ? (cv_slices){data, count, 1, self->length, view->row_stride}
                              : (cv_slices){data, count, view->row_stride, self->length, 1};
}

static void reduce(const statistics_stage *self, const cv_frame *frame, cv_point at,
                   int64_t count) {
    cv_reduce_kind kind = ((const cv_reduce_attrs *)self->node->attrs)->kind;
    cv_fold fold = kind == CV_REDUCE_MAX   ? CV_FOLD_MAX
                   : kind == CV_REDUCE_MIN ? CV_FOLD_MIN
                                           : CV_FOLD_SUM;
    cv_slices from = slices_at(self, &self->input, frame, at, count);
    float results[MAX_SLICES];
    frame->kernels->fold(fold, &from, NULL, results);
    for (int64_t i = 0; kind == CV_REDUCE_MEAN && i < count; i++)
        results[i] /= (float)self->length;

    cv_area area =
        self->reduces_rows ? (cv_area){results, count, 1, count} : (cv_area){results, 1, count, 1};
    cv_formula_apply(&self->epilogue, frame, at, 1, NULL, &area);
    float *to = cv_view_address(&self->output, frame, at);
    int64_t stride = self->reduces_rows ? self->output.column_stride : self->output.row_stride;
    for (int64_t i = 0; i < count; i++)
        to[i * stride] = results[i];
}

/* Finds each slice's extreme, and then where it lies. A NaN counts as the extreme. */
static void find_extremes(const statistics_stage *self, const cv_frame *frame, cv_point at,
                          int64_t count) {
    const cv_reduce_attrs *attrs = self->node->attrs;
    cv_slices from = slices_at(self, &self->input, frame, at, count);
    float extremes[MAX_SLICES];
    frame->kernels->fold(attrs->kind == CV_REDUCE_ARGMAX ? CV_FOLD_MAX : CV_FOLD_MIN, &from, NULL,
                         extremes);
    int64_t *to = cv_view_address(&self->output, frame, at);
    int64_t stride = self->reduces_rows ? self->output.column_stride : self->output.row_stride;
    for (int64_t i = 0; i < count; i++) {
        const float *slice = from.data + i * from.stride;
        int64_t position = attrs->last_index ? from.length - 1 : 0,
                direction = attrs->last_index ? -1 : 1;
        for (int64_t left = from.length; left > 1; left--, position += direction)
            if (slice[position * from.step] == extremes[i] || isnan(slice[position * from.step]))
                break;
        to[i * stride] = position;
    }
}

static void standardize(const cv_kernels *kernels, const cv_slices *slices, float epsilon,
                        float *centres, float *scales) {
    float length = (float)slices->length;
    kernels->fold(CV_FOLD_SUM, slices, NULL, centres);
    for (int64_t i = 0; i < slices->count; i++)
        centres[i] /= length;
    kernels->fold(CV_FOLD_SQUARES, slices, centres, scales);
    for (int64_t i = 0; i < slices->count; i++)
        scales[i] = 1 / sqrtf(scales[i] / length + epsilon);
}

static void normalize_slices(const cv_kernels *kernels, const cv_normalize_attrs *attrs,
                             const cv_slices *from, const cv_slices *to) {
    float centres[MAX_SLICES], scales[MAX_SLICES], shifts[MAX_SLICES];
    memset(shifts, 0, (size_t)from->count * sizeof(float));
    if (attrs->kind == CV_STANDARDIZE) {
        standardize(kernels, from, (float)attrs->epsilon, centres, scales);
    } else if (attrs->kind == CV_SOFTMAX) {
        kernels->fold(CV_FOLD_MAX, from, NULL, centres);
        kernels->fold(CV_FOLD_EXPONENTIALS, from, centres, scales);
        for (int64_t i = 0; i < from->count; i++)
            scales[i] = 1 / scales[i];
    } else { /* the largest element's 1 is kept out of the sum, where it would swamp small terms */
        kernels->fold(CV_FOLD_MAX, from, NULL, centres);
        kernels->fold(CV_FOLD_TIES, from, centres, scales);
        kernels->fold(CV_FOLD_OTHER_EXPONENTIALS, from, centres, shifts);
        for (int64_t i = 0; i < from->count; i++) {
            shifts[i] = -log1pf(shifts[i] + (scales[i] - 1));
            scales[i] = 1;
        }
    }
    kernels->rescale(&(cv_rescaling){attrs->kind == CV_SOFTMAX, centres, scales, shifts}, from, to);
}

/* Lanes run across the slices of a transposed copy. */
static void normalize_short_slices(const cv_kernels *kernels, const cv_normalize_attrs *attrs,
                                   const cv_slices *from, const cv_slices *to) {
    float turned[SHORT_SLICE * MAX_SLICES];
    kernels->copy(&(cv_block){from->data, 1, from->stride, CV_FLOAT32},
                  &(cv_area){turned, MAX_SLICES, from->length, from->count});
    cv_slices slices = {turned, from->count, 1, from->length, MAX_SLICES};
    normalize_slices(kernels, attrs, &slices, &slices);
    kernels->copy(&(cv_block){turned, 1, MAX_SLICES, CV_FLOAT32},
                  &(cv_area){to->data, to->stride, to->count, to->length});
}

static void normalize(const statistics_stage *self, const cv_frame *frame, cv_point at,
                      int64_t count) {
    cv_slices from = slices_at(self, &self->input, frame, at, count);
    cv_slices to = slices_at(self, &self->output, frame, at, count);
    if (!self->reduces_rows && self->length <= SHORT_SLICE)
        normalize_short_slices(frame->kernels, self->node->attrs, &from, &to);
    else
        normalize_slices(frame->kernels, self->node->attrs, &from, &to);

    cv_area area = {to.data, self->output.row_stride, self->reduces_rows ? self->length : count,
                    self->reduces_rows ? count : self->length};
    cv_formula_apply(&self->epilogue, frame, at, 1, NULL, &area);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const statistics_stage *self = (const statistics_stage *)stage;
    int64_t together = self->reduces_rows ? SLICES_TOGETHER : 1;
    int64_t most = self->reduces_rows ? MAX_SLICES
                                      : cv_min(MAX_SLICES, cv_ceil_div(BATCH_FLOATS, self->length));
    cv_range all = cv_split_piece(&self->split, index).rows, sets;
    while (all.first < all.end) {
        int64_t matrix = cv_take_matrix(&all, cv_ceil_div(self->slices, together), &sets);
        int64_t end = cv_min(sets.end * together, self->slices);
        for (int64_t slice = sets.first * together; slice < end; slice += most) {
            cv_point at =
                self->reduces_rows ? (cv_point){matrix, 0, slice} : (cv_point){matrix, slice, 0};
            self->compute(self, frame, at, cv_min(most, end - slice));
        }
    }
}

static bool is_reduced(const cv_grid *grid, unsigned axes, int position) {
    return axes >> grid->order[position] & 1;
}

/* Where the longest run of kept axes starts that ends at `end` and that one stride covers. */
static int kept_run_start(const cv_node *node, const cv_grid *grid, unsigned axes, int end) {
    int first = end;
    while (first > 0 && !is_reduced(grid, axes, first - 1) &&
           cv_grid_merges(grid, node->inputs, node->input_count, first - 1, end) &&
           cv_grid_merges(grid, node->outputs, 1, first - 1, end))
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

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node, unsigned axes,
                         statistics_stage self) {
    cv_grid grid = choose_grid(node, axes, &self.reduces_rows), over_output = grid;
    over_output.shape = node->outputs[0]->shape;
    bool fits = cv_view_bind(&grid, node->inputs[0], &self.input) &&
                cv_view_bind(&over_output, node->outputs[0], &self.output) &&
                cv_view_is_adjacent_floats(&self.input) &&
                (self.compute == find_extremes || self.output.buffer->storage == CV_FLOAT32) &&
                (self.compute != normalize || self.output.column_stride == 1) &&
                !(self.reduces_rows && self.input.row_stride == 1) &&
                cv_formula_fits(node, &node->epilogue, &over_output);
    if (!fits)
        return CONVOLT_OK;
    CV_TRY(
        cv_formula_create(plan, node, &node->epilogue, &over_output, CV_NO_FINISH, &self.epilogue));

    cv_point size = cv_grid_size(&grid);
    self.node = node;
    self.slices = self.reduces_rows ? size.column : size.row;
    self.length = self.reduces_rows ? size.row : size.column;
    int64_t sets = size.matrix * cv_ceil_div(self.slices, self.reduces_rows ? SLICES_TOGETHER : 1);
    double vectors = (double)(self.reduces_rows ? self.length : self.length / 16 + 4);
    self.split = cv_split_work(
        plan->cpu, (cv_work){sets, 1, vectors * (self.compute == reduce ? 2 : 8), 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self,
                        self.reduces_rows ? "fold across" : "fold along");
}

static cv_status prepare_reduce(cv_cpu_plan *plan, const cv_node *node) {
    const cv_reduce_attrs *attrs = node->attrs;
    if (attrs->kind == CV_REDUCE_PRODUCT)
        return CONVOLT_OK;
    return prepare(
        plan, node, attrs->axes,
        (statistics_stage){.compute = node->outputs[0]->type == CV_INT64 ? find_extremes : reduce});
}

static cv_status prepare_normalize(cv_cpu_plan *plan, const cv_node *node) {
    unsigned axes = ((const cv_normalize_attrs *)node->attrs)->axes;
    return prepare(plan, node, axes, (statistics_stage){.compute = normalize});
}

static cv_layout_rule reduce_rule(const cv_node *node) {
    return (cv_layout_rule){.inputs = {cv_any_single_layout(node->inputs[0], CV_CHANNELS_LAST)}};
}

static bool accepts_fusion(const cv_node *node) {
    return cv_has_no_prologue(node) && cv_is_single(node->outputs[0]->type);
}

/* Images keep their channels last when they are normalised over channels or over pixels. */
static cv_layout_rule normalize_rule(const cv_node *node) {
    unsigned axes = ((const cv_normalize_attrs *)node->attrs)->axes;
    int rank = node->inputs[0]->shape.rank;
    bool image = rank > 3 && (axes == cv_axis_range(1, 2) || axes == cv_axis_range(2, rank));
    cv_arrangement arrangement = image ? CV_CHANNELS_LAST : CV_DENSE;
    return (cv_layout_rule){.inputs = {arrangement}, .output = arrangement};
}

const cv_layer_kind cv_reduce_layer = {&cv_reduce_op, reduce_rule, accepts_fusion, prepare_reduce};
const cv_layer_kind cv_normalize_layer = {&cv_normalize_op, normalize_rule, cv_has_no_prologue,
                                          prepare_normalize};
