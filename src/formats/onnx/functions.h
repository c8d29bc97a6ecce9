/* The functions that a model defines. Each call is read as the function's own nodes. */
#pragma once

#include "formats/onnx/node.h"

cv_status cv_onnx_list_functions(cv_onnx_importer *importer, cv_bytes model);
/* The function that a NodeProto calls, or NULL. */
const cv_onnx_function *cv_onnx_find_function(const cv_onnx_importer *importer, cv_bytes node);
/* Builds the outputs of a node whose lists have been read. */
cv_status cv_onnx_inline(cv_onnx_node *node, cv_bytes message, const cv_onnx_function *function);

/* Replaces an AttributeProto that refers to a function's by what the call gives for that. It is
 * left empty if the call gives nothing. */
cv_status cv_onnx_resolve_attribute(cv_onnx_importer *importer, const cv_onnx_call *call,
                                    cv_bytes *attribute);
