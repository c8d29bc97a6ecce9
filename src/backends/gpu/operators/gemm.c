#include "backends/gpu/operators/gemm.h"

#include "backends/gpu/operators/followers.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

enum {
    LARGEST_SPLIT = 8,
    /* Channels, taps and K-tiles are counted in 32 bits by the kernels. */
    LARGEST_DEPTH = 1 << 24,
};

int64_t cv_vector_lanes(const cv_gemm *gemm) {
    return 16 / (int64_t)cv_type_size(gemm->storage);
}

bool cv_sums_directly(const cv_gemm *gemm) {
    return gemm->storage == CV_FLOAT16 || gemm->storage == CV_UINT8;
}

int cv_best_result_lanes(const cv_gemm *gemm, int64_t columns) {
    bool starts_aligned =
        gemm->merged_groups == gemm->model_groups || gemm->group_outputs % 16 == 0;
    return cv_type_size(gemm->storage) == 1 &&
                   cv_type_size(gemm->node->outputs[0]->layout.buffer->storage) == 1 &&
                   starts_aligned && columns % 64 == 0 && gemm->packed_columns % 64 == 0
               ? 16
               : 8;
}

void cv_set_result_lanes(cv_gemm *gemm, int lanes) {
    gemm->result_lanes = lanes;
    gemm->packed_columns = cv_round_up(gemm->group_outputs, 4 * (int64_t)lanes);
}

static bool describe_matmul(cv_gemm *gemm) {
    const cv_shape *a = &gemm->node->inputs[0]->shape, *b = &gemm->node->inputs[1]->shape;
    const cv_shape *out = &gemm->node->outputs[0]->shape;
    if (out->rank != a->rank ||
        cv_shape_count(out) / out->dims[out->rank - 1] != cv_shape_count(a) / a->dims[a->rank - 1])
        return false;
    if (cv_shape_count(b) != b->dims[b->rank - 2] * b->dims[b->rank - 1])
        gemm->matrices = cv_shape_count(a) / a->dims[a->rank - 1] / a->dims[a->rank - 2];
    /* Tiny matrices would be mostly padding. */
    if (gemm->matrices > 1 && cv_min(out->dims[out->rank - 2], out->dims[out->rank - 1]) < 16)
        return false;
    gemm->axis = a->rank - 1;
    gemm->geometry =
        (cv_geometry){.batch = cv_shape_count(a) / a->dims[gemm->axis] / gemm->matrices,
                      .in_channels = a->dims[gemm->axis],
                      .out_channels = out->dims[gemm->axis],
                      .in = {1, 1, 1},
                      .out = {1, 1, 1},
                      .window = cv_window_default()};
    return true;
}

/* Output o is phase (o + pad) % stride at position (o + pad) / stride, and its taps are those
 * that are a whole number of strides from its phase. */
static bool split_into_phases(cv_gemm *gemm) {
    cv_geometry *geometry = &gemm->geometry;
    cv_window *window = &geometry->window;
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++) {
        int64_t stride = window->stride[axis], pad = window->pad_begin[axis];
        if (window->dilation[axis] != 1 || pad < 0)
            return false;
        gemm->phases[axis] = stride;
        geometry->out[axis] = (geometry->out[axis] - 1 + pad) / stride - pad / stride + 1;
        window->kernel[axis] = cv_ceil_div(window->kernel[axis], stride);
        window->pad_begin[axis] = -(pad / stride);
        window->stride[axis] = 1;
    }
    return true;
}

static bool is_stem(const cv_gemm *gemm) {
    const cv_window *window = &gemm->geometry.window;
    bool is_stem = cv_sums_directly(gemm) && gemm->geometry.in_channels <= 4 &&
                   gemm->node->inputs[0]->shape.rank == 4 && gemm->model_groups == 1 &&
                   !gemm->transposed && gemm->node->inputs[1]->constant &&
                   window->kernel[CV_WIDTH] > 1 && gemm->geometry.out_channels <= 256;
    for (int axis = CV_HEIGHT; axis <= CV_WIDTH; axis++)
        is_stem &=
            window->kernel[axis] <= 8 && window->stride[axis] <= 4 && window->dilation[axis] == 1;
    return is_stem;
}

int64_t cv_depth_taps(const cv_gemm *gemm, int axis) {
    int64_t taps = gemm->geometry.window.kernel[axis];
    return gemm->is_stem && axis == CV_WIDTH ? cv_ceil_div(taps, cv_vector_lanes(gemm) / 4) : taps;
}

static bool describe_conv(cv_gemm *gemm) {
    const cv_conv_attrs *conv = gemm->node->attrs;
    gemm->axis = 1;
    gemm->geometry = cv_window_geometry(&conv->window, gemm->node);
    gemm->model_groups = conv->groups;
    gemm->transposed = conv->transposed;
    gemm->reads_shared = gemm->is_stem = is_stem(gemm);
    return !conv->transposed || split_into_phases(gemm);
}

static bool merge_groups(cv_gemm *gemm) {
    int64_t channels = gemm->geometry.in_channels / gemm->model_groups;
    int64_t outputs = gemm->geometry.out_channels / gemm->model_groups, merged = 1;
    while (merged < gemm->model_groups &&
           (merged * channels % cv_vector_lanes(gemm) != 0 || merged * outputs % 8 != 0))
        merged++;
    /* Of floats, only halves have kernels/tensor/merged_groups.cuh to keep a NaN in its group. */
    bool may_merge = cv_sums_directly(gemm) && !gemm->transposed;
    if (merged > 1 && !may_merge)
        return false;
    if (may_merge)
        merged *= cv_max(1, CV_GROUP_COLUMNS / (merged * outputs));
    gemm->merged_groups = merged = cv_min(merged, gemm->model_groups);
    gemm->groups = gemm->matrices * cv_ceil_div(gemm->model_groups, merged) *
                   gemm->phases[CV_DEPTH] * gemm->phases[CV_HEIGHT] * gemm->phases[CV_WIDTH];
    gemm->group_channels = merged * channels;
    gemm->group_outputs = merged * outputs;
    return true;
}

static bool measure(cv_gemm *gemm) {
    const cv_geometry *geometry = &gemm->geometry;
    gemm->rows = geometry->batch;
    gemm->taps = 1;
    gemm->pointwise = !gemm->transposed && cv_is_pointwise(geometry);
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++) {
        gemm->rows *= geometry->out[axis];
        gemm->taps *= cv_depth_taps(gemm, axis);
    }
    int64_t vectors = cv_ceil_div(gemm->group_channels, cv_vector_lanes(gemm));
    gemm->run_vectors = vectors % 8 == 0 ? 8 : vectors % 4 == 0 ? 4 : vectors;
    if (gemm->taps == 1)
        gemm->run_vectors = 8;
    gemm->k_tiles = cv_ceil_div(vectors * gemm->taps, 8);
    gemm->all_slabs = cv_ceil_div(vectors * gemm->taps, 4);
    gemm->slabs = vectors * gemm->taps <= 4 ? 1 : 2;
    /* Any split of the depth then finds zeros past its end. */
    gemm->padded_k_tiles =
        gemm->k_tiles + (gemm->matrices > 1 ? 0 : cv_min(gemm->k_tiles, LARGEST_SPLIT) - 1);
    cv_set_result_lanes(gemm, CV_GROUP_COLUMNS / 4);
    return gemm->taps * geometry->in_channels < LARGEST_DEPTH &&
           geometry->out_channels < LARGEST_DEPTH && gemm->groups < LARGEST_DEPTH;
}

static bool has_instructions(const cv_gpu_traits *traits, const cv_gemm *gemm) {
    const cv_node *node = gemm->node;
    if (gemm->storage == CV_FLOAT32)
        return cv_splits_floats(traits) && cv_is_single_variable(node->inputs[0]);
    if (!cv_gpu_has(traits->gpu, CV_WARP_MMA))
        return false;
    if (gemm->storage == CV_UINT8)
        return !node->inputs[0]->constant &&
               (!cv_centres_input(node) || ((const cv_conv_attrs *)node->attrs)->groups == 1) &&
               cv_shape_count(&node->inputs[0]->shape) > 0;
    return cv_is_single_variable(node->inputs[0]) &&
           (gemm->storage != CV_FLOAT8 || cv_gpu_has(traits->gpu, CV_FP8_MMA));
}

bool cv_gemm_of(const cv_gpu_traits *traits, const cv_node *node, cv_gemm *gemm) {
    *gemm = (cv_gemm){.node = node,
                      .input = node->inputs[0],
                      .upsampling = {1, 1},
                      .sizes_vary = traits->shapes_vary,
                      .storage =
                          cv_type_size(node->types.operand) <= 2 ? node->types.operand : CV_FLOAT32,
                      .phases = {1, 1, 1},
                      .matrices = 1,
                      .model_groups = 1};
    if ((cv_float_op(node) != &cv_conv_op && cv_float_op(node) != &cv_matmul_op) ||
        !has_instructions(traits, gemm) || cv_is_thin_stem(traits, node))
        return false;
    return (cv_float_op(node) == &cv_conv_op ? describe_conv(gemm) : describe_matmul(gemm)) &&
           merge_groups(gemm) && measure(gemm);
}

bool cv_plain_gemm_of(const cv_gpu_traits *traits, const cv_node *node, cv_gemm *gemm) {
    return cv_gemm_of(traits, node, gemm) && gemm->groups == 1 && !gemm->transposed &&
           gemm->model_groups == 1 && !gemm->is_stem && node->prologue.count == 0 &&
           node->inputs[1]->constant;
}

bool cv_add_followers(cv_gemm *gemm, cv_followers followers) {
    gemm->followers = followers;
    return cv_can_follow(gemm->node->outputs[0], gemm->axis, followers) &&
           (gemm->groups == 1 || !cv_need_whole_rows(followers));
}

bool cv_suits_followers(const cv_gemm *gemm, int64_t columns) {
    return columns >= gemm->geometry.out_channels || !cv_need_whole_rows(gemm->followers);
}

int cv_k_tile_bytes(const cv_gemm *gemm) {
    return CV_K_TILE_BYTES * (gemm->storage == CV_FLOAT32 ? 2 : 1);
}

static int64_t constant_bytes_per_channel(const cv_node *node, const cv_expression *expression) {
    int64_t bytes = cv_type_size(node->types.operand) == 1; /* see SharedConstants::PITCH */
    for (int i = 0; i < expression->count; i++) {
        const cv_step *step = &expression->steps[i];
        if (step->function == CV_FN_INPUT && node->inputs[step->input]->constant)
            bytes += cv_round_up((int64_t)cv_type_size(step->type), 4);
    }
    return bytes;
}

int cv_constant_bytes(const cv_node *node, int64_t channels) {
    int64_t bias = cv_node_input(node, 2) ? sizeof(float) : 0;
    return (int)(cv_round_up(channels, 64) *
                 cv_max(bias + constant_bytes_per_channel(node, &node->epilogue), 2));
}

int cv_stage_constant_bytes(const cv_node *node, int64_t channels) {
    int64_t starts = node->types.sum == CV_INT32 ? 2 * sizeof(int32_t) + 1 : 0;
    return cv_constant_bytes(node, channels) + (int)(cv_round_up(channels, 64) * starts);
}

int cv_prologue_bytes(const cv_gemm *gemm) {
    const cv_node *node = gemm->node;
    if (node->prologue.count == 0)
        return 0;
    return (int)(cv_round_up(gemm->geometry.in_channels, 64) *
                 cv_max(constant_bytes_per_channel(node, &node->prologue), 4));
}

int64_t cv_gemm_input_pitch(const cv_gemm *gemm) {
    return cv_layout_pitch(&gemm->input->layout, &gemm->input->shape, gemm->axis);
}

int64_t cv_strip_pixels(const cv_gemm *gemm) {
    const cv_window *window = &gemm->geometry.window;
    return 16 + (window->kernel[CV_WIDTH] - 1) * window->dilation[CV_WIDTH];
}

/* Then consecutive outputs read consecutive pixels, across the ends of rows too. */
static bool keeps_size(const cv_gemm *gemm) {
    const cv_geometry *geometry = &gemm->geometry;
    bool keeps = gemm->upsampling[0] * gemm->upsampling[1] == 1 && gemm->merged_groups == 1 &&
                 !gemm->transposed;
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        keeps &= geometry->window.stride[axis] == 1 && geometry->in[axis] == geometry->out[axis];
    return keeps;
}

bool cv_suits_strips(const cv_gemm *gemm) {
    const cv_window *window = &gemm->geometry.window;
    return keeps_size(gemm) && window->kernel[CV_WIDTH] == 3 && window->dilation[CV_WIDTH] == 1 &&
           window->pad_begin[CV_WIDTH] == 1 && gemm->taps <= 9 &&
           gemm->group_channels % (8 * cv_vector_lanes(gemm)) == 0 &&
           gemm->node->outputs[0]->layout.strides[1] == 1;
}

int cv_staged_bytes(const cv_gpu_info *gpu, const cv_gemm *gemm) {
    const cv_geometry *geometry = &gemm->geometry;
    /* Whole pixels are copied, so most of each should be wanted. */
    bool suits = cv_gpu_has(gpu, CV_BULK_COPY) && keeps_size(gemm) && gemm->groups == 1 &&
                 geometry->window.kernel[CV_DEPTH] == 1 &&
                 geometry->window.kernel[CV_HEIGHT] <= 8 &&
                 geometry->window.pad_begin[CV_DEPTH] == 0 &&
                 3 * cv_gemm_input_pitch(gemm) <= 4 * cv_round_up(geometry->in_channels, 8);
    double bytes = 4.0 * (double)geometry->window.kernel[CV_HEIGHT] *
                   (double)cv_strip_pixels(gemm) * (double)cv_gemm_input_pitch(gemm) *
                   (double)cv_type_size(gemm->storage);
    return suits && bytes < gpu->shared_bytes ? (int)bytes : 0;
}
