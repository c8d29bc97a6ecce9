/* Reads ONNX models. */
#pragma once

#include "formats/format.h"

#define CV_ONNX_LATEST_OPSET 29

cv_status cv_onnx_import(const cv_model_source *source, cv_imported *model);
