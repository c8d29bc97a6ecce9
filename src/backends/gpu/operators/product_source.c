/* Prints a product for the tensor-core kernels, and packs its weights. */
#include <stdio.h>

#include "backends/gpu/operators/product.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/matmul.h"

enum { PACKING_THREADS = 256, WIDEST_TILE = 256 };

/* Where the model's weights are, by group, output channel, input channel and tap. */
static void define_weight_layout(cv_kernel *kernel, const cv_product *product) {
    static const char *const sizes[] = {"MODEL_TAPS_Z", "MODEL_TAPS_Y", "MODEL_TAPS_X"};
    static const char *const steps[] = {"STRIDE_Z", "STRIDE_Y", "STRIDE_X"};
    const cv_node *node = product->node;
    const cv_value *weights = node->inputs[1];
    const int64_t *strides = weights->layout.strides;
    int rank = weights->shape.rank, first = node->op == &cv_conv_op ? 0 : rank - 2;
    bool outputs_first = node->op == &cv_conv_op
                             ? !product->transposed
                             : ((const cv_matmul_attrs *)node->attrs)->transpose_b;
    cv_define_pointer(kernel, "WEIGHTS", cv_address_of(weights), weights->layout.buffer->storage);
    cv_define_size(kernel, "COLUMN_STRIDE", strides[first + !outputs_first]);
    cv_define_size(kernel, "CHANNEL_STRIDE", strides[first + outputs_first]);
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++) {
        int source = rank - CV_MAX_SPATIAL + axis;
        cv_define_size(kernel, sizes[axis], source >= first + 2 ? weights->shape.dims[source] : 1);
        cv_define_size(kernel, steps[axis], source >= first + 2 ? strides[source] : 0);
    }
}

/* Where the weights of each of the model's groups, or each of its matrices, begin. */
static void define_group_offset(cv_kernel *kernel, const cv_product *product) {
    const cv_value *weights = product->node->inputs[1];
    cv_shape groups = {1, {product->model_groups}};
    cv_layout layout = {
        .strides = {weights->shape.dims[0] / product->model_groups * weights->layout.strides[0]}};
    if (product->matrices > 1) {
        groups = product->node->outputs[0]->shape;
        layout = cv_layout_broadcast(&weights->layout, &weights->shape, &groups);
        groups.rank -= 2;
    }
    cv_define_offset(kernel, "group_offset", &groups, ~0U, layout.strides);
}

cv_status cv_pack_product(cv_generator *generator, const cv_product *product, cv_address *packed) {
    int64_t columns = product->groups * product->packed_lines * product->packed_columns;
    size_t bytes =
        (size_t)(columns * cv_product_line_bytes(product)) + (size_t)WIDEST_TILE * CV_LINE_BYTES;
    cv_kernel *kernel = cv_kernel_begin_packing(generator, product->node->inputs[1], bytes, packed);
    CV_TRY_ALLOC(kernel);
    cv_kernel_print(kernel, "typedef %s Stored;\n", cv_stored_type(product->storage));
    cv_define_pointer(kernel, "PACKED", *packed, CV_UINT8);
    define_weight_layout(kernel, product);
    define_group_offset(kernel, product);
    cv_define(kernel, "TRANSPOSED", product->transposed);
    cv_define(kernel, "PAIRS_PIXELS", product->pairs_pixels);
    cv_define_size(kernel, "GROUPS", product->groups);
    cv_define_size(kernel, "MODEL_GROUPS", product->model_groups * product->matrices);
    cv_define_size(kernel, "MERGED_GROUPS", product->merged_groups);
    cv_define_size(kernel, "MERGED_CHANNELS", product->group_channels);
    cv_define_size(kernel, "MERGED_COLUMNS", product->group_outputs);
    cv_define_divisor(kernel, "MODEL_CHANNELS", product->group_channels / product->merged_groups);
    cv_define_divisor(kernel, "MODEL_COLUMNS", product->group_outputs / product->merged_groups);
    cv_define_divisor(kernel, "PHASES_Y", product->phases[CV_HEIGHT]);
    cv_define_divisor(kernel, "PHASES_X", product->phases[CV_WIDTH]);
    cv_define_divisor(kernel, "TAPS_Y", product->geometry.window.kernel[CV_HEIGHT]);
    cv_define_divisor(kernel, "TAPS_X", cv_depth_taps(product, CV_WIDTH));
    cv_define_divisor(kernel, "TAPS", product->taps);
    cv_define_divisor(kernel, "RUN_VECTORS", product->run_vectors);
    cv_define_divisor(kernel, "LINES", product->packed_lines);
    cv_define_divisor(kernel, "PACKED_COLUMNS", product->packed_columns);
    return cv_kernel_end(kernel, "tensor/pack.cuh", cv_ceil_div(columns * 32, PACKING_THREADS),
                         PACKING_THREADS);
}

void cv_define_product_weights(cv_kernel *kernel, const char *prefix, const cv_product *product,
                               cv_address packed) {
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {{"PACKED_LINES", product->packed_lines},
                   {"PACKED_COLUMNS", product->packed_columns},
                   {"LINES", product->lines},
                   {"SLABS", product->slabs},
                   {"ALL_SLABS", product->all_slabs},
                   {"OUTPUTS", product->geometry.out_channels}};
    char name[48];
    for (int i = 0; i < CV_COUNT(numbers); i++) {
        snprintf(name, sizeof name, "%s%s", prefix, numbers[i].name);
        cv_define(kernel, name, numbers[i].value);
    }
    snprintf(name, sizeof name, "%sWEIGHTS", prefix);
    cv_define_pointer(kernel, name, packed, CV_UINT8);
}

static void define_cropping(cv_kernel *kernel, const cv_product *product) {
    const cv_conv_attrs *conv = product->node->attrs;
    cv_geometry full = cv_window_geometry(&conv->window, product->node);
    cv_define_size(kernel, "CROP_TOP",
                   full.window.pad_begin[CV_HEIGHT] % product->phases[CV_HEIGHT]);
    cv_define_size(kernel, "CROP_LEFT",
                   full.window.pad_begin[CV_WIDTH] % product->phases[CV_WIDTH]);
    cv_define_size(kernel, "FULL_HEIGHT", full.out[CV_HEIGHT]);
    cv_define_size(kernel, "FULL_WIDTH", full.out[CV_WIDTH]);
    cv_define(kernel, "FULL_KERNEL_HEIGHT", full.window.kernel[CV_HEIGHT]);
    cv_define(kernel, "FULL_KERNEL_WIDTH", full.window.kernel[CV_WIDTH]);
}

static void define_image(cv_kernel *kernel, const cv_value *image) {
    static const char *const strides[] = {"IMAGE_STRIDE", "IMAGE_CHANNEL_STRIDE", "IMAGE_Y_STRIDE",
                                          "IMAGE_X_STRIDE"};
    cv_kernel_print(kernel, "typedef half Stored;\n");
    cv_define_pointer(kernel, "IMAGE", cv_address_of(image), image->layout.buffer->storage);
    for (int axis = 0; axis < CV_COUNT(strides); axis++)
        cv_define_size(kernel, strides[axis], image->layout.strides[axis]);
}

static void define_staging(cv_kernel *kernel, const cv_product *product,
                           const cv_staging_slots *staging) {
    bool rows_share_banks = cv_product_input_pitch(product) % (8 * cv_vector_lanes(product)) == 0;
    cv_define(kernel, "STAGED_DEPTH", staging->depth);
    cv_define(kernel, "SWAPS_SLABS",
              staging->depth > 0 && rows_share_banks && product->run_vectors == 8 &&
                  product->slabs == 2);
    if (staging->depth == 0)
        return;
    cv_define(kernel, "STAGED_AT", staging->at);
    cv_define(kernel, "STAGED_PITCH", cv_product_input_pitch(product));
    cv_define(kernel, "STRIP_PIXELS", cv_strip_pixels(product));
}

void cv_define_gather(cv_kernel *kernel, const cv_product *product, int64_t lines,
                      const cv_staging_slots *staging) {
    const cv_node *node = product->node;
    int64_t depth = lines * product->slabs * 4 * cv_vector_lanes(product);
    if (product->pairs_pixels)
        define_image(kernel, node->inputs[0]);
    else
        cv_define_rows_input(kernel, product->input, product->axis);
    cv_define_window(kernel, "CONV_", &product->geometry);
    cv_define_size(kernel, "CONV_ROWS", product->rows);
    cv_define(kernel, "CONV_CHANNELS", product->geometry.in_channels);
    cv_define(kernel, "CONV_IS_BATCHED", product->matrices > 1);
    if (product->matrices > 1)
        cv_define_divisor(kernel, "CONV_GROUPS", product->groups);
    else
        cv_kernel_print(kernel, "#define CONV_GROUPS FixedDivisor<%d>()\n", (int)product->groups);
    cv_define(kernel, "GROUP_CHANNELS", product->group_channels);
    cv_define(kernel, "GROUP_OUTPUTS", product->group_outputs);
    cv_define(kernel, "MERGED_GROUPS", product->merged_groups);
    if (product->merged_groups > 1)
        define_weight_layout(kernel, product);
    cv_define(kernel, "CONV_TAPS", product->taps);
    cv_define(kernel, "CONV_RUN_VECTORS", product->run_vectors);
    cv_define(kernel, "CONV_WHOLE_LINES",
              depth == product->taps * product->group_channels &&
                  product->group_channels % cv_vector_lanes(product) == 0 &&
                  product->model_groups % product->merged_groups == 0);
    cv_define(kernel, "UPSAMPLING_Y", product->upsampling[0]);
    cv_define(kernel, "UPSAMPLING_X", product->upsampling[1]);
    cv_define(kernel, "CONV_POINTWISE", product->pointwise);
    cv_define(kernel, "CONV_IS_FLAT", product->axis != 1 || node->inputs[0]->shape.rank <= 4);
    cv_define(kernel, "CONV_TRANSPOSED", product->transposed);
    cv_define(kernel, "CONV_PHASES_Y", product->phases[CV_HEIGHT]);
    cv_define(kernel, "CONV_PHASES_X", product->phases[CV_WIDTH]);
    define_staging(kernel, product, staging ? staging : &(cv_staging_slots){0});
    if (product->transposed)
        define_cropping(kernel, product);
    cv_define(kernel, "HAS_PROLOGUE", node->prologue.count > 0);
    cv_space space = cv_space_of(node->inputs[0], product->axis, (int)cv_vector_lanes(product));
    if (node->prologue.count > 0)
        cv_define_steps(kernel, "Prologue", &space, node,
                        &(cv_fused_steps){&node->prologue, NULL, node->inputs[0]});
}

void cv_define_product_epilogue(cv_kernel *kernel, const char *name, const cv_product *product) {
    const cv_node *node = product->node;
    cv_space space = cv_space_of(node->outputs[0], product->axis, 8);
    cv_define_epilogue(kernel, name, &space, node, cv_node_input(node, 2));
}

void cv_define_product_output(cv_kernel *kernel, const char *name, const cv_product *product) {
    cv_space space = cv_space_of(product->node->outputs[0], product->axis, 8);
    cv_define_tensor(kernel, name, &space, product->node->outputs[0]);
}
