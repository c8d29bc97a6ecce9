/* Deep convolutions and matrix products on Hopper: kernels/tensor/deep_gemm.cuh. */
#include <math.h>

#include "backends/gpu/operators/deep_tiling.h"
#include "backends/gpu/operators/lopsided.h"
#include "backends/gpu/operators/norm_sums.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/quantized.h"

enum {
    MOST_STEP = 8,
    MOST_ROWS = 1 << 29, /* the copy engine's coordinates have 32 bits */
    FEWEST_CHANNELS = 16,
    /* The copy engine is slow on shorter rows, and such a layer does little but move memory. */
    FEWEST_POINTWISE_CHANNELS = 32,
    MOST_NORM_CONSTANT_BYTES = 8, /* for a channel: a scale and a shift */
    /* Drivers up to 13.1 encode maps of tensors under 128 KiB wrongly. */
    FEWEST_INPUT_BYTES = 128 << 10,
};

/* How far after the image's last pixel the last of `count` windows starts. */
static int64_t last_window(const cv_geometry *geometry, int axis, int64_t count) {
    const cv_window *window = &geometry->window;
    return (count - 1) * window->stride[axis] - window->pad_begin[axis] - (geometry->in[axis] - 1);
}

/* The copy engine has few bits for a window's corner and taps, and fewer in three dimensions. */
static bool describe_windows(cv_deep_layer *layer) {
    const cv_gemm *gemm = &layer->gemm;
    const cv_window *window = &gemm->geometry.window;
    layer->spatial_axes = gemm->pointwise ? 0 : gemm->input->shape.rank == 5 ? 3 : 2;
    int64_t reach = layer->spatial_axes == 3 ? 15 : 127;
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++) {
        int64_t span = (window->kernel[axis] - 1) * window->dilation[axis];
        int64_t pad = window->pad_begin[axis],
                last = last_window(&gemm->geometry, axis, gemm->geometry.out[axis]);
        if (window->stride[axis] > MOST_STEP || span > reach || pad < 0 || pad > reach ||
            last < -reach || last > reach)
            return false;
        layer->fills_padding |= (pad > 0 || last + span > 0) && cv_has_input_zero(gemm->node);
    }
    return true;
}

/* Of the epilogue's operands that differ from row to row, for one result. Remainders take an
 * address too, and so count as much as their halves. */
static int count_operand_bytes(const cv_gemm *gemm) {
    const cv_node *node = gemm->node;
    cv_space space = cv_space_of(node->outputs[0], gemm->axis, 1);
    int bytes = 0;
    for (int i = 0; i < node->epilogue.count; i++) {
        const cv_step *step = &node->epilogue.steps[i];
        const cv_value *input = step->function == CV_FN_INPUT ? node->inputs[step->input] : NULL;
        if (input && (!input->constant || cv_varies_by_row(&space, input)))
            bytes += (int)cv_type_size(
                input->layout.buffer->remainders_at ? CV_FLOAT32 : input->layout.buffer->storage);
    }
    return bytes;
}

/* A GroupNorm or InstanceNorm, with its activation, is applied to each copy of the input. */
static bool reads_through_image_norm(const cv_gpu_traits *traits, cv_node *const *nodes,
                                     cv_deep_layer *layer) {
    const cv_node *norm = nodes[0];
    const cv_value *image = norm->inputs[0];
    cv_gemm *gemm = &layer->gemm;
    if (!cv_image_norm_groups(traits, norm) || norm->outputs[0]->user_count != 1 ||
        !cv_has_only_channel_operands(norm, 1) ||
        cv_constant_bytes(norm, 64) > 64 * MOST_NORM_CONSTANT_BYTES ||
        nodes[1]->op != &cv_conv_op || !cv_plain_gemm_of(traits, nodes[1], gemm) ||
        gemm->storage != CV_FLOAT16 ||
        !cv_layout_matches(&image->layout, &image->shape, CV_CHANNELS_LAST, cv_vector_lanes(gemm)))
        return false;
    gemm->input = image;
    layer->image_norm = norm;
    return true;
}

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    cv_deep_layer *self = layer;
    cv_gemm *gemm = &self->gemm;
    bool is_product = count == 1 ? cv_plain_gemm_of(traits, nodes[0], gemm)
                                 : count == 2 && (cv_reads_through_norm(traits, nodes, gemm) ||
                                                  reads_through_image_norm(traits, nodes, self));
    if (!is_product || !cv_gpu_has(traits->gpu, CV_WARPGROUP_MMA) || gemm->storage == CV_FLOAT32 ||
        gemm->rows > MOST_ROWS ||
        cv_min(gemm->group_channels, gemm->group_outputs) < FEWEST_CHANNELS ||
        (gemm->pointwise && gemm->group_channels < FEWEST_POINTWISE_CHANNELS) ||
        !describe_windows(self))
        return false;
    /* The other kernel moves its sums to fp32 after every K-tile. */
    if (gemm->storage == CV_FLOAT8 && cv_has_lopsided_weights(gemm))
        return false;
    /* Each tap of each run of channels has a K-tile to itself. */
    self->runs = (int)cv_ceil_div(gemm->group_channels, 8 * cv_vector_lanes(gemm));
    gemm->reads_shared = true;
    gemm->run_vectors = 8;
    gemm->k_tiles = gemm->padded_k_tiles = self->runs * gemm->taps;
    /* With two, the image's width is compiled in. */
    self->strip_axes = (int)cv_min(cv_deep_strip_axes(gemm), traits->shapes_vary ? 1 : 2);
    self->operand_bytes = count_operand_bytes(gemm);
    self->bytes = cv_task_bytes((const cv_node *const *)nodes, count);
    return true;
}

static bool take_followers(void *layer, cv_followers followers) {
    return cv_add_followers(&((cv_deep_layer *)layer)->gemm, followers);
}

static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    (void)traits;
    const cv_gemm *gemm = &((const cv_deep_layer *)layer)->gemm;
    if (cv_shape_count(&gemm->input->shape) * (int64_t)cv_type_size(gemm->storage) >=
        FEWEST_INPUT_BYTES)
        cv_list_deep_tilings(layer, search);
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const cv_deep_layer *self = layer;
    if (!cv_complete_deep_tiling(traits->gpu, self, numbers, tiling))
        return INFINITY;
    return cv_kernel_cycles(traits, cv_deep_cycles(traits, self, tiling), self->bytes) +
           cv_norm_cycles(traits, &self->gemm);
}

static cv_gpu_validity validity(const cv_gpu_traits *traits, const void *layer) {
    (void)traits;
    const cv_deep_layer *self = layer;
    return (cv_gpu_validity){self->spatial_axes + 4 * self->fills_padding + 8 * self->strip_axes +
                                 16 * (int64_t)self->gemm.storage,
                             self->gemm.rows};
}

static cv_tensor_map describe_input(const cv_gemm *gemm, const cv_deep_config *c,
                                    const cv_deep_grid *grid) {
    const cv_geometry *geometry = &gemm->geometry;
    int element_bytes = (int)cv_type_size(gemm->storage);
    cv_tensor_map map = {
        .element_bytes = element_bytes,
        .rank = 2 + c->spatial_axes,
        .sizes = {(uint64_t)geometry->in_channels},
        .strides = {(uint64_t)(cv_gemm_input_pitch(gemm) * element_bytes)},
        .box = {CV_K_TILE_BYTES / element_bytes, c->inputs.slot_bytes / CV_K_TILE_BYTES},
        .has_windows = c->spatial_axes > 0};
    for (int i = 0; i < c->spatial_axes; i++) {
        int axis = CV_WIDTH - i;
        map.sizes[1 + i] = (uint64_t)geometry->in[axis];
        map.strides[1 + i] = map.strides[i] * map.sizes[1 + i];
        map.first[i] = (int)-geometry->window.pad_begin[axis];
        map.last[i] = (int)last_window(geometry, axis, grid->windows[axis]);
        map.steps[i] = (int)geometry->window.stride[axis];
    }
    map.sizes[map.rank - 1] = (uint64_t)(map.has_windows ? geometry->batch : gemm->rows);
    return map;
}

static void define_image_norm(cv_kernel *kernel, const cv_node *norm, cv_address moments) {
    cv_define(kernel, "APPLIES_NORM", norm != NULL);
    if (!norm)
        return;
    cv_space space = cv_channel_space(norm->outputs[0]);
    cv_define_epilogue(kernel, "NormEpilogue", &space, norm, NULL);
    cv_define_pointer(kernel, "MOMENTS", moments, CV_FLOAT32);
    cv_define(kernel, "NORM_CHANNELS", cv_space_channels(&space));
    cv_define_size(kernel, "IMAGES", space.shape.dims[0]);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_deep_config *c = tiling;
    const cv_deep_layer *self = layer;
    cv_gemm ordered = self->gemm, *gemm = &ordered;
    cv_set_result_lanes(gemm, cv_best_result_lanes(gemm, c->columns));
    cv_deep_grid grid = cv_deep_grid_of(generator->traits.gpu, gemm, c);
    cv_address weights, moments = {0};
    CV_TRY(cv_pack_gemm(generator, gemm, &weights));
    CV_TRY(cv_provide_row_sums(generator, gemm));
    if (self->image_norm)
        CV_TRY(cv_find_image_moments(generator, self->image_norm, &moments));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "deep %d,%d,%d,%d%s%s", cv_deep_sharers(c), c->m_tiles, c->columns,
                   c->cluster, (const char *[]){"", " strips", " planes"}[c->strip_axes],
                   c->keeps_weights ? " resident" : "");
    cv_kernel_include(kernel, "tensor/deep_config.h");
    CV_DEFINE_CONFIG(kernel, cv_deep_config, "CONFIG", c);
    cv_kernel_print(kernel, "typedef %s Stored;\n", cv_stored_type(gemm->storage));
    cv_define_tensor_map(kernel, "INPUT_MAP", cv_address_of(gemm->input),
                         describe_input(gemm, c, &grid));
    cv_define_input_zero(kernel, "INPUT_ZERO", gemm->node);
    define_image_norm(kernel, self->image_norm, moments);
    cv_define_window(kernel, "CONV_", &gemm->geometry);
    cv_define_gemm_weights(kernel, "PACKED_WEIGHTS", "SHAPE", gemm, weights);
    cv_define_gemm_epilogue(kernel, "Epilogue", gemm);
    cv_define_gemm_output(kernel, "Output", gemm);
    CV_TRY(cv_define_norm_sums(
        kernel, gemm,
        (cv_result_tiles){c->columns, false, grid.rows, 16 * c->m_tiles, 64 * c->m_tiles}));
    cv_define_size(kernel, "ROWS", grid.rows);
    cv_define_size(kernel, "TILES", grid.tiles);
    cv_define_divisor(kernel, "LINE_ROWS", grid.windows[CV_WIDTH]);
    cv_define_divisor(kernel, "PLANE_LINES", grid.windows[CV_HEIGHT]);
    cv_kernel_set_cluster(kernel, c->cluster);
    kernel->shared_bytes = (unsigned)c->shared_bytes;
    return cv_kernel_end(kernel, "tensor/deep_gemm.cuh", grid.clusters, 128 * (c->consumers + 1));
}

const cv_gpu_method cv_deep_method = {"deep",        CV_METHOD_TYPES(cv_deep_layer, cv_deep_config),
                                      match,         list,
                                      fit,           NULL,
                                      validity,      emit,
                                      take_followers};
