/* Copies the nodes and tensors of an ONNX file that has been imported, so that they stand in a
 * file of their own: external data moves in, and old operators take the form of a later opset. */
#pragma once

#include "formats/format.h"
#include "formats/onnx/encode.h"

/* The first with a scale for each channel. */
#define CV_ONNX_LEAST_WRITTEN_OPSET 13

typedef struct {
    const cv_model_source *source;
    int64_t opset; /* the source's */
    cv_encoder *out;
    cv_region *scratch;
} cv_onnx_copier;

cv_status cv_onnx_copy_tensor(const cv_onnx_copier *copier, int number, cv_bytes tensor);
/* The copy reads `inputs`, one for each of the node's own, or those if it is NULL. */
cv_status cv_onnx_copy_node(const cv_onnx_copier *copier, cv_bytes node, const cv_bytes *inputs);
