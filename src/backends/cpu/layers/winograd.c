/* A block of tiles is transformed, multiplied and transformed back while it lies in the L2
 * cache. */
#include "backends/cpu/layers/requantizer.h"
#include "backends/cpu/layers/winograd_stage.h"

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
    cv_compute_pixels(&work->self->direct.layer, work->frame, at.matrix,
                      (cv_range){at.row, at.row + pixels}, (cv_range){part, part + 1},
                      work->scratch + work->self->layout.end);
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
                   cv_first_column(&self->direct.weights, panel)};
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

void cv_winograd_compute(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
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
