/* Weights that a model keeps in other files. */
#pragma once

#include "base/mapped_file.h"
#include "formats/format.h"

/* Opens `location`, an untrusted path from the model's folder, which it may not leave. A symbolic
 * link may also lead into the folder that the model's own link leads to, as in a download cache. */
cv_status cv_external_open(const cv_model_source *source, const char *location,
                           cv_mapped_file *file);
