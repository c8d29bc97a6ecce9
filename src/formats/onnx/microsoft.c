/* The operators of com.microsoft that ONNX Runtime's optimiser and quantiser write. */
#include "formats/onnx/table.h"
#include "ops/activation.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/gemm.h"
#include "ops/multi_head.h"
#include "ops/norms.h"
#include "ops/packed_weights.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/reduction.h"

// clang-format off

#define GELU(name, since, fn, inputs)                                                              \
    OP(name, since, &cv_elementwise_op, inputs, .build = cv_onnx_build_biased,                     \
       RULES(FIXED(elementwise, function, CV_FN_##fn)))
#define HEAD_RULES                                                                                 \
    NUMBER(multi_head, query_heads, "num_heads", REQUIRED), NUMBER(multi_head, scale, "scale", 0), \
    NUMBER(multi_head, padding, "mask_filter_value", -10000),                                      \
    NUMBER(multi_head, causal, "unidirectional", 0), FIXED(multi_head, behind, -1),                \
    FIXED(multi_head, ahead, -1)
#define QUANTIZED_FUNCTION(name, since, fn, inputs, ...)                                           \
    OP(name, since, &cv_elementwise_op, inputs, .build = cv_onnx_build_quantized_function,         \
       RULES(FIXED(elementwise, function, CV_FN_##fn), ##__VA_ARGS__))

const cv_onnx_operator cv_onnx_microsoft_operators[] = {
    /* com.microsoft: fused */
    OP("FusedConv", 1, &cv_conv_op, 4, .build = cv_onnx_build_fused_conv,
       RULES(NUMBER(conv, groups, "group", 1))),
    OP("FusedGemm", 1, &cv_gemm_op, 3, .build = cv_onnx_build_fused_gemm, RULES(GEMM_RULES)),
    OP("FusedMatMul", 1, &cv_numpy_matmul_op, 2, .build = cv_onnx_build_fused_matmul),
    GELU("Gelu", 1, GELU, 1),
    GELU("BiasGelu", 1, GELU, 2),
    GELU("FastGelu", 1, GELU_TANH, 2),
    OP("QuickGelu", 1, &cv_activation_op, 1,
       RULES(FIXED(activation, kind, CV_SWISH), NUMBER(activation, alpha, "alpha", 1.702F))),
    OP("SkipLayerNormalization", 1, &cv_layer_norm_op, 5,
       .most_outputs = 4, .build = cv_onnx_build_skip_norm,
       RULES(FIXED(layer_norm, axis, -1), NUMBER(layer_norm, epsilon, "epsilon", 1e-12F))),
    OP("Attention", 1, &cv_multi_head_op, 6, /* no `past` or `do_rotary` */
       .build = cv_onnx_build_projected_attention,
       RULES(HEAD_RULES, ONLY("do_rotary", 0), ONLY("past_present_share_buffer", 0),
             IGNORED("rotary_embedding_dim"))),
    OP("MultiHeadAttention", 1, &cv_multi_head_op, 8, /* no shared buffer or beams */
       .most_outputs = 3, .build = cv_onnx_build_multi_head, RULES(HEAD_RULES)),

    /* com.microsoft: quantised */
    QUANTIZATION("QuantizeLinear", 1, &cv_quantize_op),
    QUANTIZATION("DequantizeLinear", 1, &cv_dequantize_op),
    QUANTIZED_FUNCTION("QLinearAdd", 1, ADD, 8),
    QUANTIZED_FUNCTION("QLinearMul", 1, MUL, 8),
    QUANTIZED_FUNCTION("QLinearSigmoid", 1, SIGMOID, 5),
    QUANTIZED_FUNCTION("QLinearLeakyRelu", 1, LEAKY_RELU, 5, NUMBER(elementwise, alpha, "alpha", 0.01F)),
    QUANTIZED_FUNCTION("QLinearWhere", 1, WHERE, 9),
    OP("QLinearConv", 1, &cv_conv_op, 9, .build = cv_onnx_build_quantized_conv,
       RULES(NUMBER(conv, groups, "group", 1))),
    OP("QLinearConcat", 1, &cv_concat_op, ANY, .build = cv_onnx_build_quantized_concat,
       RULES(NUMBER(concat, axis, "axis", REQUIRED))),
    OP("QLinearSoftmax", 1, &cv_softmax_op, 5, .build = cv_onnx_build_quantized_softmax,
       RULES(FIXED(softmax, kind, CV_SOFTMAX), NUMBER(softmax, axis, "axis", -1))),
    OP("QLinearAveragePool", 1, &cv_pool_op, 5, .build = cv_onnx_build_quantized_pool,
       RULES(FIXED(pool, kind, CV_POOL_AVERAGE), NUMBER(pool, ceil_mode, "ceil_mode", 0),
             NUMBER(pool, count_padding, "count_include_pad", 0))),
    OP("QLinearGlobalAveragePool", 1, &cv_global_pool_op, 5, .build = cv_onnx_build_quantized_pool,
       RULES(FIXED(reduce, kind, CV_REDUCE_MEAN))),
    OP("QGemm", 1, &cv_gemm_op, 9, .build = cv_onnx_build_quantized_gemm, RULES(GEMM_RULES)),
    OP("DynamicQuantizeMatMul", 1, NULL, 5, .build = cv_onnx_build_dynamic_matmul),
    OP("MatMulIntegerToFloat", 1, NULL, 7, .build = cv_onnx_build_integer_matmul),
    OP("MatMulNBits", 1, &cv_packed_weights_op, 6, /* no `g_idx`; the weights become floats */
       .build = cv_onnx_build_packed_matmul,
       RULES(NUMBER(packed_weights, rows, "N", REQUIRED), NUMBER(packed_weights, depth, "K", REQUIRED),
             NUMBER(packed_weights, bits, "bits", 4),
             NUMBER(packed_weights, block, "block_size", REQUIRED), IGNORED("accuracy_level"))),
    {0},
};

// clang-format on
