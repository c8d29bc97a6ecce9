/* Copies the nodes and tensors of an ONNX file that has been imported, so that they stand in a
 * file of their own: external data moves in, and old operators take the form of a later opset. */
#pragma once

#include "formats/format.h"
#include "formats/onnx/encode.h"

typedef struct {
    const cv_model_source *source;
    int64_t opset, written_opset; /* the second is the first, or one from 13 to 19 */
    cv_encoder *out;
    cv_region *scratch;
} cv_onnx_copier;

cv_status cv_onnx_copy_tensor(const cv_onnx_copier *copier, int number, cv_bytes tensor);
cv_status cv_onnx_copy_function(const cv_onnx_copier *copier, cv_bytes function);
/* Writes the opsets that a model or a function imports, which are in its field `number`. */
void cv_onnx_copy_opsets(const cv_onnx_copier *copier, cv_bytes message, int number);
/* The copy reads `inputs`, one for each of the node's own, or those if it is NULL. */
cv_status cv_onnx_copy_node(const cv_onnx_copier *copier, cv_bytes node, const cv_bytes *inputs);
