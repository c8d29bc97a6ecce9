/* 3x3 and 5x5 convolution by Winograd's method. A block of tiles is transformed, multiplied and
 * transformed back while it lies in the second cache.
 *
 * Transformed weights are four times as large. Where few tiles share them, reading them from
 * memory would take longer than making them, so they are made as they are needed, from the panels
 * that direct convolution uses. */
#include <string.h>

#include "backends/cpu/layers/direct.h"
#include "ops/conv.h"

enum {
    POINTS = CV_WINOGRAD_POINTS,
    SIDE = CV_WINOGRAD_SIDE,
    MIN_CHANNELS = 8,
    MAX_GROUP_CHANNELS = 128,
    CHUNK_CHANNELS = 32, /* of the weights that are transformed at once during a run */
    MAX_KEPT_BYTES = 5 * 1024 * 1024,
    MIN_TILES_TO_KEEP = 30,
    KEPT_BLOCK_BYTES = 400 * 1024,
    MAX_BLOCK_TILES = 64,
    SKEW = 16, /* floats between the points, which would otherwise share cache sets */
};

typedef struct {
    cv_cpu_stage stage;
    cv_direct direct;
    const float *kept; /* transformed weights, or NULL */
    int64_t tile_side, tiles_across, image_tiles;
    int64_t block_tiles;
    int64_t chunk_channels, chunk_pitch, chunks; /* chunks are of one group */
    cv_split split;
} winograd_stage;

/* Offsets count floats. */
typedef struct {
    int64_t input_point_stride, sum_point_stride, weight_point_stride;
    int64_t inputs, sums, weights, direct; /* zeros come first */
} scratch_layout;

typedef struct {
    const winograd_stage *self;
    const cv_frame *frame;
    float *scratch;
    scratch_layout layout;
    cv_range tiles, parts, groups;
} block;

typedef struct {
    int64_t image, y, x; /* of the first output */
} tile_place;

static int64_t widest_panel(const winograd_stage *self) {
    return cv_panel_at(&self->direct.weights, 0).width;
}

static scratch_layout lay_out_scratch(const winograd_stage *self, int64_t tiles) {
    const cv_direct *direct = &self->direct;
    scratch_layout layout = {tiles * self->chunk_pitch + SKEW,
                             tiles * widest_panel(self) + SKEW,
                             self->chunk_channels * widest_panel(self) + SKEW,
                             0,
                             0,
                             0,
                             0};
    layout.inputs = cv_round_up(direct->groups * direct->channels, SKEW);
    layout.sums =
        layout.inputs + direct->groups * self->chunks * POINTS * layout.input_point_stride;
    layout.weights = layout.sums + POINTS * layout.sum_point_stride;
    layout.direct = layout.weights + (self->kept ? 0 : POINTS * layout.weight_point_stride);
    return layout;
}

static tile_place place_tile(const winograd_stage *self, int64_t tile) {
    int64_t within = tile % self->image_tiles;
    return (tile_place){tile / self->image_tiles, within / self->tiles_across * self->tile_side,
                        within % self->tiles_across * self->tile_side};
}

static void transform_inputs(const block *work) {
    const winograd_stage *self = work->self;
    const cv_axis *y = &self->direct.axes[CV_HEIGHT], *x = &self->direct.axes[CV_WIDTH];
    cv_winograd_input tile = {.channels = cv_range_size(work->groups) * self->direct.channels,
                              .chunk_channels = self->chunk_channels,
                              .result = work->scratch + work->layout.inputs,
                              .chunk_stride = POINTS * work->layout.input_point_stride,
                              .point_stride = work->layout.input_point_stride};
    for (int64_t t = work->tiles.first; t < work->tiles.end;
         t++, tile.result += self->chunk_pitch) {
        tile_place place = place_tile(self, t);
        cv_point origin = {place.image, 0, work->groups.first * self->direct.channels};
        const float *image = cv_view_address(&self->direct.layer.input, work->frame, origin);
        for (int64_t i = 0, row = place.y - y->pad; i < SIDE; i++, row++) {
            uint64_t width = row >= 0 && row < y->inputs ? (uint64_t)x->inputs : 0;
            for (int64_t j = 0, column = place.x - x->pad; j < SIDE; j++, column++)
                tile.pixels[i * SIDE + j] =
                    (uint64_t)column < width
                        ? image + row * y->input_stride + column * x->input_stride
                        : work->scratch;
        }
        work->frame->kernels->transform_input(&tile);
    }
}

static void transform_weights(const winograd_stage *self, const cv_kernels *kernels,
                              const float *taps, cv_panel panel, int64_t channels, float *result,
                              int64_t point_stride) {
    kernels->transform_weights(&(cv_winograd_weights){
        (int)self->direct.axes[CV_WIDTH].kernel, taps, self->direct.channels * panel.width,
        channels * panel.width, result, point_stride});
}

static int64_t kept_offset(const winograd_stage *self, cv_panel panel) {
    return panel.offset / self->direct.weights.depth * POINTS * self->direct.channels;
}

/* The share of the next chunk's taps that is fetched while one point is multiplied. */
static cv_upcoming upcoming_taps(const winograd_stage *self, const float *taps, cv_panel panel,
                                 int64_t chunk, int64_t point) {
    const cv_direct *direct = &self->direct;
    int64_t tap_count = direct->weights.depth / direct->channels, shares = POINTS / tap_count;
    int64_t floats = self->chunk_channels * panel.width,
            tap_floats = direct->channels * panel.width;
    const float *next =
        taps + (chunk + 1 < self->chunks ? (chunk + 1) * floats : tap_count * tap_floats);
    return (cv_upcoming){next + point / shares * tap_floats + point % shares * (floats / shares),
                         point < shares * tap_count ? floats / shares * (int64_t)sizeof(float) : 0};
}

static void multiply_chunk(const block *work, cv_panel panel, int64_t chunk) {
    static const int64_t no_offset = 0;
    const winograd_stage *self = work->self;
    const scratch_layout *layout = &work->layout;
    int64_t first = chunk * self->chunk_channels;
    int64_t channels = cv_min(self->chunk_channels, self->direct.channels - first);
    int64_t weight_stride = self->kept ? channels * panel.width : layout->weight_point_stride;
    const float *taps = cv_panels_data(&self->direct.weights, work->frame) + panel.offset;
    float *made = work->scratch + layout->weights;
    if (!self->kept)
        transform_weights(self, work->frame->kernels, taps + first * panel.width, panel, channels,
                          made, weight_stride);

    int64_t input_chunk = (panel.group - work->groups.first) * self->chunks + chunk;
    cv_product product = {.a = work->scratch + layout->inputs +
                               input_chunk * POINTS * layout->input_point_stride,
                          .a_pitch = self->chunk_pitch,
                          .run_offsets = &no_offset,
                          .run_count = 1,
                          .run_length = channels,
                          .panel = self->kept ? self->kept + kept_offset(self, panel) : made,
                          .result = {work->scratch + layout->sums, panel.width,
                                     cv_range_size(work->tiles), panel.width},
                          .finish.residual_pitch = panel.width};
    for (int64_t point = 0; point < POINTS; point++) {
        product.finish.residual = chunk > 0 ? product.result.data : NULL;
        product.upcoming = self->kept ? (cv_upcoming){product.panel + weight_stride,
                                                      weight_stride * (int64_t)sizeof(float)}
                                      : upcoming_taps(self, taps, panel, chunk, point);
        work->frame->kernels->multiply(&product);
        product.a += layout->input_point_stride;
        product.panel += weight_stride;
        product.result.data += layout->sum_point_stride;
    }
}

/* Direct convolution keeps an infinity or a NaN to the outputs that it really reaches. */
static void redo_line(const block *work, int64_t part, cv_point at, int64_t pixels) {
    const cv_image_layer *layer = &work->self->direct.layer;
    cv_point origin = {.matrix = at.matrix};
    layer->compute(layer, work->frame,
                   &(cv_image_work){at.matrix,
                                    {at.row, at.row + pixels},
                                    {part, part + 1},
                                    cv_view_address(&layer->input, work->frame, origin),
                                    cv_view_address(&layer->output, work->frame, origin),
                                    work->scratch + work->layout.direct});
}

/* Finishes the tiles from `first` to the end of their line or block, and returns how many. */
static int64_t transform_outputs(const block *work, int64_t part, cv_panel panel, int64_t first) {
    const winograd_stage *self = work->self;
    const cv_image_layer *layer = &self->direct.layer;
    int64_t side = self->tile_side, width = self->direct.axes[CV_WIDTH].outputs;
    tile_place place = place_tile(self, first);
    int64_t pixels = cv_min((work->tiles.end - first) * side, width - place.x);
    cv_point at = {place.image, place.y * width + place.x,
                   panel.group * self->direct.weights.columns + panel.columns.first};
    cv_area line = {cv_view_address(&layer->output, work->frame, at), layer->output.row_stride,
                    pixels, cv_range_size(panel.columns)};
    cv_winograd_output tile = {(int)self->direct.axes[CV_WIDTH].kernel,
                               work->scratch + work->layout.sums +
                                   (first - work->tiles.first) * panel.width,
                               work->layout.sum_point_stride,
                               cv_min(side, self->direct.axes[CV_HEIGHT].outputs - place.y),
                               width,
                               line,
                               cv_image_finish(layer, work->frame, at, 1)};

    uint64_t spoilt = 0;
    for (int64_t i = 0; i * side < pixels; i++, tile.sums += panel.width) {
        tile.result.rows = cv_min(side, pixels - i * side);
        spoilt |= (uint64_t)!work->frame->kernels->transform_output(&tile) << i;
        tile.result.data += side * tile.result.pitch;
        if (tile.finish.residual)
            tile.finish.residual += side * tile.finish.residual_pitch;
    }
    for (int64_t y = 0; y < tile.lines; y++, at.row += width, line.data += width * line.pitch) {
        cv_formula_apply(&layer->epilogue, work->frame, at, 1, NULL, &line);
        for (uint64_t left = spoilt; left; left &= left - 1) {
            int64_t x = __builtin_ctzll(left) * side;
            redo_line(work, part, (cv_point){at.matrix, at.row + x, 0}, cv_min(side, pixels - x));
        }
    }
    return cv_ceil_div(pixels, side);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const winograd_stage *self = (const winograd_stage *)stage;
    const cv_panels *panels = &self->direct.weights;
    cv_piece piece = cv_split_piece(&self->split, index);
    block work = {self, frame, scratch, .parts = piece.parts};
    work.groups =
        (cv_range){piece.parts.first / panels->count, (piece.parts.end - 1) / panels->count + 1};
    int64_t blocks = cv_ceil_div(cv_range_size(piece.rows), self->block_tiles);
    for (int64_t b = 0; b < blocks; b++) {
        work.tiles = cv_range_share(piece.rows, blocks, b);
        work.layout = lay_out_scratch(self, cv_range_size(work.tiles));
        memset(scratch, 0, (size_t)work.layout.inputs * sizeof(float));
        transform_inputs(&work);
        for (int64_t part = piece.parts.first; part < piece.parts.end; part++) {
            cv_panel panel = cv_panel_at(panels, part);
            for (int64_t chunk = 0; chunk < self->chunks; chunk++)
                multiply_chunk(&work, panel, chunk);
            for (int64_t tile = work.tiles.first; tile < work.tiles.end;)
                tile += transform_outputs(&work, part, panel, tile);
        }
    }
}

static int64_t transformed_bytes(const cv_direct *direct) {
    const cv_panels *panels = &direct->weights;
    return direct->groups * panels->vectors * panels->lanes * direct->channels * POINTS *
           (int64_t)sizeof(float);
}

static cv_status keep_transformed(cv_cpu_plan *plan, winograd_stage *self) {
    const cv_direct *direct = &self->direct;
    void **data = NULL;
    CV_TRY(cv_hold_weights(plan, cv_hash(direct->weights.key, "winograd", 8), &data));
    if (!*data) {
        CV_TRY_ALLOC(*data = cv_alloc_data((size_t)transformed_bytes(direct)));
        for (int64_t part = 0; part < direct->layer.work.parts; part++) {
            cv_panel panel = cv_panel_at(&direct->weights, part);
            transform_weights(self, plan->cpu->kernels, direct->weights.constant + panel.offset,
                              panel, direct->channels, (float *)*data + kept_offset(self, panel),
                              direct->channels * panel.width);
        }
    }
    self->kept = *data;
    return CONVOLT_OK;
}

static void choose_blocks(const cv_cpu *cpu, winograd_stage *self) {
    const cv_direct *direct = &self->direct;
    int64_t lanes = cpu->kernels->lanes, tile_rows = direct->layer.granule;
    bool whole = self->kept || direct->groups > 1;
    self->chunk_channels = whole ? direct->channels : cv_min(direct->channels, CHUNK_CHANNELS);
    self->chunk_pitch = cv_round_up(self->chunk_channels, lanes);
    self->chunks = cv_ceil_div(direct->channels, self->chunk_channels);

    int64_t tile_floats = POINTS * (direct->groups * self->chunk_pitch + widest_panel(self));
    int64_t fitting =
        KEPT_BLOCK_BYTES / (tile_floats * (int64_t)sizeof(float)) / tile_rows * tile_rows;
    self->block_tiles =
        self->kept ? cv_max(cv_min(fitting, 4 * tile_rows), 3 * tile_rows) : 6 * tile_rows;

    double vectors = (double)widest_panel(self) / (double)lanes,
           channels = (double)direct->channels;
    double inputs = 80 * channels / (double)lanes, products = POINTS * channels * vectors;
    self->split = cv_split_work(
        cpu, (cv_work){direct->layer.images * self->image_tiles, direct->layer.work.parts,
                       products / 2 + 70 * vectors + (direct->groups > 1 ? inputs : 0),
                       direct->groups > 1 ? 0 : inputs, products * 2});
}

static int64_t tiles_along(const cv_node *node, int axis) {
    return cv_ceil_div(node->outputs[0]->shape.dims[axis],
                       SIDE + 1 - node->inputs[1]->shape.dims[axis]);
}

cv_status cv_prepare_winograd(cv_cpu_plan *plan, const cv_node *node) {
    winograd_stage self = {.tiles_across = tiles_along(node, 3),
                           .image_tiles = tiles_along(node, 2) * tiles_along(node, 3),
                           .tile_side = SIDE + 1 - node->inputs[1]->shape.dims[3]};
    cv_direct *direct = &self.direct;
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    cv_weight_layout layout;
    CV_TRY(cv_direct_start(plan, node, &grid, direct, &layout));
    layout.pairs = direct->pairs = false;
    CV_TRY(cv_pack_weights(plan, node->inputs[1], &layout, &direct->weights));
    cv_direct_complete(plan->cpu, direct);

    bool few_tiles = self.image_tiles < MIN_TILES_TO_KEEP && direct->groups == 1;
    if (direct->weights.constant && transformed_bytes(direct) <= MAX_KEPT_BYTES && !few_tiles)
        CV_TRY(keep_transformed(plan, &self));
    choose_blocks(plan->cpu, &self);
    int64_t own_bytes = lay_out_scratch(&self, self.block_tiles).direct * (int64_t)sizeof(float);
    self.stage = (cv_cpu_stage){cv_split_count(&self.split),
                                own_bytes + direct->layer.scratch_bytes, compute_piece, NULL};
    return cv_add_stage(plan, &self.stage, sizeof self, "winograd");
}

bool cv_is_winograd_window(const cv_node *node) {
    const cv_conv_attrs *attrs = node->attrs;
    const cv_window *window = &attrs->window;
    const cv_shape *weights = &node->inputs[1]->shape;
    if (weights->rank != 4 || attrs->transposed || weights->dims[1] < MIN_CHANNELS ||
        (attrs->groups > 1 && weights->dims[1] > MAX_GROUP_CHANNELS))
        return false;
    return window->kernel[0] == window->kernel[1] &&
           (window->kernel[0] == 3 || window->kernel[0] == 5) && window->stride[0] == 1 &&
           window->stride[1] == 1 && window->dilation[0] == 1 && window->dilation[1] == 1;
}

/* Compares rough counts of cycles for one group. */
bool cv_winograd_pays(const cv_cpu *cpu, const cv_node *node) {
    const cv_value *input = node->inputs[0];
    if (!cv_is_winograd_window(node) || input->layout.strides[1] != 1 ||
        input->layout.buffer->storage != CV_FLOAT32)
        return false;
    const int64_t *weights = node->inputs[1]->shape.dims, *output = node->outputs[0]->shape.dims;
    int64_t lanes = cpu->kernels->lanes, groups = ((const cv_conv_attrs *)node->attrs)->groups;
    double vectors = (double)cv_ceil_div(weights[0] / groups, lanes), channels = (double)weights[1];
    double tiles = (double)(tiles_along(node, 2) * tiles_along(node, 3));
    double transforms = 70 * (vectors + (double)cv_ceil_div(weights[1], lanes));
    double winograd = POINTS * channels * vectors * (tiles * 0.55 + 2) + tiles * transforms;
    double taps = (double)(output[2] * output[3]) * (double)(weights[2] * weights[3]);
    return winograd < taps * channels * vectors * (cpu->bf16 ? 0.27 : 0.5);
}
