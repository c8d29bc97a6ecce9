/* A block of tiles is transformed, multiplied and transformed back while it lies in the second
 * cache. */
#include "backends/cpu/layers/winograd.h"

#include <string.h>

#include "backends/cpu/layers/requantizer.h"

enum {
    BLOCK_SHARE = 39, /* of the second cache, in percent */
    MAX_BLOCK_TILES = 64,
    MIN_BLOCK_SETS = 4,
    FINISHED_FLOATS = 6144, /* integer sums that wait to be requantised, in the first cache */
    SKEW = 16,              /* floats between streams, which would otherwise share cache sets */
};

/* Where a block's transformed inputs and sums lie. The inputs come first; all counts floats. */
typedef struct {
    int64_t set_tiles, set_stride, tile_stride; /* tiles come in sets */
    int64_t chunk_channels, chunk_stride, point_stride;
    int64_t sums, finished, end;
} block_layout;

typedef struct {
    cv_cpu_stage stage;
    cv_direct direct;
    const float *kept; /* transformed weights, or NULL */
    cv_winograd_method method;
    int64_t set_tiles, block_tiles; /* the product is quickest on whole sets */
    block_layout layout;
    cv_split split;
} winograd_stage;

typedef struct {
    const winograd_stage *self;
    const cv_frame *frame;
    float *scratch;
    cv_range tiles;
    uint64_t uneven; /* a bit for each tile that holds an outlier */
} block;

typedef struct {
    int64_t image, z, y, x; /* of the first output */
} tile_place;

static int64_t widest_panel(const winograd_stage *self) {
    return cv_panel_at(&self->direct.weights, 0).width;
}

static int64_t point_count(const winograd_stage *self) {
    return self->method.side * self->method.side;
}

/* With kept weights, each point's sums are a matrix. */
static int64_t sum_matrix_floats(const winograd_stage *self) {
    return self->block_tiles * widest_panel(self) + SKEW;
}

static block_layout lay_out_block(const winograd_stage *self, const cv_kernels *kernels) {
    int64_t lanes = kernels->lanes, pitch = cv_round_up(self->method.words, lanes);
    int64_t tiles = self->block_tiles, points = point_count(self);
    block_layout layout = {0};
    if (self->kept) {
        layout.set_tiles = tiles;
        layout.chunk_channels = pitch; /* also from one plane to the next */
        layout.tile_stride = self->method.planes * pitch;
        layout.point_stride = tiles * layout.tile_stride + SKEW;
        layout.set_stride = points * layout.point_stride;
    } else {
        layout.set_tiles = kernels->winograd_tiles;
        layout.tile_stride = layout.chunk_channels = lanes;
        layout.point_stride = layout.set_tiles * lanes;
        layout.chunk_stride = points * layout.point_stride;
        layout.set_stride = pitch / lanes * layout.chunk_stride;
    }
    layout.sums = cv_round_up(tiles / layout.set_tiles * layout.set_stride, SKEW);
    layout.finished = cv_round_up(layout.sums + points * sum_matrix_floats(self), SKEW);
    layout.end = layout.finished + (self->direct.layer.requantizer ? FINISHED_FLOATS : 0);
    return layout;
}

static tile_place place_tile(const winograd_stage *self, int64_t tile) {
    int64_t within = tile % self->method.plane_tiles;
    return (tile_place){tile / self->method.image_tiles,
                        tile % self->method.image_tiles / self->method.plane_tiles,
                        within / self->method.tiles_across * self->method.outputs,
                        within % self->method.tiles_across * self->method.outputs};
}

/* A bit for each of a tile's input cells along `axis` that lies within the image. */
static unsigned cells_inside(const cv_axis *axis, int64_t output) {
    int64_t start = output - axis->pad;
    int64_t first = cv_min(cv_max(0, -start), CV_WINOGRAD_SIDE);
    int64_t end = cv_min(cv_max(first, axis->inputs - start), CV_WINOGRAD_SIDE);
    return (1U << end) - (1U << first);
}

static void transform_inputs(block *work, int64_t group, int64_t plane) {
    const winograd_stage *self = work->self;
    const block_layout *layout = &self->layout;
    const cv_axis *z = &self->direct.axes[CV_DEPTH];
    const cv_axis *y = &self->direct.axes[CV_HEIGHT], *x = &self->direct.axes[CV_WIDTH];
    cv_winograd_input tile = {.row_stride = y->input_stride,
                              .pixel_stride = x->input_stride,
                              .channels = self->direct.channels,
                              .chunk_channels = layout->chunk_channels,
                              .chunk_stride = layout->chunk_stride,
                              .point_stride = layout->point_stride};
    const cv_kernels *kernels = work->frame->kernels;
    const cv_requantizer *requantizer = self->direct.layer.requantizer;
    tile.zero = requantizer ? cv_input_zero(requantizer, work->frame) : 0;
    int64_t size = requantizer ? 1 : (int64_t)sizeof(float);
    /* In a tile of two outputs, the inputs that the transforms mix lie in both windows. */
    bool spreads = self->method.outputs > 2;
    float *set = work->scratch + plane * layout->chunk_channels;
    work->uneven = plane > 0 ? work->uneven : 0;
    for (int64_t index = work->tiles.first, in_set = 0; index < work->tiles.end;) {
        tile_place place = place_tile(self, index);
        const char *image = cv_view_address(&self->direct.layer.input, work->frame,
                                            (cv_point){place.image, 0, group * tile.channels});
        int64_t depth = cv_input_cell(z, place.z, plane);
        bool is_inside = depth >= 0 && depth < z->inputs;
        image += is_inside ? depth * z->input_stride * size : 0;
        tile.rows = is_inside ? cells_inside(y, place.y) : 0;
        for (; place.x < x->outputs && index < work->tiles.end;
             index++, place.x += self->method.outputs) {
            tile.corner = image + ((place.y - y->pad) * y->input_stride +
                                   (place.x - x->pad) * x->input_stride) *
                                      size;
            tile.columns = cells_inside(x, place.x);
            tile.result = set + in_set * layout->tile_stride;
            if (requantizer)
                kernels->transform_input_shorts(&tile);
            else if (self->method.word == CV_BF16_WORD)
                kernels->transform_input_pairs(&tile);
            else if (kernels->transform_input(&tile) && spreads)
                work->uneven |= UINT64_C(1) << (index - work->tiles.first);
            if (++in_set == layout->set_tiles)
                in_set = 0, set += layout->set_stride;
        }
    }
}

static int64_t kept_offset(const winograd_stage *self, cv_panel panel) {
    return panel.offset / self->direct.weights.depth * point_count(self) * self->method.planes *
           self->method.words;
}

static void multiply_kept(const block *work, cv_panel panel) {
    const winograd_stage *self = work->self;
    const block_layout *layout = &self->layout;
    int64_t point_floats = self->method.planes * self->method.words * panel.width;
    int64_t offsets[CV_WINOGRAD_PLANES];
    for (int64_t plane = 0; plane < self->method.planes; plane++)
        offsets[plane] = plane * layout->chunk_channels;
    cv_product product = {.word = self->method.word,
                          .has_dot = self->direct.has_dot,
                          .a = work->scratch,
                          .a_pitch = layout->tile_stride,
                          .run_offsets = offsets,
                          .run_count = self->method.planes,
                          .run_length = self->method.words,
                          .panel = self->kept + kept_offset(self, panel),
                          .result = {work->scratch + layout->sums, panel.width,
                                     cv_range_size(work->tiles), panel.width}};
    const cv_kernels *kernels = work->frame->kernels;
    int64_t sum_stride = sum_matrix_floats(self);
    for (int64_t point = 0; point < point_count(self); point++) {
        product.upcoming =
            (cv_upcoming){product.panel + point_floats, point_floats * (int64_t)sizeof(float)};
        kernels->multiply(&product);
        product.a += layout->point_stride;
        product.panel += point_floats;
        product.result.data += sum_stride;
    }
}

static void multiply_untransformed(const block *work, cv_panel panel) {
    const winograd_stage *self = work->self;
    work->frame->kernels->multiply_tiles(&(cv_winograd_product){
        cv_panels_data(&self->direct.weights, work->frame) + panel.offset, work->scratch,
        self->direct.channels, panel.width / self->direct.weights.lanes, cv_range_size(work->tiles),
        self->layout.set_stride, work->scratch + self->layout.sums});
}

/* Direct convolution keeps an outlier, an infinity or a NaN to the outputs that it really reaches.
 */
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

static void finish_integers(const block *work, cv_panel panel, cv_point at,
                            cv_winograd_output tiles) {
    const winograd_stage *self = work->self;
    const cv_image_layer *layer = &self->direct.layer;
    const cv_frame *frame = work->frame;
    cv_image_work image = {
        .output = cv_view_address(&layer->output, frame, (cv_point){.matrix = at.matrix})};
    int64_t width = tiles.image_width, column = cv_padded_column(&self->direct.weights, panel);
    int32_t starts[CV_MAX_PANEL_COLUMNS];
    tiles.finish.bias =
        (const float *)cv_starting_sums(layer->requantizer, frame, column, panel.width, starts);
    tiles.result.data = work->scratch + self->layout.finished;
    tiles.result.pitch = panel.width;
    tiles.image_width = cv_round_up(tiles.result.rows, tiles.outputs);
    frame->kernels->transform_output_integers(&tiles);
    cv_summed line = {tiles.result, at, 1, column};
    for (int64_t y = 0; y < tiles.lines; y++, line.at.row += width) {
        cv_finish_sums(layer, frame, &image, &line);
        cv_finish_table(layer, frame, &image, &line);
        line.sums.data += tiles.image_width * panel.width;
    }
}

/* Finishes some tiles of one line from `first` on, and returns how many. */
static int64_t transform_outputs(const block *work, int64_t part, cv_panel panel, int64_t first) {
    const winograd_stage *self = work->self;
    const cv_image_layer *layer = &self->direct.layer;
    int64_t side = self->method.outputs, width = self->direct.axes[CV_WIDTH].outputs;
    int64_t height = self->direct.axes[CV_HEIGHT].outputs;
    tile_place place = place_tile(self, first);
    int64_t pixels = cv_min((work->tiles.end - first) * side, width - place.x);
    if (layer->requantizer)
        pixels = cv_min(pixels, FINISHED_FLOATS / (side * side * panel.width) * side);
    cv_point at = {place.image, (place.z * height + place.y) * width + place.x,
                   panel.group * self->direct.weights.columns + panel.columns.first};
    cv_area line = {cv_view_address(&layer->output, work->frame, at), layer->output.row_stride,
                    pixels, cv_range_size(panel.columns)};
    int64_t tile_floats = panel.width * (self->kept ? 1 : point_count(self));
    cv_winograd_output tile = {(int)self->method.side,
                               (int)side,
                               work->scratch + self->layout.sums +
                                   (first - work->tiles.first) * tile_floats,
                               tile_floats,
                               self->kept ? sum_matrix_floats(self) : panel.width,
                               cv_min(side, height - place.y),
                               width,
                               line,
                               cv_image_finish(layer, work->frame, at, 1)};

    int64_t count = cv_ceil_div(pixels, side);
    if (layer->requantizer) {
        finish_integers(work, panel, at, tile);
        return count;
    }
    uint64_t spoilt = work->frame->kernels->transform_output(&tile) |
                      (work->uneven >> (first - work->tiles.first) & UINT64_MAX >> (64 - count));
    for (int64_t y = 0; y < tile.lines; y++, at.row += width, line.data += width * line.pitch) {
        cv_formula_apply(&layer->epilogue, work->frame, at, 1, NULL, &line);
        for (uint64_t left = spoilt; left; left &= left - 1) {
            int64_t x = __builtin_ctzll(left) * side;
            redo_line(work, part, (cv_point){at.matrix, at.row + x, 0}, cv_min(side, pixels - x));
        }
    }
    return count;
}

static void compute_block(block *work, cv_range parts) {
    const winograd_stage *self = work->self;
    for (int64_t part = parts.first; part < parts.end; part++) {
        cv_panel panel = cv_panel_at(&self->direct.weights, part);
        bool starts_group = part == parts.first || panel.columns.first == 0;
        for (int64_t plane = 0; starts_group && plane < self->method.planes; plane++)
            transform_inputs(work, panel.group, plane);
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
    int64_t set = self->set_tiles, sets = cv_ceil_div(cv_range_size(piece.rows), set);
    int64_t blocks = cv_ceil_div(sets, self->block_tiles / set);
    for (int64_t i = 0; i < blocks; i++) {
        cv_range share = cv_range_share((cv_range){0, sets}, blocks, i);
        cv_range tiles = {piece.rows.first + share.first * set,
                          cv_min(piece.rows.first + share.end * set, piece.rows.end)};
        compute_block(&(block){self, frame, scratch, tiles, 0}, piece.parts);
    }
}

/* A point's lines for all the planes lie together. `spare` has room for those of one plane. */
static void transform_panel(const winograd_stage *self, const cv_kernels *kernels, cv_panel panel,
                            float *spare, float *kept) {
    const cv_direct *direct = &self->direct;
    int64_t planes = self->method.planes, floats = self->method.words * panel.width;
    void (*transforms[])(const cv_winograd_weights *) = {
        [CV_FLOAT_WORD] = kernels->transform_weights,
        [CV_BF16_WORD] = kernels->transform_weight_pairs,
        [CV_SHORT_WORD] = kernels->transform_weight_shorts};
    cv_winograd_weights weights = {(int)direct->axes[CV_WIDTH].kernel,
                                   direct->weights.constant + panel.offset, direct->channels,
                                   panel.width, planes > 1 ? spare : kept};
    for (int64_t plane = 0; plane < planes; plane++) {
        transforms[self->method.word](&weights);
        for (int64_t point = 0; planes > 1 && point < point_count(self); point++)
            memcpy(kept + (point * planes + plane) * floats, spare + point * floats,
                   (size_t)floats * sizeof(float));
        weights.taps += direct->weights.depth / planes * panel.width;
    }
}

static cv_status keep_transformed(cv_cpu_plan *plan, winograd_stage *self) {
    const cv_direct *direct = &self->direct;
    void **data = NULL;
    CV_TRY(cv_hold_weights(
        plan, cv_hash(direct->weights.key, &self->method.side, sizeof self->method.side), &data));
    if (!*data) {
        int64_t floats = self->method.planes > 1
                             ? point_count(self) * self->method.words * widest_panel(self)
                             : 1;
        float *spare = cv_alloc_data((size_t)floats * sizeof(float));
        *data = spare ? cv_alloc_data((size_t)self->method.kept_bytes) : NULL;
        for (int64_t part = 0; *data && part < direct->layer.work.parts; part++) {
            cv_panel panel = cv_panel_at(&direct->weights, part);
            transform_panel(self, plan->cpu->kernels, panel, spare,
                            (float *)*data + kept_offset(self, panel));
        }
        cv_free(spare);
    }
    CV_TRY_ALLOC(self->kept = *data);
    return CONVOLT_OK;
}

static void choose_blocks(const cv_cpu *cpu, winograd_stage *self) {
    const cv_direct *direct = &self->direct;
    const cv_winograd_method *method = &self->method;
    int64_t set = self->kept ? direct->tile_rows : cpu->kernels->winograd_tiles;
    int64_t tile_bytes = point_count(self) * (method->planes * method->words + widest_panel(self)) *
                         (int64_t)sizeof(float);
    int64_t sets = cv_min(cv_cache_share(cpu, BLOCK_SHARE) / tile_bytes, MAX_BLOCK_TILES) / set;
    self->set_tiles = set;
    self->block_tiles = cv_min(cv_max(sets, MIN_BLOCK_SETS), MAX_BLOCK_TILES / set) * set;
    self->layout = lay_out_block(self, cpu->kernels);

    double lanes = cpu->kernels->lanes, vectors = (double)widest_panel(self) / lanes;
    double channels = (double)(method->planes * direct->channels), lines = channels * vectors;
    double inputs = method->transform_cost * channels / lanes;
    double products = method->product_cost * lines + method->transform_cost * vectors;
    self->split = cv_split_work(
        cpu, (cv_work){direct->layer.images * method->image_tiles, direct->layer.work.parts,
                       products + (direct->groups > 1 ? inputs : 0),
                       direct->groups > 1 ? 0 : inputs, lines * method->line_cost});
}

cv_status cv_prepare_winograd(cv_cpu_plan *plan, const cv_node *node, cv_winograd_form form) {
    static const char *const names[] = {[CV_WINOGRAD_KEPT] = "winograd",
                                        [CV_WINOGRAD_LEAN] = "winograd lean",
                                        [CV_WINOGRAD_BF16] = "winograd bf16",
                                        [CV_WINOGRAD_INT16] = "winograd int16"};
    winograd_stage self = {.method = cv_describe_winograd(plan->cpu, node, form)};
    bool keeps = self.method.form != CV_WINOGRAD_LEAN;
    cv_direct *direct = &self.direct;
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    cv_weight_layout layout;
    CV_TRY(cv_direct_start(plan, node, &grid, CV_FINISH_WITH_BIAS, direct, &layout));
    layout.word = form == CV_WINOGRAD_INT16 ? CV_SHORT_WORD : CV_FLOAT_WORD;
    layout.panel_vectors = keeps ? layout.panel_vectors : CV_LEAN_VECTORS;
    CV_TRY(cv_direct_complete(plan, node, &grid, &layout, direct));
    if (keeps)
        CV_TRY(keep_transformed(plan, &self));

    choose_blocks(plan->cpu, &self);
    int64_t own_bytes = self.layout.end * (int64_t)sizeof(float);
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split),
                                .scratch_bytes = own_bytes + direct->layer.scratch_bytes,
                                .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, names[self.method.form]);
}
