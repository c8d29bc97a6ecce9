/* MNN's .mnn files. */
#pragma once

#include "formats/format.h"

/* By the first four bytes, which no ONNX file starts with. */
bool cv_is_mnn(const cv_model_source *source);
cv_status cv_mnn_import(const cv_model_source *source, cv_imported *model);
