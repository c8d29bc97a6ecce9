/* Prints a GEMM for the tensor-core kernels, and packs its weights. */
#include <string.h>

#include "backends/gpu/operators/followers.h"
#include "backends/gpu/operators/gemm.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

enum { PACKING_THREADS = 256, WIDEST_TILE = 256 };

/* Where the model's weights are, by group, output channel, input channel and tap. */
static void define_weight_layout(cv_kernel *kernel, const cv_gemm *gemm) {
    static const char *const sizes[] = {"MODEL_TAPS_Z", "MODEL_TAPS_Y", "MODEL_TAPS_X"};
    static const char *const steps[] = {"STRIDE_Z", "STRIDE_Y", "STRIDE_X"};
    const cv_node *node = gemm->node;
    const cv_value *weights = node->inputs[1];
    const int64_t *strides = weights->layout.strides;
    int rank = weights->shape.rank, first = cv_float_op(node) == &cv_conv_op ? 0 : rank - 2;
    bool outputs_first = cv_float_op(node) == &cv_conv_op
                             ? !gemm->transposed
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
static void define_group_offset(cv_kernel *kernel, const cv_gemm *gemm) {
    const cv_value *weights = gemm->node->inputs[1];
    cv_shape groups = {1, {gemm->model_groups}};
    cv_layout layout = {
        .strides = {weights->shape.dims[0] / gemm->model_groups * weights->layout.strides[0]}};
    if (gemm->matrices > 1) {
        groups = gemm->node->outputs[0]->shape;
        layout = cv_layout_broadcast(&weights->layout, &weights->shape, &groups);
        groups.rank -= 2;
    }
    cv_define_offset(kernel, "group_offset", &groups, ~0U, layout.strides);
}

cv_status cv_pack_gemm(cv_generator *generator, const cv_gemm *gemm, cv_address *packed) {
    int64_t columns = gemm->groups * gemm->padded_k_tiles * gemm->packed_columns;
    size_t bytes =
        (size_t)(columns * cv_k_tile_bytes(gemm)) + (size_t)WIDEST_TILE * CV_K_TILE_BYTES;
    cv_kernel *kernel = cv_kernel_begin_packing(generator, gemm->node->inputs[1], bytes, packed);
    CV_TRY_ALLOC(kernel);
    cv_kernel_print(kernel, "typedef %s Stored;\n", cv_stored_type(gemm->storage));
    cv_define_pointer(kernel, "PACKED", *packed, CV_UINT8);
    define_weight_layout(kernel, gemm);
    define_group_offset(kernel, gemm);
    cv_packing_config config = {gemm->transposed, gemm->is_stem, gemm->reads_shared,
                                gemm->result_lanes,
                                .weight_zero = gemm->node->inputs[1]->type == CV_UINT8 ? 128 : 0};
    CV_DEFINE_CONFIG(kernel, cv_packing_config, "PACKING", &config);
    cv_define_size(kernel, "GROUPS", gemm->groups);
    cv_define_size(kernel, "MODEL_GROUPS", gemm->model_groups * gemm->matrices);
    cv_define_size(kernel, "MERGED_GROUPS", gemm->merged_groups);
    cv_define_size(kernel, "MERGED_CHANNELS", gemm->group_channels);
    cv_define_size(kernel, "MERGED_COLUMNS", gemm->group_outputs);
    cv_define_divisor(kernel, "MODEL_CHANNELS", gemm->group_channels / gemm->merged_groups);
    cv_define_divisor(kernel, "MODEL_COLUMNS", gemm->group_outputs / gemm->merged_groups);
    cv_define_divisor(kernel, "PHASES_Z", gemm->phases[CV_DEPTH]);
    cv_define_divisor(kernel, "PHASES_Y", gemm->phases[CV_HEIGHT]);
    cv_define_divisor(kernel, "PHASES_X", gemm->phases[CV_WIDTH]);
    cv_define_divisor(kernel, "TAPS_Y", gemm->geometry.window.kernel[CV_HEIGHT]);
    cv_define_divisor(kernel, "TAPS_X", cv_depth_taps(gemm, CV_WIDTH));
    cv_define_divisor(kernel, "TAPS", gemm->taps);
    cv_define_divisor(kernel, "RUN_VECTORS", gemm->run_vectors);
    cv_define_divisor(kernel, "K_TILES", gemm->padded_k_tiles);
    cv_define_divisor(kernel, "PACKED_COLUMNS", gemm->packed_columns);
    return cv_kernel_end(kernel, "tensor/pack.cuh", cv_ceil_div(columns * 32, PACKING_THREADS),
                         PACKING_THREADS);
}

void cv_define_gemm_weights(cv_kernel *kernel, const char *weights, const char *shape,
                            const cv_gemm *gemm, cv_address packed) {
    cv_packed_shape sizes = {.result_lanes = CV_GROUP_COLUMNS / 4};
    if (gemm) {
        sizes = (cv_packed_shape){.k_tiles = (int)gemm->k_tiles,
                                  .padded_k_tiles = (int)gemm->padded_k_tiles,
                                  .slabs = gemm->slabs,
                                  .all_slabs = (int)gemm->all_slabs,
                                  .columns = (int)gemm->packed_columns,
                                  .outputs = (int)gemm->geometry.out_channels,
                                  .is_constant = gemm->node->inputs[1]->constant != NULL,
                                  .result_lanes = gemm->result_lanes};
        cv_define_pointer(kernel, weights, packed, CV_UINT8);
    } else {
        cv_define_null(kernel, weights, CV_UINT8);
    }
    CV_DEFINE_CONFIG(kernel, cv_packed_shape, shape, &sizes);
}

/* Only a transposed convolution uses these. */
static void define_cropping(cv_kernel *kernel, const cv_gemm *gemm) {
    const cv_conv_attrs *conv = gemm->node->attrs;
    cv_geometry full =
        gemm->transposed ? cv_window_geometry(&conv->window, gemm->node) : (cv_geometry){0};
    void (*define)(cv_kernel *, const char *, int64_t) =
        gemm->transposed ? cv_define_size : cv_define;
    define(kernel, "CROP_FRONT", full.window.pad_begin[CV_DEPTH] % gemm->phases[CV_DEPTH]);
    define(kernel, "CROP_TOP", full.window.pad_begin[CV_HEIGHT] % gemm->phases[CV_HEIGHT]);
    define(kernel, "CROP_LEFT", full.window.pad_begin[CV_WIDTH] % gemm->phases[CV_WIDTH]);
    define(kernel, "FULL_DEPTH", full.out[CV_DEPTH]);
    define(kernel, "FULL_HEIGHT", full.out[CV_HEIGHT]);
    define(kernel, "FULL_WIDTH", full.out[CV_WIDTH]);
    cv_define(kernel, "FULL_KERNEL_DEPTH", full.window.kernel[CV_DEPTH]);
    cv_define(kernel, "FULL_KERNEL_HEIGHT", full.window.kernel[CV_HEIGHT]);
    cv_define(kernel, "FULL_KERNEL_WIDTH", full.window.kernel[CV_WIDTH]);
}

/* Each column's weights, added up over the taps of each phase. */
static void define_phase_sums(cv_kernel *kernel, const cv_gemm *gemm) {
    if (!cv_centres_input(gemm->node)) {
        cv_define_null(kernel, "PHASE_SUMS", CV_INT32);
        return;
    }
    const cv_tensor *weights = gemm->node->inputs[CV_QUANTIZED_WEIGHTS]->constant;
    const int64_t *phases = gemm->phases, columns = gemm->geometry.out_channels;
    cv_tensor *sums = cv_generator_constant(kernel->generator, CV_INT32, gemm->groups * columns);
    cv_define_pointer(kernel, "PHASE_SUMS", (cv_address){.kind = CV_AT_CONSTANT, .constant = sums},
                      CV_INT32);
    if (!sums)
        return;
    int32_t *each = memset(sums->data, 0, cv_tensor_bytes(sums));
    cv_window window =
        cv_window_geometry(&((const cv_conv_attrs *)gemm->node->attrs)->window, gemm->node).window;
    int zero = cv_quantized_weight_zero(gemm->node, 0);
    for (int64_t i = cv_shape_count(&weights->shape) - 1; i >= 0; i--) {
        int64_t rest = i, at = 0, step = columns;
        for (int axis = CV_WIDTH; axis >= 0; step *= phases[axis], rest /= window.kernel[axis--])
            at += rest % window.kernel[axis] % phases[axis] * step;
        each[at + rest % columns] += (int)cv_tensor_integer(weights, i) - zero;
    }
}

static void define_image(cv_kernel *kernel, const cv_gemm *gemm) {
    static const char *const strides[] = {"IMAGE_STRIDE", "IMAGE_CHANNEL_STRIDE", "IMAGE_Y_STRIDE",
                                          "IMAGE_X_STRIDE"};
    const cv_value *image = gemm->quantizer ? gemm->quantizer->inputs[0] : gemm->input;
    cv_kernel_print(kernel, "typedef %s Stored;\n", cv_stored_type(gemm->storage));
    cv_space pixels = cv_space_of(gemm->input, 1, 4);
    if (gemm->quantizer)
        cv_define_steps_of_input(kernel, "Prologue", &pixels, gemm->quantizer);
    else
        cv_define_absent(kernel, "Prologue", "NoSteps");
    cv_define_pointer(kernel, "IMAGE", cv_address_of(image), image->layout.buffer->storage);
    for (int axis = 0; axis < CV_COUNT(strides); axis++)
        cv_define_size(kernel, strides[axis], image->layout.strides[axis]);
}

static cv_gather_config gather_config(const cv_gemm *gemm, int64_t k_tiles, cv_input_route route) {
    int64_t lanes = cv_vector_lanes(gemm), depth = k_tiles * gemm->slabs * 4 * lanes;
    cv_gather_config config = {
        .channels = (int)gemm->geometry.in_channels,
        .outputs = (int)gemm->geometry.out_channels,
        .group_channels = (int)gemm->group_channels,
        .group_outputs = (int)gemm->group_outputs,
        .merged_groups = (int)gemm->merged_groups,
        .taps = (int)gemm->taps,
        .run_vectors = (int)gemm->run_vectors,
        .slabs = gemm->slabs,
        .all_slabs = (int)gemm->all_slabs,
        .has_whole_k_tiles = depth == gemm->taps * gemm->group_channels &&
                             gemm->group_channels % lanes == 0 &&
                             gemm->model_groups % gemm->merged_groups == 0,
        .is_pointwise = gemm->pointwise,
        .is_flat = gemm->axis != 1 || gemm->node->inputs[0]->shape.rank <= 4,
        .is_batched = gemm->matrices > 1,
        .is_transposed = gemm->transposed,
        .phases_z = (int)gemm->phases[CV_DEPTH],
        .centres_input = cv_centres_input(gemm->node),
        .phases_y = (int)gemm->phases[CV_HEIGHT],
        .phases_x = (int)gemm->phases[CV_WIDTH],
        .upsampling_y = (int)gemm->upsampling[0],
        .upsampling_x = (int)gemm->upsampling[1],
        .has_strips = route.has_strips,
        .has_prologue = gemm->node->prologue.count > 0 || gemm->quantizer,
    };
    if (route.staged_tiles > 0) {
        config.staged_tiles = route.staged_tiles;
        config.staged_at = route.staged_at;
        config.staged_pitch = (int)cv_gemm_input_pitch(gemm);
        config.strip_pixels = (int)cv_strip_pixels(gemm);
        bool rows_share_banks = config.staged_pitch % (8 * lanes) == 0;
        config.swaps_slabs = rows_share_banks && gemm->run_vectors == 8 && gemm->slabs == 2;
    }
    return config;
}

void cv_define_gather(cv_kernel *kernel, const cv_gemm *gemm, int64_t k_tiles,
                      cv_input_route route) {
    const cv_node *node = gemm->node;
    cv_gather_config config = gather_config(gemm, k_tiles, route);
    CV_DEFINE_CONFIG(kernel, cv_gather_config, "GATHER", &config);
    cv_define_window(kernel, "CONV_", &gemm->geometry);
    cv_define_input_zero(kernel, "INPUT_ZERO", node);
    if (gemm->is_stem) {
        define_image(kernel, gemm);
        return;
    }
    cv_define_rows_input(kernel, gemm->input, gemm->axis);
    cv_define_size(kernel, "CONV_ROWS", gemm->rows);
    if (gemm->matrices > 1)
        cv_define_divisor(kernel, "CONV_GROUPS", gemm->groups);
    else
        cv_kernel_print(kernel, "#define CONV_GROUPS FixedDivisor<%d>()\n", (int)gemm->groups);
    define_cropping(kernel, gemm);
    define_phase_sums(kernel, gemm);
    cv_space space = cv_space_of(node->inputs[0], gemm->axis, (int)cv_vector_lanes(gemm));
    if (config.has_prologue)
        cv_define_steps(kernel, "Prologue", &space, node,
                        &(cv_fused_steps){&node->prologue, NULL, node->inputs[0]});
    else
        cv_define_absent(kernel, "Prologue", "NoSteps");
    if (gemm->merged_groups > 1 && gemm->storage != CV_UINT8) {
        define_weight_layout(kernel, gemm);
        cv_kernel_include(kernel, "tensor/merged_groups.cuh");
        kernel->slows_on_nan = true;
    }
}

void cv_define_gemm_epilogue(cv_kernel *kernel, const char *name, const cv_gemm *gemm) {
    if (!gemm) {
        cv_define_absent(kernel, name, "NoSteps");
        return;
    }
    const cv_node *node = gemm->node;
    cv_space space = cv_space_of(node->outputs[0], gemm->axis, gemm->result_lanes);
    cv_define_epilogue(kernel, name, &space, node, cv_node_input(node, 2));
}

void cv_define_gemm_output(cv_kernel *kernel, const char *name, const cv_gemm *gemm) {
    if (!gemm) {
        cv_define_absent(kernel, name, "NoTensor");
        return;
    }
    cv_space space = cv_space_of(gemm->node->outputs[0], gemm->axis, gemm->result_lanes);
    cv_define_result(kernel, name, &space, gemm->node->outputs[0], gemm->followers);
}
