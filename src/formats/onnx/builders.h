/* The operators that need more than the table's rules. Each builds the node's outputs. */
#pragma once

#include "formats/onnx/node.h"

cv_status cv_onnx_build_conv(cv_onnx_node *node);
cv_status cv_onnx_build_pool(cv_onnx_node *node);
cv_status cv_onnx_build_fold_blocks(cv_onnx_node *node);
cv_status cv_onnx_build_rnn(cv_onnx_node *node);
cv_status cv_onnx_build_if(cv_onnx_node *node);
cv_status cv_onnx_build_loop(cv_onnx_node *node);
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
/* A binary function of the two inputs in the other order. */
cv_status cv_onnx_build_swapped(cv_onnx_node *node);
/* A binary function folded over any number of inputs. */
cv_status cv_onnx_build_chain(cv_onnx_node *node);
/* These two only check that no input is absent, which passes over the graph as read rely on. */
cv_status cv_onnx_build_elementwise(cv_onnx_node *node);
cv_status cv_onnx_build_variadic(cv_onnx_node *node);
