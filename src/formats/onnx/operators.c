/* The operators of ONNX's default domain. */
#include "formats/onnx/table.h"
#include "ops/activation.h"
#include "ops/affine_grid.h"
#include "ops/batch_norm.h"
#include "ops/bits.h"
#include "ops/concat.h"
#include "ops/control.h"
#include "ops/conv.h"
#include "ops/cumsum.h"
#include "ops/deform_conv.h"
#include "ops/einsum.h"
#include "ops/elementwise.h"
#include "ops/fold_blocks.h"
#include "ops/fourier.h"
#include "ops/gather.h"
#include "ops/gemm.h"
#include "ops/generate.h"
#include "ops/grid_sample.h"
#include "ops/integer_products.h"
#include "ops/lp_pool.h"
#include "ops/lrn.h"
#include "ops/magnitudes.h"
#include "ops/masks.h"
#include "ops/multi_head.h"
#include "ops/non_zero.h"
#include "ops/norms.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"
#include "ops/reduction.h"
#include "ops/reshape.h"
#include "ops/rnn.h"
#include "ops/roi_align.h"
#include "ops/scatter.h"
#include "ops/sequence.h"
#include "ops/slice.h"
#include "ops/suppression.h"
#include "ops/topk.h"
#include "ops/unique.h"
#include "ops/unpool.h"

// clang-format off

/* Families of entries. */
#define FUNCTION(name, since, fn, inputs, ...)                                                     \
    OP(name, since, &cv_elementwise_op, inputs, .build = cv_onnx_build_elementwise,                \
       RULES(FIXED(elementwise, function, CV_FN_##fn), ##__VA_ARGS__))
#define FUNCTION_BY(name, since, fn, inputs, builder)                                              \
    OP(name, since, &cv_elementwise_op, inputs, .build = (builder),                                \
       RULES(FIXED(elementwise, function, CV_FN_##fn)))
#define ACTIVATION(name, since, kind_, ...)                                                        \
    OP(name, since, &cv_activation_op, 1, RULES(FIXED(activation, kind, kind_), ##__VA_ARGS__))
#define REDUCTION(name, since, kind_, form_)                                                       \
    OP(name, since, &cv_reduction_op, 2,                                                           \
       RULES(FIXED(reduction, kind, kind_), FIXED(reduction, form, form_),                         \
             INPUT(1, "axes", KIND_INTS), NUMBER(reduction, keep_axes, "keepdims", 1),             \
             NUMBER(reduction, empty_means_none, "noop_with_empty_axes", 0)))
#define ARG_EXTREME(name, since, kind_)                                                            \
    OP(name, since, &cv_reduction_op, 1, .build = cv_onnx_build_arg_extreme,                       \
       RULES(FIXED(reduction, kind, kind_), NUMBER(reduction, keep_axes, "keepdims", 1),           \
             NUMBER(reduction, last_index, "select_last_index", 0)))
#define SOFTMAX(name, since, op, kind_, flattens)                                                  \
    OP(name, since, op, 1,                                                                         \
       RULES(FIXED(softmax, kind, kind_), FIXED(softmax, through_last_axis, flattens),             \
             NUMBER(softmax, axis, "axis", (flattens) ? 1 : -1)))
#define UPSAMPLE(name, since)                                                                      \
    OP(name, since, &cv_interpolate_op, 2, .build = cv_onnx_build_upsample,                        \
       RULES(CHOICE(interpolate, sampling, "mode", "nearest linear/bilinear", CV_SAMPLE_NEAREST),  \
             FIXED(interpolate, coordinates, CV_ASYMMETRIC),                                       \
             FIXED(interpolate, rounding, CV_ROUND_UP_IF_SHRINKING),                               \
             INPUT(1, "scales", KIND_FLOATS)))
#define ROI_ALIGN(name, since, centred)                                                            \
    OP(name, since, &cv_roi_align_op, 3,                                                           \
       RULES(NUMBER(roi_align, height, "output_height", 1),                                        \
             NUMBER(roi_align, width, "output_width", 1),                                          \
             NUMBER(roi_align, samples, "sampling_ratio", 0),                                      \
             NUMBER(roi_align, scale, "spatial_scale", 1),                                         \
             CHOICE(roi_align, maximum, "mode", "avg max", 0),                                     \
             CHOICE(roi_align, half_pixel, "coordinate_transformation_mode",                       \
                    "output_half_pixel half_pixel", centred)))
#define RNN(name, since, cell_, inputs, outputs, own_rule)                                         \
    OP(name, since, &cv_rnn_op, inputs, .most_outputs = (outputs), .build = cv_onnx_build_rnn,     \
       RULES(FIXED(rnn, recurrent.cell, cell_), NUMBER(rnn, recurrent.clip, "clip", 0),            \
             NUMBER(rnn, batch_first, "layout", 0), NUMBER(rnn, size, "hidden_size", 0),           \
             IGNORED("activation_alpha"), IGNORED("activation_beta"), own_rule))
#define ATTENTION(name, since, lengthens)                                                          \
    OP(name, since, &cv_multi_head_op, CV_HEADS_LENGTHS + 1, .most_outputs = 4,                    \
       RULES(NUMBER(multi_head, query_heads, "q_num_heads", 0),                                    \
             NUMBER(multi_head, key_heads, "kv_num_heads", 0),                                     \
             NUMBER(multi_head, scale, "scale", 0), NUMBER(multi_head, cap, "softcap", 0),         \
             NUMBER(multi_head, causal, "is_causal", 0),                                           \
             NUMBER(multi_head, behind, "left_window_size", -1),                                   \
             NUMBER(multi_head, ahead, "right_window_size", -1),                                   \
             NUMBER(multi_head, shown_stage, "qk_matmul_output_mode", 0),                          \
             FIXED(multi_head, lengthens_mask, lengthens), FIXED(multi_head, zeroes_blind, true),  \
             IGNORED("softmax_precision")))
#define BLOCKS(name, since, op)                                                                    \
    OP(name, since, op, 1, RULES(NUMBER(block, block, "blocksize", REQUIRED),                      \
                                 CHOICE(block, channel_major, "mode", "DCR CRD", 0)))

/* An operator whose meaning changed has an entry for each meaning, oldest first. */
const cv_onnx_operator cv_onnx_operators[] = {
    /* Convolution and pooling */
    OP("Conv", 1, &cv_conv_op, 3, /* 1 to 3 spatial axes */
       .build = cv_onnx_build_conv, RULES(NUMBER(conv, groups, "group", 1))),
    OP("ConvTranspose", 1, &cv_conv_op, 3, /* 1 to 3 spatial axes */
       .build = cv_onnx_build_conv,
       RULES(NUMBER(conv, groups, "group", 1), FIXED(conv, transposed, true))),
    OP("DeformConv", 19, &cv_deform_conv_op, 5, /* 1 to 3 spatial axes */
       .build = cv_onnx_build_conv,
       RULES(NUMBER(deform_conv, conv.groups, "group", 1),
             NUMBER(deform_conv, offset_groups, "offset_group", 1))),
    OP("AveragePool", 1, &cv_pool_op, 1, /* 1 to 3 spatial axes */
       .build = cv_onnx_build_pool,
       RULES(FIXED(pool, kind, CV_POOL_AVERAGE), NUMBER(pool, ceil_mode, "ceil_mode", 0),
             NUMBER(pool, count_padding, "count_include_pad", 0))),
    OP("MaxPool", 1, &cv_pool_op, 1, /* 1 to 3 spatial axes */
       .most_outputs = 2, .build = cv_onnx_build_pool,
       RULES(FIXED(pool, kind, CV_POOL_MAX), NUMBER(pool, ceil_mode, "ceil_mode", 0),
             NUMBER(pool, column_major_indices, "storage_order", 0))),
    OP("MaxUnpool", 9, &cv_unpool_op, 3,
       RULES(NUMBER(unpool, kernel, "kernel_shape", REQUIRED), NUMBER(unpool, strides, "strides", 0),
             NUMBER(unpool, pads, "pads", 0))),
    OP("LpPool", 2, &cv_lp_pool_op, 1, /* 1 to 3 spatial axes */
       .build = cv_onnx_build_pool,
       RULES(NUMBER(lp_pool, power, "p", 2), NUMBER(lp_pool, pool.ceil_mode, "ceil_mode", 0))),
    OP("GlobalLpPool", 2, &cv_lp_pool_op, 1,
       RULES(NUMBER(lp_pool, power, "p", 2), FIXED(lp_pool, global, true))),
    OP("GlobalAveragePool", 1, &cv_global_pool_op, 1, RULES(FIXED(reduce, kind, CV_REDUCE_MEAN))),
    OP("GlobalMaxPool", 1, &cv_global_pool_op, 1, RULES(FIXED(reduce, kind, CV_REDUCE_MAX))),

    /* Matrix products and recurrent layers */
    OP("Gemm", 1, &cv_gemm_op, 3, RULES(GEMM_RULES)),
    OP("MatMul", 1, &cv_numpy_matmul_op, 2),
    OP("Einsum", 12, &cv_einsum_op, CV_EINSUM_INPUTS, /* 8 inputs at most */
       .build = cv_onnx_build_einsum),
    RNN("LSTM", 1, CV_LSTM, 8, 3, /* the default activations; no `input_forget` */
        ONLY("input_forget", 0)),
    RNN("GRU", 3, CV_GRU, 6, 2, /* the default activations */
        NUMBER(rnn, recurrent.linear_before_reset, "linear_before_reset", 0)),

    /* Attention */
    ATTENTION("Attention", 23, false),
    ATTENTION("Attention", 24, true),
    OP("RotaryEmbedding", 23, &cv_rotary_op, 4,
       RULES(NUMBER(rotary, heads, "num_heads", 0), NUMBER(rotary, rotated, "rotary_embedding_dim", 0),
             NUMBER(rotary, interleaved, "interleaved", 0))),

    /* Normalisation */
    OP("BatchNormalization", 1, &cv_batch_norm_op, 5, /* no `spatial=0`; training from opset 14 */
       .most_outputs = 3, .build = cv_onnx_build_batch_norm,
       RULES(NUMBER(batch_norm, epsilon, "epsilon", 1e-5F),
             NUMBER(batch_norm, momentum, "momentum", 0.9F), ONLY("spatial", 1))),
    OP("InstanceNormalization", 1, &cv_group_norm_op, 3,
       RULES(NUMBER(group_norm, epsilon, "epsilon", 1e-5F))),
    OP("GroupNormalization", 18, &cv_group_norm_op, 3,
       RULES(NUMBER(group_norm, groups, "num_groups", REQUIRED),
             NUMBER(group_norm, epsilon, "epsilon", 1e-5F), IGNORED("stash_type"))),
    OP("LayerNormalization", 1, &cv_layer_norm_op, 3, /* `stash_type` is float32 */
       .most_outputs = 3,
       RULES(NUMBER(layer_norm, axis, "axis", -1), NUMBER(layer_norm, epsilon, "epsilon", 1e-5F),
             ONLY("stash_type", 1))),
    OP("RMSNormalization", 23, &cv_rms_norm_op, 2,
       RULES(NUMBER(rms_norm, axis, "axis", -1), NUMBER(rms_norm, epsilon, "epsilon", 1e-5F),
             IGNORED("stash_type"))),
    OP("SimplifiedLayerNormalization", 1, &cv_rms_norm_op, 2, /* ONNX Runtime's name for it */
       RULES(NUMBER(rms_norm, axis, "axis", -1), NUMBER(rms_norm, epsilon, "epsilon", 1e-5F),
             IGNORED("stash_type"))),
    OP("ImageScaler", 1, NULL, 1, .build = cv_onnx_build_image_scaler),
    OP("LpNormalization", 1, &cv_lp_norm_op, 1,
       RULES(NUMBER(lp_norm, axis, "axis", -1), NUMBER(lp_norm, power, "p", 2))),
    OP("LRN", 1, &cv_lrn_op, 1,
       RULES(NUMBER(lrn, size, "size", REQUIRED), NUMBER(lrn, alpha, "alpha", 1e-4F),
             NUMBER(lrn, beta, "beta", 0.75), NUMBER(lrn, bias, "bias", 1))),
    SOFTMAX("Softmax", 1, &cv_softmax_op, CV_SOFTMAX, true),
    SOFTMAX("Softmax", 13, &cv_softmax_op, CV_SOFTMAX, false),
    SOFTMAX("LogSoftmax", 1, &cv_softmax_op, CV_LOG_SOFTMAX, true),
    SOFTMAX("LogSoftmax", 13, &cv_softmax_op, CV_LOG_SOFTMAX, false),
    SOFTMAX("Hardmax", 1, &cv_hardmax_op, CV_SOFTMAX, true),
    SOFTMAX("Hardmax", 13, &cv_hardmax_op, CV_SOFTMAX, false),

    /* Resampling */
    UPSAMPLE("Upsample", 1),
    UPSAMPLE("Resize", 10),
    OP("Resize", 11, &cv_interpolate_op, 4,
       RULES(CHOICE(interpolate, sampling, "mode", "nearest linear cubic", CV_SAMPLE_NEAREST),
             CHOICE(interpolate, coordinates, "coordinate_transformation_mode",
                    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                    "tf_half_pixel_for_nn tf_crop_and_resize", CV_HALF_PIXEL),
             CHOICE(interpolate, rounding, "nearest_mode",
                    "round_prefer_floor round_prefer_ceil floor ceil", CV_ROUND_HALF_DOWN),
             CHOICE(interpolate, aspect, "keep_aspect_ratio_policy",
                    "stretch not_larger not_smaller", CV_ASPECT_STRETCH),
             NUMBER(interpolate, axes, "axes", 0), NUMBER(interpolate, antialias, "antialias", 0),
             NUMBER(interpolate, exclude_outside, "exclude_outside", 0),
             NUMBER(interpolate, cubic_a, "cubic_coeff_a", -0.75),
             NUMBER(interpolate, outside_value, "extrapolation_value", 0))),
    OP("GridSample", 16, &cv_any_grid_sample_op, 2, /* 1 to 3 spatial axes */
       RULES(CHOICE(grid_sample, sampling, "mode", "nearest linear/bilinear cubic/bicubic",
                    CV_SAMPLE_LINEAR),
             CHOICE(grid_sample, border, "padding_mode", "zeros border reflection", CV_BORDER_ZEROS),
             NUMBER(grid_sample, align_corners, "align_corners", 0))),
    OP("AffineGrid", 20, &cv_affine_grid_op, 2,
       RULES(NUMBER(affine_grid, align_corners, "align_corners", 0))),
    ROI_ALIGN("RoiAlign", 10, false),
    ROI_ALIGN("RoiAlign", 16, true),
    OP("Col2Im", 18, &cv_fold_blocks_op, 3, /* 1 to 3 spatial axes; no bool */
       .build = cv_onnx_build_fold_blocks),
    OP("DFT", 17, &cv_fourier_op, 2, /* a length with a prime factor above 2,000 is refused */
       .build = cv_onnx_build_fourier,
       RULES(NUMBER(fourier, inverse, "inverse", 0), NUMBER(fourier, one_sided, "onesided", 0))),
    OP("DFT", 20, &cv_fourier_op, 3,
       RULES(NUMBER(fourier, inverse, "inverse", 0), NUMBER(fourier, one_sided, "onesided", 0))),
    BLOCKS("DepthToSpace", 1, &cv_depth_to_space_op),
    BLOCKS("SpaceToDepth", 1, &cv_space_to_depth_op),

    /* Moving elements */
    OP("Pad", 2, &cv_pad_by_op, 4, /* negative amounts crop before any padding */
       RULES(CHOICE(pad_by, mode, "mode", "constant reflect edge wrap", CV_PAD_CONSTANT),
             INPUT(1, "pads", KIND_INTS), INPUT(2, "value", KIND_FLOAT))),
    OP("CenterCropPad", 18, &cv_centre_op, 2, RULES(NUMBER(centre, axes, "axes", 0))),
    OP("Concat", 1, &cv_concat_op, ANY, .build = cv_onnx_build_variadic,
       RULES(NUMBER(concat, axis, "axis", 1))),
    OP("Concat", 4, &cv_concat_op, ANY, .build = cv_onnx_build_variadic,
       RULES(NUMBER(concat, axis, "axis", REQUIRED))),
    OP("Split", 1, &cv_split_op, 2, .most_outputs = ANY, .build = cv_onnx_build_split,
       RULES(NUMBER(split, axis, "axis", 0), INPUT(1, "split", KIND_INTS))),
    OP("Slice", 1, &cv_slice_op, 5,
       RULES(INPUT(1, "starts", KIND_INTS), INPUT(2, "ends", KIND_INTS), INPUT(3, "axes", KIND_INTS))),
    OP("Reshape", 1, &cv_reshape_to_op, 1, RULES(INPUT(1, "shape", KIND_INTS))),
    OP("Reshape", 5, &cv_reshape_to_op, 2, RULES(NUMBER(reshape_to, allow_zero, "allowzero", 0))),
    OP("Flatten", 1, &cv_flatten_op, 1, RULES(NUMBER(flatten, axis, "axis", 1))),
    OP("Transpose", 1, &cv_transpose_op, 1, RULES(NUMBER(transpose, permutation, "perm", 0))),
    OP("Squeeze", 1, &cv_squeeze_op, 2, RULES(INPUT(1, "axes", KIND_INTS))),
    OP("Unsqueeze", 1, &cv_unsqueeze_op, 2, RULES(INPUT(1, "axes", KIND_INTS))),
    OP("Expand", 8, &cv_expand_op, 2),
    OP("Tile", 6, &cv_tile_op, 2),
    OP("Trilu", 14, &cv_triangle_op, 2, RULES(NUMBER(triangle, upper, "upper", 1))),
    OP("Gather", 1, &cv_take_op, 2, RULES(NUMBER(take, axis, "axis", 0))),
    OP("GatherElements", 11, &cv_take_along_op, 2, RULES(NUMBER(take, axis, "axis", 0))),
    OP("GatherND", 11, &cv_gather_nd_op, 2, RULES(NUMBER(gather_nd, batch_axes, "batch_dims", 0))),
    OP("ScatterND", 11, &cv_scatter_nd_op, 3, .build = cv_onnx_build_scatter),
    OP("Scatter", 9, &cv_scatter_elements_op, 3, RULES(NUMBER(scatter, axis, "axis", 0))),
    OP("ScatterElements", 11, &cv_scatter_elements_op, 3, .build = cv_onnx_build_scatter,
       RULES(NUMBER(scatter, axis, "axis", 0))),

    /* Shapes, constants and types */
    OP("Shape", 1, &cv_shape_of_op, 1,
       RULES(NUMBER(shape_of, start, "start", 0), NUMBER(shape_of, end, "end", CV_MAX_RANK))),
    OP("Size", 1, &cv_size_of_op, 1),
    OP("Constant", 1, NULL, 0, /* no strings or sparse tensors */
       .build = cv_onnx_build_constant),
    OP("ConstantOfShape", 9, &cv_fill_op, 1, .build = cv_onnx_build_fill,
       RULES(INPUT(1, "value", KIND_TENSOR))),
    OP("EyeLike", 9, &cv_eye_op, 1,
       RULES(NUMBER(eye, diagonal, "k", 0), TYPE(eye, type, "dtype", CV_DEFAULT_TYPE))),
    OP("OneHot", 9, &cv_one_hot_op, 3, RULES(NUMBER(one_hot, axis, "axis", -1))),
    OP("Range", 11, &cv_range_op, 3, RULES(IGNORED("stash_type"))),
    OP("Cast", 6, NULL, 1, .build = cv_onnx_build_cast, RULES(IGNORED("round_mode"))),
    OP("CastLike", 15, &cv_cast_like_op, 2, .build = cv_onnx_build_cast_like,
       RULES(IGNORED("round_mode"))),
    OP("Identity", 1, NULL, 1, .build = cv_onnx_build_identity),
    OP("Dropout", 1, NULL, 3, /* no training; a mode that is an input is checked at each run */
       .most_outputs = 2, .build = cv_onnx_build_dropout, RULES(IGNORED("ratio"), IGNORED("seed"))),

    /* Quantisation */
    QUANTIZATION("QuantizeLinear", 10, &cv_quantize_op), /* to 4, 8 or 16 bits, or float8e4m3fn */
    QUANTIZATION("DequantizeLinear", 10, &cv_dequantize_op),
    OP("DynamicQuantizeLinear", 11, &cv_dynamic_quantize_op, 1, .most_outputs = 3),
    OP("QLinearConv", 10, &cv_conv_op, 9, .build = cv_onnx_build_quantized_conv,
       RULES(NUMBER(conv, groups, "group", 1))),
    OP("QLinearMatMul", 10, &cv_numpy_matmul_op, 8, .build = cv_onnx_build_quantized_matmul),
    OP("ConvInteger", 10, &cv_conv_integer_op, 4, .build = cv_onnx_build_conv,
       RULES(NUMBER(conv, groups, "group", 1))),
    OP("MatMulInteger", 10, &cv_matmul_integer_op, 4),

    /* Activations */
    FUNCTION("Relu", 1, RELU, 1),
    FUNCTION("LeakyRelu", 1, LEAKY_RELU, 1, NUMBER(elementwise, alpha, "alpha", 0.01F)),
    FUNCTION("PRelu", 1, PRELU, 2),
    FUNCTION("Elu", 1, ELU, 1, NUMBER(elementwise, alpha, "alpha", 1)),
    FUNCTION("Sigmoid", 1, SIGMOID, 1),
    FUNCTION("Tanh", 1, TANH, 1),
    FUNCTION("HardSigmoid", 1, HARD_SIGMOID, 1, NUMBER(elementwise, alpha, "alpha", 0.2F),
             NUMBER(elementwise, beta, "beta", 0.5)),
    FUNCTION("HardSwish", 14, HARD_SWISH, 1),
    FUNCTION("Softplus", 1, SOFTPLUS, 1),
    FUNCTION_BY("Gelu", 20, GELU, 1, cv_onnx_build_gelu),
    OP("Clip", 1, &cv_clip_op, 3, RULES(INPUT(1, "min", KIND_FLOAT), INPUT(2, "max", KIND_FLOAT))),
    ACTIVATION("Selu", 1, CV_SELU, NUMBER(activation, alpha, "alpha", 1.6732F),
               NUMBER(activation, beta, "gamma", 1.0507F)),
    ACTIVATION("Selu", 6, CV_SELU, NUMBER(activation, alpha, "alpha", 1.67326324F),
               NUMBER(activation, beta, "gamma", 1.05070099F)),
    ACTIVATION("Celu", 12, CV_CELU, NUMBER(activation, alpha, "alpha", 1)),
    ACTIVATION("ThresholdedRelu", 1, CV_THRESHOLDED_RELU, NUMBER(activation, alpha, "alpha", 1)),
    ACTIVATION("Shrink", 9, CV_SHRINK, NUMBER(activation, alpha, "lambd", 0.5),
               NUMBER(activation, beta, "bias", 0)),
    ACTIVATION("Swish", 24, CV_SWISH, NUMBER(activation, alpha, "alpha", 1)),
    ACTIVATION("Mish", 18, CV_MISH),
    ACTIVATION("Softsign", 1, CV_SOFTSIGN),

    /* Arithmetic */
    FUNCTION("Add", 1, ADD, 2),
    FUNCTION("Sub", 1, SUB, 2),
    FUNCTION("Mul", 1, MUL, 2),
    FUNCTION("Div", 1, DIV, 2), /* an integer divided by zero is 0 */
    FUNCTION("Pow", 1, POW, 2),
    FUNCTION_BY("Mod", 10, MOD, 2, cv_onnx_build_mod),
    FUNCTION_BY("Sum", 1, ADD, ANY, cv_onnx_build_chain),
    FUNCTION_BY("Min", 1, MIN, ANY, cv_onnx_build_chain),
    FUNCTION_BY("Max", 1, MAX, ANY, cv_onnx_build_chain),
    OP("Mean", 1, &cv_mean_op, ANY),
    FUNCTION("Neg", 1, NEG, 1),
    FUNCTION("Abs", 1, ABS, 1),
    FUNCTION("Sign", 9, SIGN, 1),
    FUNCTION("Reciprocal", 1, RECIPROCAL, 1),
    FUNCTION("Floor", 1, FLOOR, 1),
    FUNCTION("Ceil", 1, CEIL, 1),
    FUNCTION("Round", 11, ROUND, 1),
    FUNCTION("Sqrt", 1, SQRT, 1),
    FUNCTION("Exp", 1, EXP, 1),
    ACTIVATION("Expm1", 29, CV_EXPM1),
    FUNCTION("Log", 1, LOG, 1),
    ACTIVATION("Log1p", 29, CV_LOG1P),
    FUNCTION("Erf", 9, ERF, 1), /* floats */
    FUNCTION("Sin", 7, SIN, 1),
    FUNCTION("Cos", 7, COS, 1),
    FUNCTION("Tan", 7, TAN, 1),
    FUNCTION("Asin", 7, ASIN, 1),
    FUNCTION("Acos", 7, ACOS, 1),
    FUNCTION("Atan", 7, ATAN, 1),
    FUNCTION("Sinh", 9, SINH, 1),
    FUNCTION("Cosh", 9, COSH, 1),
    FUNCTION("Asinh", 9, ASINH, 1),
    FUNCTION("Acosh", 9, ACOSH, 1),
    FUNCTION("Atanh", 9, ATANH, 1),

    /* Comparisons and logic */
    FUNCTION("Equal", 1, EQUAL, 2),
    FUNCTION("Less", 1, LESS, 2),
    FUNCTION("LessOrEqual", 12, LESS_EQUAL, 2),
    FUNCTION_BY("Greater", 1, LESS, 2, cv_onnx_build_swapped),
    FUNCTION_BY("GreaterOrEqual", 12, LESS_EQUAL, 2, cv_onnx_build_swapped),
    FUNCTION("IsNaN", 9, IS_NAN, 1),
    OP("IsInf", 10, &cv_is_infinite_op, 1,
       RULES(NUMBER(is_infinite, positive, "detect_positive", 1),
             NUMBER(is_infinite, negative, "detect_negative", 1))),
    FUNCTION("Not", 1, NOT, 1),
    FUNCTION("And", 1, AND, 2),
    FUNCTION("Or", 1, OR, 2),
    FUNCTION("Xor", 1, XOR, 2),
    FUNCTION("Where", 9, WHERE, 3),
    FUNCTION("BitwiseAnd", 18, AND, 2),
    FUNCTION("BitwiseOr", 18, OR, 2),
    FUNCTION("BitwiseXor", 18, XOR, 2),
    OP("BitwiseNot", 18, &cv_complement_op, 1),
    OP("BitShift", 11, &cv_shift_op, 2, RULES(CHOICE(shift, left, "direction", "RIGHT LEFT", REQUIRED))),

    /* Reductions and ranking */
    REDUCTION("ReduceSum", 1, CV_REDUCE_SUM, CV_PLAIN_REDUCTION),
    REDUCTION("ReduceMean", 1, CV_REDUCE_MEAN, CV_PLAIN_REDUCTION),
    REDUCTION("ReduceProd", 1, CV_REDUCE_PRODUCT, CV_PLAIN_REDUCTION),
    REDUCTION("ReduceMax", 1, CV_REDUCE_MAX, CV_PLAIN_REDUCTION),
    REDUCTION("ReduceMin", 1, CV_REDUCE_MIN, CV_PLAIN_REDUCTION),
    REDUCTION("ReduceL1", 1, CV_REDUCE_SUM, CV_SUM_OF_MAGNITUDES),
    REDUCTION("ReduceL2", 1, CV_REDUCE_SUM, CV_ROOT_SUM_OF_SQUARES),
    REDUCTION("ReduceSumSquare", 1, CV_REDUCE_SUM, CV_SUM_OF_SQUARES),
    REDUCTION("ReduceLogSum", 1, CV_REDUCE_SUM, CV_LOG_OF_SUM),
    REDUCTION("ReduceLogSumExp", 1, CV_REDUCE_SUM, CV_LOG_SUM_EXP),
    ARG_EXTREME("ArgMax", 1, CV_REDUCE_ARGMAX),
    ARG_EXTREME("ArgMin", 1, CV_REDUCE_ARGMIN),
    OP("TopK", 1, &cv_topk_by_op, 2, /* always sorted */
       .most_outputs = 2,
       RULES(NUMBER(topk, axis, "axis", -1), NUMBER(topk, k, "k", -1),
             NUMBER(topk, largest, "largest", 1), IGNORED("sorted"))),
    OP("CumSum", 11, &cv_cumsum_by_op, 2,
       RULES(NUMBER(cumsum, exclusive, "exclusive", 0), NUMBER(cumsum, reverse, "reverse", 0))),

    /* Sequences */
    OP("SequenceEmpty", 11, NULL, 0, .build = cv_onnx_build_empty_list, RULES(IGNORED("dtype"))),
    OP("SequenceConstruct", 11, &cv_list_of_op, ANY, .build = cv_onnx_build_variadic),
    OP("SequenceInsert", 11, &cv_list_insert_op, 3),
    OP("SequenceErase", 11, &cv_list_erase_op, 2),
    OP("SequenceAt", 11, &cv_list_at_op, 2, .build = cv_onnx_build_list_at),
    OP("SequenceLength", 11, &cv_list_length_op, 1, .build = cv_onnx_build_list_length),
    OP("SplitToSequence", 11, &cv_list_split_op, 2,
       RULES(NUMBER(list_split, axis, "axis", 0), NUMBER(list_split, keeps_axis, "keepdims", 1))),
    OP("ConcatFromSequence", 11, &cv_list_concat_op, 1, .build = cv_onnx_build_list_concat,
       RULES(NUMBER(list_concat, axis, "axis", REQUIRED), NUMBER(list_concat, stacks, "new_axis", 0))),

    /* Decided by the data */
    OP("If", 1, &cv_branch_op, 1, /* the host waits for a condition that depends on the data */
       .most_outputs = ANY, .build = cv_onnx_build_if),
    OP("Loop", 1, &cv_loop_op, ANY, /* the host starts each step */
       .most_outputs = ANY, .build = cv_onnx_build_loop),
    OP("Scan", 9, &cv_loop_op, ANY, /* the host starts each step */
       .most_outputs = ANY, .build = cv_onnx_build_scan),
    OP("Compress", 9, NULL, 2, /* the host reads the condition */
       .build = cv_onnx_build_compress),
    OP("Unique", 11, &cv_unique_op, 1, /* runs on the host */
       .most_outputs = 4, .build = cv_onnx_build_unique, RULES(NUMBER(unique, sorted, "sorted", 1))),
    OP("NonZero", 9, &cv_non_zero_op, 1), /* runs on the host */
    OP("NonMaxSuppression", 10, &cv_suppression_op, 5, /* runs on the host */
       RULES(NUMBER(suppression, centred_boxes, "center_point_box", 0))),
    {0},
};

// clang-format on
