/* Convolution and matrix products on the tensor cores. */
#include <math.h>

#include "backends/gpu/operators/gemm_tiling.h"
#include "backends/gpu/operators/norm_sums.h"
#include "backends/gpu/operators/window.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/resize.h"

static bool suits(const cv_gpu_traits *traits, const cv_node *node) {
    cv_gemm gemm;
    return cv_gemm_of(traits, node, &gemm);
}

static cv_layout_rule image_rule(const cv_node *node) {
    cv_layout_rule rule = cv_channels_last_rule(node);
    rule.minds_alignment = true;
    return rule;
}

static cv_layout_rule rows_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.inputs = {CV_ROWS}, .output = CV_ROWS, .writes_any_layout = true};
}

/* With more taps each element would go through it many times. Wide layers would too, once for each
 * tile of columns, but that is still cheaper than a trip through memory. */
static bool takes_prologue(const cv_gpu_traits *traits, const cv_node *node) {
    cv_gemm gemm;
    return cv_gemm_of(traits, node, &gemm) && gemm.pointwise && gemm.model_groups == 1 &&
           gemm.storage != CV_FLOAT8 && node->prologue.count <= 8 &&
           cv_prologue_bytes(&gemm) <= 32768;
}

/* A nearest Resize by whole factors becomes the addressing of the convolution that reads it. */
static bool reads_through_resize(const cv_gpu_traits *traits, cv_node *const *nodes,
                                 cv_gemm *gemm) {
    const cv_value *small = nodes[0]->inputs[0];
    if (nodes[0]->op != &cv_resize_op || nodes[0]->epilogue.count > 0 ||
        nodes[0]->outputs[0]->user_count != 1 || cv_float_op(nodes[1]) != &cv_conv_op ||
        nodes[1]->prologue.count > 0 || !cv_gemm_of(traits, nodes[1], gemm) || gemm->transposed ||
        gemm->is_stem || cv_is_depthwise(traits, nodes[1]) || !cv_is_single_variable(small) ||
        small->layout.buffer->storage != gemm->storage ||
        !cv_layout_matches(&small->layout, &small->shape, CV_CHANNELS_LAST,
                           16 / (int64_t)cv_type_size(gemm->storage)))
        return false;
    gemm->input = small;
    gemm->pointwise = false;
    for (int axis = 0; axis < 2; axis++)
        gemm->upsampling[axis] = cv_resize_repeats(nodes[0], axis);
    return gemm->upsampling[0] * gemm->upsampling[1] > 1;
}

typedef struct {
    cv_gemm gemm;
    double bytes;
} gemm_layer;

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    gemm_layer *self = layer;
    bool matches = count == 1 ? cv_gemm_of(traits, nodes[0], &self->gemm)
                              : count == 2 && (reads_through_resize(traits, nodes, &self->gemm) ||
                                               cv_reads_through_norm(traits, nodes, &self->gemm));
    self->bytes = matches ? cv_task_bytes((const cv_node *const *)nodes, count) : 0;
    return matches;
}

static bool take_followers(void *layer, cv_followers followers) {
    return cv_add_followers(&((gemm_layer *)layer)->gemm, followers);
}

static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    cv_list_gemm_tilings(traits, &((const gemm_layer *)layer)->gemm, search);
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const gemm_layer *self = layer;
    if (!cv_complete_gemm_tiling(traits->gpu, &self->gemm, numbers, tiling))
        return INFINITY;
    return cv_kernel_cycles(traits, cv_gemm_cycles(traits, &self->gemm, tiling), self->bytes) +
           cv_norm_cycles(traits, &self->gemm);
}

static bool is_upsampled(const cv_gpu_traits *traits, const void *layer) {
    (void)traits;
    const cv_gemm *gemm = &((const gemm_layer *)layer)->gemm;
    return gemm->upsampling[0] * gemm->upsampling[1] > 1;
}

static cv_gpu_validity validity(const cv_gpu_traits *traits, const void *layer) {
    const cv_gemm *gemm = &((const gemm_layer *)layer)->gemm;
    return (cv_gpu_validity){cv_staged_bytes(traits->gpu, gemm) + (gemm->packed_columns << 32) +
                                 4 * (int64_t)cv_suits_strips(gemm) + gemm->pointwise +
                                 2 * (int64_t)(gemm->matrices > 1),
                             gemm->rows};
}

static void define_split(cv_kernel *kernel, const cv_gemm_config *c, int64_t blocks) {
    cv_generator *generator = kernel->generator;
    if (cv_gpu_has(generator->traits.gpu, CV_CLUSTERS)) {
        cv_kernel_set_cluster(kernel, c->split);
    } else if (c->split == 1) {
        cv_define_null(kernel, "PARTIAL_SUMS", CV_FLOAT32);
        cv_define_null(kernel, "COUNTERS", CV_INT32);
    } else {
        int64_t warps = blocks * 4 * c->warpgroups;
        size_t bytes = (size_t)(warps * c->split * 16 * c->m_tiles * c->columns) * sizeof(float);
        cv_define_pointer(kernel, "PARTIAL_SUMS", cv_generator_scratch(generator, bytes),
                          CV_FLOAT32);
        cv_define_pointer(kernel, "COUNTERS", cv_generator_counters(generator, warps), CV_INT32);
        kernel->depth = (unsigned)c->split;
    }
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_gemm_tiling *t = tiling;
    cv_gemm ordered = ((const gemm_layer *)layer)->gemm, *gemm = &ordered;
    if (t->route.has_strips)
        ordered.run_vectors = 4;
    const cv_gemm_config *c = &t->config;
    cv_set_result_lanes(gemm, cv_best_result_lanes(gemm, c->columns));
    cv_gemm_rows rows = cv_divide_rows(gemm, t);
    int64_t blocks = rows.blocks * c->column_tiles * gemm->groups;
    cv_address weights;
    CV_TRY(cv_pack_gemm(generator, gemm, &weights));
    CV_TRY(cv_provide_row_sums(generator, gemm));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "%s %d,%d,%d,%d,%d,%d%s%s",
                   cv_gpu_has(generator->traits.gpu, CV_WARPGROUP_MMA) ? "wgmma" : "mma",
                   c->warpgroups, c->m_tiles, c->columns, c->split, c->ahead, c->blocks_per_sm,
                   t->route.staged_tiles ? " staged"
                   : c->keeps_weights    ? " resident"
                                         : "",
                   t->route.has_strips ? " strips" : "");
    CV_DEFINE_CONFIG(kernel, cv_gemm_config, "CONFIG", c);
    cv_define_gather(kernel, gemm, (int64_t)c->k_tiles * c->split, t->route);
    cv_define_gemm_weights(kernel, "PACKED_WEIGHTS", "SHAPE", gemm, weights);
    cv_define_gemm_epilogue(kernel, "Epilogue", gemm);
    cv_define_gemm_output(kernel, "Output", gemm);
    CV_TRY(cv_define_norm_sums(
        kernel, gemm,
        (cv_result_tiles){c->columns, c->split > 1, gemm->rows, 16 * c->m_tiles, 16 * c->m_tiles}));
    cv_define_size(kernel, "ROW_TILES", rows.tiles);
    cv_define_size(kernel, "TILE_STRIDE", rows.blocks);
    define_split(kernel, c, blocks);
    kernel->shared_bytes = (unsigned)c->shared_bytes;
    return cv_kernel_end(kernel, "tensor/gemm.cuh", blocks, 128 * c->warpgroups);
}

const cv_gpu_method cv_gemm_method = {"gemm",        CV_METHOD_TYPES(gemm_layer, cv_gemm_tiling),
                                      match,         list,
                                      fit,           is_upsampled,
                                      validity,      emit,
                                      take_followers};

const cv_gpu_operator cv_gpu_tensor_conv = {
    &cv_conv_op,
    suits,
    image_rule,
    true,
    takes_prologue,
    .methods = {&cv_gemm_method, &cv_deep_method, &cv_cascade_method, &cv_tiled_method}};
const cv_gpu_operator cv_gpu_tensor_matmul = {
    &cv_matmul_op,
    suits,
    rows_rule,
    true,
    takes_prologue,
    .methods = {&cv_gemm_method, &cv_deep_method, &cv_cascade_method, &cv_tiled_method}};
