/* The operators that need more than the table's rules. Each builds the node's outputs. */
#pragma once

#include "formats/onnx/node.h"

cv_status cv_onnx_build_conv(cv_onnx_node *node);
cv_status cv_onnx_build_pool(cv_onnx_node *node);
cv_status cv_onnx_build_fold_blocks(cv_onnx_node *node);
cv_status cv_onnx_build_rnn(cv_onnx_node *node);
cv_status cv_onnx_build_split(cv_onnx_node *node);
cv_status cv_onnx_build_constant(cv_onnx_node *node);
cv_status cv_onnx_build_fill(cv_onnx_node *node);
cv_status cv_onnx_build_identity(cv_onnx_node *node);
cv_status cv_onnx_build_dropout(cv_onnx_node *node);
cv_status cv_onnx_build_batch_norm(cv_onnx_node *node);
cv_status cv_onnx_build_upsample(cv_onnx_node *node);
cv_status cv_onnx_build_arg_extreme(cv_onnx_node *node);
cv_status cv_onnx_build_scatter(cv_onnx_node *node);
cv_status cv_onnx_build_einsum(cv_onnx_node *node);
cv_status cv_onnx_build_gelu(cv_onnx_node *node);
cv_status cv_onnx_build_mod(cv_onnx_node *node);
cv_status cv_onnx_build_cast(cv_onnx_node *node);
cv_status cv_onnx_build_cast_like(cv_onnx_node *node);
cv_status cv_onnx_build_image_scaler(cv_onnx_node *node);
cv_status cv_onnx_build_fourier(cv_onnx_node *node);
cv_status cv_onnx_build_compress(cv_onnx_node *node);
cv_status cv_onnx_build_unique(cv_onnx_node *node);
/* A binary function of the two inputs in the other order. */
cv_status cv_onnx_build_swapped(cv_onnx_node *node);
/* A binary function folded over any number of inputs. */
cv_status cv_onnx_build_chain(cv_onnx_node *node);
/* These two only check that no input is absent, which passes over the graph as read rely on. */
cv_status cv_onnx_build_elementwise(cv_onnx_node *node);
cv_status cv_onnx_build_variadic(cv_onnx_node *node);

/* `x` with a function of it and a number, in the type of x. */
cv_value *cv_onnx_with_number(cv_builder *builder, cv_function function, cv_value *x,
                              double number);
/* The slice at one position of an axis, without that axis. */
cv_value *cv_onnx_pick(cv_builder *builder, cv_value *x, int64_t axis, int64_t position);

/* control.c */
cv_status cv_onnx_build_if(cv_onnx_node *node);
cv_status cv_onnx_build_loop(cv_onnx_node *node);
cv_status cv_onnx_build_scan(cv_onnx_node *node);

/* sequences.c */
cv_status cv_onnx_build_empty_list(cv_onnx_node *node);
cv_status cv_onnx_build_list_at(cv_onnx_node *node);
cv_status cv_onnx_build_list_length(cv_onnx_node *node);
cv_status cv_onnx_build_list_concat(cv_onnx_node *node);

/* fused.c */
cv_status cv_onnx_build_fused_conv(cv_onnx_node *node);
cv_status cv_onnx_build_fused_gemm(cv_onnx_node *node);
cv_status cv_onnx_build_fused_matmul(cv_onnx_node *node);
cv_status cv_onnx_build_biased(cv_onnx_node *node);
cv_status cv_onnx_build_skip_norm(cv_onnx_node *node);
cv_status cv_onnx_build_projected_attention(cv_onnx_node *node);
cv_status cv_onnx_build_multi_head(cv_onnx_node *node);

/* quantized.c */
cv_status cv_onnx_build_quantized_conv(cv_onnx_node *node);
cv_status cv_onnx_build_quantized_matmul(cv_onnx_node *node);
cv_status cv_onnx_build_quantized_gemm(cv_onnx_node *node);
cv_status cv_onnx_build_quantized_function(cv_onnx_node *node);
cv_status cv_onnx_build_quantized_concat(cv_onnx_node *node);
cv_status cv_onnx_build_quantized_softmax(cv_onnx_node *node);
cv_status cv_onnx_build_quantized_pool(cv_onnx_node *node);
cv_status cv_onnx_build_dynamic_matmul(cv_onnx_node *node);
cv_status cv_onnx_build_integer_matmul(cv_onnx_node *node);
cv_status cv_onnx_build_packed_matmul(cv_onnx_node *node);
