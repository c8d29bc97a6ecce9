/* Convolution and matrix products on the tensor cores. */
#include "backends/gpu/operators/cascade.h"
#include "backends/gpu/operators/choices.h"
#include "backends/gpu/operators/product_tiling.h"
#include "backends/gpu/operators/window.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/resize.h"

static bool suits(const cv_gpu_traits *traits, const cv_node *node) {
    cv_product product;
    return cv_product_of(traits, node, &product);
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
static bool takes_prologue(const cv_node *node) {
    const cv_gpu_traits any_card = {&(cv_gpu_info){.capabilities = CV_WARP_MMA}, true};
    cv_product product;
    return cv_product_of(&any_card, node, &product) && product.pointwise &&
           product.model_groups == 1 && node->prologue.count <= 8 &&
           cv_prologue_bytes(&product) <= 32768;
}

static cv_status generate_product(cv_generator *generator, cv_product product) {
    const cv_node *node = product.node;
    cv_product_tiling tiling = cv_choose_product_tiling(generator->traits.gpu, &product);
    int64_t variant = cv_staged_bytes(generator->traits.gpu, &product) +
                      (product.packed_columns << 32) + product.pointwise +
                      2 * (int64_t)(product.matrices > 1);
    CV_TRY(cv_reuse_choice(generator, &node, 1, variant, product.rows, &tiling, sizeof tiling));
    cv_fit_product_rows(&product, &tiling);
    cv_address weights;
    CV_TRY(cv_pack_product(generator, &product, &weights));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "%s %d,%d,%d,%d,%d,%d%s",
                   cv_gpu_has(generator->traits.gpu, CV_WARPGROUP_MMA) ? "wgmma" : "mma",
                   tiling.warpgroups, tiling.tiles, tiling.columns, tiling.split, tiling.ahead,
                   tiling.blocks_per_sm,
                   tiling.staging.depth   ? " staged"
                   : tiling.keeps_weights ? " resident"
                                          : "");
    cv_define_gather(kernel, &product, (int64_t)tiling.steps * tiling.split, &tiling.staging);
    cv_define_product_weights(kernel, "CONV_", &product, weights);
    cv_define_product_epilogue(kernel, "Epilogue", &product);
    cv_define_product_output(kernel, "Output", &product);
    cv_define(kernel, "CONSTANT_WEIGHTS", node->inputs[1]->constant != NULL);
    cv_define(kernel, "PROLOGUE_AT", tiling.prologue_at);
    cv_define(kernel, "OVERLAPS", tiling.overlaps);
    cv_define(kernel, "TILES", tiling.tiles);
    cv_define(kernel, "COLUMNS", tiling.columns);
    cv_define(kernel, "COLUMN_TILES", tiling.column_tiles);
    cv_define(kernel, "SPLIT", tiling.split);
    cv_define(kernel, "STEPS", tiling.steps);
    cv_define(kernel, "STAGES", tiling.stages);
    cv_define(kernel, "AHEAD", tiling.ahead);
    cv_define(kernel, "BLOCKS_PER_SM", tiling.blocks_per_sm);
    cv_define(kernel, "FETCHES_EARLY", tiling.fetches_early);
    cv_define(kernel, "KEEPS_WEIGHTS", tiling.keeps_weights);
    cv_define_size(kernel, "ROW_TILES", tiling.row_tiles);
    cv_define_size(kernel, "TILE_STRIDE", tiling.row_blocks);
    if (product.merged_groups > 1)
        cv_define_repair_switch(kernel);
    kernel->cluster = (unsigned)tiling.split;
    kernel->shared_bytes = (unsigned)tiling.shared_bytes;
    return cv_kernel_end(kernel, "tensor/conv.cuh",
                         tiling.row_blocks * tiling.column_tiles * product.groups,
                         128 * tiling.warpgroups);
}

static cv_status generate(cv_generator *generator, const cv_node *node) {
    if (cv_suits_held_product(&generator->traits, node))
        return cv_generate_held_product(generator, node);
    cv_product product;
    cv_product_of(&generator->traits, node, &product);
    return generate_product(generator, product);
}

/* How often the resize repeats each cell along the axis; 0 if that is not all that it does. */
static int64_t count_repeats(const cv_node *node, int axis) {
    const cv_resize_attrs *resize = node->attrs;
    int64_t size = node->inputs[0]->shape.dims[2 + axis], repeats = resize->axes[axis].size / size;
    if ((resize->kind != CV_RESIZE_FLOOR && resize->kind != CV_RESIZE_CEIL) ||
        repeats * size != resize->axes[axis].size)
        return 0;
    for (int64_t cell = 0; cell < repeats * size; cell++) {
        cv_resize_tap tap;
        if (cv_resize_taps(resize, axis, size, cell, &tap) != 1 || tap.index != cell / repeats)
            return 0;
    }
    return repeats;
}

/* A nearest Resize by whole factors becomes the addressing of the convolution that reads it. */
static bool reads_through_resize(const cv_gpu_traits *traits, cv_node *const *nodes,
                                 cv_product *product) {
    const cv_value *small = nodes[0]->inputs[0];
    if (nodes[0]->op != &cv_resize_op || nodes[0]->epilogue.count > 0 ||
        nodes[0]->outputs[0]->user_count != 1 || nodes[1]->op != &cv_conv_op ||
        nodes[1]->prologue.count > 0 || !cv_product_of(traits, nodes[1], product) ||
        product->transposed || product->pairs_pixels || cv_is_depthwise(traits, nodes[1]) ||
        !cv_is_single_variable(small) || small->layout.buffer->storage != product->storage ||
        !cv_layout_matches(&small->layout, &small->shape, CV_CHANNELS_LAST,
                           16 / (int64_t)cv_type_size(product->storage)))
        return false;
    product->input = small;
    product->pointwise = false;
    for (int axis = 0; axis < 2; axis++)
        product->upsampling[axis] = count_repeats(nodes[0], axis);
    return product->upsampling[0] * product->upsampling[1] > 1;
}

static int upsampled_length(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    cv_product product;
    return count >= 2 && reads_through_resize(traits, nodes, &product) ? 2 : 1;
}

static cv_status generate_upsampled(cv_generator *generator, cv_node *const *nodes, int count) {
    (void)count;
    cv_product product;
    reads_through_resize(&generator->traits, nodes, &product);
    return generate_product(generator, product);
}

const cv_gpu_chain cv_gpu_upsampled_conv = {upsampled_length, NULL, generate_upsampled};
const cv_gpu_operator cv_gpu_tensor_conv = {&cv_conv_op, suits,          image_rule,
                                            true,        takes_prologue, generate};
const cv_gpu_operator cv_gpu_tensor_matmul = {&cv_matmul_op, suits,          rows_rule,
                                              true,          takes_prologue, generate};
