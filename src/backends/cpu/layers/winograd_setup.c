/* Prepares a Winograd convolution: its transformed weights, and the size of its blocks. */
#include <string.h>

#include "backends/cpu/layers/winograd_stage.h"

enum {
    BLOCK_SHARE = 39, /* of the L2 cache, in percent */
    MAX_BLOCK_TILES = 64,
    MIN_BLOCK_SETS = 4,
};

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
                                .compute = cv_winograd_compute};
    return cv_add_stage(plan, &self.stage, sizeof self, names[self.method.form]);
}
