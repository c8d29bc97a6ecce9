/* 3x3 and 5x5 convolution by Winograd's method. A block of tiles is transformed, multiplied and
 * transformed back while it lies in the second cache.
 *
 * Transformed weights are four times as large. Where few tiles share them, reading them from
 * memory would take longer than making them, so they are made as they are needed, from the panels
 * that direct convolution uses. */
#include "backends/cpu/layers/direct.h"
#include "ops/conv.h"

enum {
    POINTS = CV_WINOGRAD_POINTS,
    SIDE = CV_WINOGRAD_SIDE,
    MIN_CHANNELS = 8,
    MAX_KEPT_BYTES = 5 * 1024 * 1024,
    MIN_TILES_TO_KEEP = 20,
    MIN_LINES_TO_KEEP = 32, /* of a group; shorter products are mostly overhead */
    BLOCK_BYTES = 400 * 1024,
    MAX_BLOCK_TILES = 24,
    MIN_BLOCK_SETS = 4,
    SKEW = 16, /* floats between streams, which would otherwise share cache sets */
};

/* Where a block's transformed inputs and sums lie. The inputs come first; all counts floats. */
typedef struct {
    int64_t set_tiles, set_stride, tile_stride; /* tiles come in sets */
    int64_t chunk_channels, chunk_stride, point_stride;
    int64_t sum_point_stride;
    int64_t sums, end;
} block_layout;

typedef struct {
    cv_cpu_stage stage;
    cv_direct direct;
    const float *kept; /* transformed weights, or NULL */
    int64_t tile_side, tiles_across, image_tiles;
    int64_t granule, block_tiles; /* blocks start on multiples of `granule` tiles */
    block_layout layout;
    cv_split split;
} winograd_stage;

typedef struct {
    const winograd_stage *self;
    const cv_frame *frame;
    float *scratch;
    cv_range tiles;
} block;

typedef struct {
    int64_t image, y, x; /* of the first output */
} tile_place;

static int64_t widest_panel(const winograd_stage *self) {
    return cv_panel_at(&self->direct.weights, 0).width;
}

static block_layout lay_out_block(const winograd_stage *self, const cv_kernels *kernels) {
    int64_t lanes = kernels->lanes, pitch = cv_round_up(self->direct.channels, lanes);
    int64_t tiles = self->block_tiles, set = kernels->winograd_tiles;
    block_layout layout = {
        set, POINTS * set * pitch, lanes, lanes, POINTS * set * lanes, set * lanes, 0, 0, 0};
    if (self->kept) {
        int64_t point_stride = tiles * pitch + SKEW;
        layout = (block_layout){tiles,
                                POINTS * point_stride,
                                pitch,
                                pitch,
                                0,
                                point_stride,
                                tiles * widest_panel(self) + SKEW,
                                0,
                                0};
    }
    layout.sums = cv_round_up(tiles / layout.set_tiles * layout.set_stride, SKEW);
    layout.end = cv_round_up(layout.sums + POINTS * (tiles * widest_panel(self) + SKEW), SKEW);
    return layout;
}

static tile_place place_tile(const winograd_stage *self, int64_t tile) {
    int64_t within = tile % self->image_tiles;
    return (tile_place){tile / self->image_tiles, within / self->tiles_across * self->tile_side,
                        within % self->tiles_across * self->tile_side};
}

/* A bit for each of a tile's input cells along `axis` that lies within the image. */
static unsigned cells_inside(const cv_axis *axis, int64_t output) {
    int64_t start = output - axis->pad;
    int64_t first = cv_min(cv_max(0, -start), SIDE),
            end = cv_min(cv_max(first, axis->inputs - start), SIDE);
    return (1U << end) - (1U << first);
}

static void transform_inputs(const block *work, int64_t group) {
    const winograd_stage *self = work->self;
    const block_layout *layout = &self->layout;
    const cv_axis *y = &self->direct.axes[CV_HEIGHT], *x = &self->direct.axes[CV_WIDTH];
    cv_winograd_input tile = {.row_stride = y->input_stride,
                              .pixel_stride = x->input_stride,
                              .channels = self->direct.channels,
                              .chunk_channels = layout->chunk_channels,
                              .chunk_stride = layout->chunk_stride,
                              .point_stride = layout->point_stride};
    float *set = work->scratch;
    for (int64_t index = work->tiles.first, in_set = 0; index < work->tiles.end;) {
        tile_place place = place_tile(self, index);
        const float *image = cv_view_address(&self->direct.layer.input, work->frame,
                                             (cv_point){place.image, 0, group * tile.channels});
        tile.rows = cells_inside(y, place.y);
        for (; place.x < x->outputs && index < work->tiles.end;
             index++, place.x += self->tile_side) {
            tile.corner =
                image + (place.y - y->pad) * y->input_stride + (place.x - x->pad) * x->input_stride;
            tile.columns = cells_inside(x, place.x);
            tile.result = set + in_set * layout->tile_stride;
            work->frame->kernels->transform_input(&tile);
            if (++in_set == layout->set_tiles)
                in_set = 0, set += layout->set_stride;
        }
    }
}

static int64_t kept_offset(const winograd_stage *self, cv_panel panel) {
    return panel.offset / self->direct.weights.depth * POINTS * self->direct.channels;
}

static void multiply_kept(const block *work, cv_panel panel) {
    static const int64_t no_offset = 0;
    const winograd_stage *self = work->self;
    const block_layout *layout = &self->layout;
    int64_t point_floats = self->direct.channels * panel.width;
    cv_product product = {.a = work->scratch,
                          .a_pitch = layout->tile_stride,
                          .run_offsets = &no_offset,
                          .run_count = 1,
                          .run_length = self->direct.channels,
                          .panel = self->kept + kept_offset(self, panel),
                          .result = {work->scratch + layout->sums, panel.width,
                                     cv_range_size(work->tiles), panel.width}};
    for (int64_t point = 0; point < POINTS; point++) {
        product.upcoming =
            (cv_upcoming){product.panel + point_floats, point_floats * (int64_t)sizeof(float)};
        work->frame->kernels->multiply(&product);
        product.a += layout->point_stride;
        product.panel += point_floats;
        product.result.data += layout->sum_point_stride;
    }
}

static void multiply_untransformed(const block *work, cv_panel panel) {
    const winograd_stage *self = work->self;
    work->frame->kernels->multiply_tiles(&(cv_winograd_product){
        cv_panels_data(&self->direct.weights, work->frame) + panel.offset, work->scratch,
        self->direct.channels, panel.width / self->direct.weights.lanes, cv_range_size(work->tiles),
        self->layout.set_stride, work->scratch + self->layout.sums});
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
                                    work->scratch + work->self->layout.end});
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
    int64_t tile_floats = panel.width * (self->kept ? 1 : POINTS);
    cv_winograd_output tile = {(int)self->direct.axes[CV_WIDTH].kernel,
                               work->scratch + self->layout.sums +
                                   (first - work->tiles.first) * tile_floats,
                               tile_floats,
                               self->kept ? self->layout.sum_point_stride : panel.width,
                               cv_min(side, self->direct.axes[CV_HEIGHT].outputs - place.y),
                               width,
                               line,
                               cv_image_finish(layer, work->frame, at, 1)};

    uint64_t spoilt = work->frame->kernels->transform_output(&tile);
    for (int64_t y = 0; y < tile.lines; y++, at.row += width, line.data += width * line.pitch) {
        cv_formula_apply(&layer->epilogue, work->frame, at, 1, NULL, &line);
        for (uint64_t left = spoilt; left; left &= left - 1) {
            int64_t x = __builtin_ctzll(left) * side;
            redo_line(work, part, (cv_point){at.matrix, at.row + x, 0}, cv_min(side, pixels - x));
        }
    }
    return cv_ceil_div(pixels, side);
}

static void compute_block(const block *work, cv_range parts) {
    const winograd_stage *self = work->self;
    for (int64_t part = parts.first; part < parts.end; part++) {
        cv_panel panel = cv_panel_at(&self->direct.weights, part);
        if (part == parts.first || panel.columns.first == 0)
            transform_inputs(work, panel.group);
        if (self->kept)
            multiply_kept(work, panel);
        else
            multiply_untransformed(work, panel);
        for (int64_t tile = work->tiles.first; tile < work->tiles.end;)
            tile += transform_outputs(work, part, panel, tile);
    }
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const winograd_stage *self = (const winograd_stage *)stage;
    cv_piece piece = cv_split_piece(&self->split, index);
    int64_t granule = self->granule, tiles = self->direct.layer.images * self->image_tiles;
    int64_t blocks = cv_ceil_div(cv_range_size(piece.rows), self->block_tiles / granule);
    for (int64_t i = 0; i < blocks; i++) {
        cv_range share = cv_range_share(piece.rows, blocks, i);
        block work = {
            self, frame, scratch, {share.first * granule, cv_min(share.end * granule, tiles)}};
        compute_block(&work, piece.parts);
    }
}

static int64_t tiles_along(const cv_node *node, int axis) {
    return cv_ceil_div(node->outputs[0]->shape.dims[axis],
                       SIDE + 1 - node->inputs[1]->shape.dims[axis]);
}

static int64_t group_vectors(const cv_cpu *cpu, const cv_node *node) {
    int64_t groups = ((const cv_conv_attrs *)node->attrs)->groups;
    return cv_ceil_div(node->inputs[1]->shape.dims[0] / groups, cpu->kernels->lanes);
}

static int64_t transformed_bytes(const cv_cpu *cpu, const cv_node *node) {
    int64_t groups = ((const cv_conv_attrs *)node->attrs)->groups;
    return groups * group_vectors(cpu, node) * cpu->kernels->lanes *
           node->inputs[1]->shape.dims[1] * POINTS * (int64_t)sizeof(float);
}

/* Both forms give the same bits, so this may depend on the threads. Those beyond the number of
 * panels share out the tiles, and each reads the weights for fewer of them. */
static bool keeps_transformed(const cv_cpu *cpu, const cv_node *node, int threads) {
    const cv_value *weights = node->inputs[1];
    if (!weights->constant || transformed_bytes(cpu, node) > MAX_KEPT_BYTES)
        return false;
    int64_t vectors = group_vectors(cpu, node),
            panels = cv_ceil_div(vectors, cpu->kernels->panel_vectors);
    int64_t tiles = node->outputs[0]->shape.dims[0] * tiles_along(node, 2) * tiles_along(node, 3);
    bool reused = tiles * cv_min(panels, threads) >= MIN_TILES_TO_KEEP * threads;
    return weights->shape.dims[3] != 3 ||
           (reused && vectors * weights->shape.dims[1] >= MIN_LINES_TO_KEEP);
}

static cv_status keep_transformed(cv_cpu_plan *plan, const cv_node *node, winograd_stage *self) {
    const cv_direct *direct = &self->direct;
    void **data = NULL;
    CV_TRY(cv_hold_weights(plan, cv_hash(direct->weights.key, "winograd", 8), &data));
    if (!*data) {
        CV_TRY_ALLOC(*data = cv_alloc_data((size_t)transformed_bytes(plan->cpu, node)));
        for (int64_t part = 0; part < direct->layer.work.parts; part++) {
            cv_panel panel = cv_panel_at(&direct->weights, part);
            plan->cpu->kernels->transform_weights(&(cv_winograd_weights){
                (int)direct->axes[CV_WIDTH].kernel, direct->weights.constant + panel.offset,
                direct->channels * panel.width, (float *)*data + kept_offset(self, panel)});
        }
    }
    self->kept = *data;
    return CONVOLT_OK;
}

static void choose_blocks(const cv_cpu *cpu, winograd_stage *self) {
    const cv_direct *direct = &self->direct;
    int64_t granule = self->kept ? direct->layer.granule : cpu->kernels->winograd_tiles;
    int64_t tile_bytes = POINTS * (direct->channels + widest_panel(self)) * (int64_t)sizeof(float);
    int64_t fitting = cv_min(BLOCK_BYTES / tile_bytes, MAX_BLOCK_TILES) / granule;
    self->granule = self->kept ? 1 : granule;
    self->block_tiles = cv_max(fitting, MIN_BLOCK_SETS) * granule;
    self->layout = lay_out_block(self, cpu->kernels);

    double lanes = cpu->kernels->lanes, vectors = (double)widest_panel(self) / lanes;
    double tiles = (double)self->granule, inputs = tiles * 80 * (double)direct->channels / lanes;
    double lines = (double)direct->channels * vectors;
    self->split = cv_split_work(
        cpu, (cv_work){cv_ceil_div(direct->layer.images * self->image_tiles, self->granule),
                       direct->layer.work.parts,
                       tiles * (22 * lines + 70 * vectors) + (direct->groups > 1 ? inputs : 0),
                       direct->groups > 1 ? 0 : inputs, lines * (self->kept ? 72 : 18)});
}

cv_status cv_prepare_winograd(cv_cpu_plan *plan, const cv_node *node) {
    winograd_stage self = {.tiles_across = tiles_along(node, 3),
                           .image_tiles = tiles_along(node, 2) * tiles_along(node, 3),
                           .tile_side = SIDE + 1 - node->inputs[1]->shape.dims[3]};
    cv_direct *direct = &self.direct;
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    cv_weight_layout layout;
    CV_TRY(cv_direct_start(plan, node, &grid, CV_FINISH_WITH_BIAS, direct, &layout));
    bool keeps = keeps_transformed(plan->cpu, node, cv_thread_pool_size(plan->cpu->pool));
    layout.pairs = direct->pairs = false;
    layout.panel_vectors = keeps ? layout.panel_vectors : CV_LEAN_VECTORS;
    CV_TRY(cv_pack_weights(plan, node->inputs[1], &layout, &direct->weights));
    cv_direct_complete(plan->cpu, direct);
    if (keeps)
        CV_TRY(keep_transformed(plan, node, &self));

    choose_blocks(plan->cpu, &self);
    int64_t own_bytes = self.layout.end * (int64_t)sizeof(float);
    self.stage = (cv_cpu_stage){cv_split_count(&self.split),
                                own_bytes + direct->layer.scratch_bytes, compute_piece, NULL};
    return cv_add_stage(plan, &self.stage, sizeof self, keeps ? "winograd" : "winograd lean");
}

bool cv_is_winograd_window(const cv_node *node) {
    const cv_conv_attrs *attrs = node->attrs;
    const cv_window *window = &attrs->window;
    const cv_shape *weights = &node->inputs[1]->shape;
    if (weights->rank != 4 || attrs->transposed || weights->dims[1] < MIN_CHANNELS)
        return false;
    return window->kernel[0] == window->kernel[1] &&
           (window->kernel[0] == 3 || window->kernel[0] == 5) && window->stride[0] == 1 &&
           window->stride[1] == 1 && window->dilation[0] == 1 && window->dilation[1] == 1;
}

/* Compares rough counts of cycles for one group. */
bool cv_winograd_pays(const cv_cpu *cpu, const cv_node *node) {
    if (!cv_is_winograd_window(node) || !cv_has_adjacent_channels(node->inputs[0]))
        return false;
    const int64_t *weights = node->inputs[1]->shape.dims, *output = node->outputs[0]->shape.dims;
    bool keeps = keeps_transformed(cpu, node, 1);
    double vectors = (double)group_vectors(cpu, node), lines = (double)weights[1] * vectors;
    double transforms = 80 * (vectors + (double)cv_ceil_div(weights[1], cpu->kernels->lanes));
    double tiles = (double)(tiles_along(node, 2) * tiles_along(node, 3));
    double winograd = tiles * (lines * (keeps ? 20 : 26) + transforms) + lines * (keeps ? 72 : 50);
    double taps = (double)(output[2] * output[3]) * (double)(weights[2] * weights[3]);
    return (keeps || weights[3] == 3) && winograd < taps * lines * (cpu->bf16 ? 0.26 : 0.5);
}
