/* What exporters say of a detector in a model's properties. They spell values as Python does. */
#pragma once

#include "base/memory.h"

/* "" if the model has no such property. */
const char *cv_property(const convolt_model_info *model, const char *key);

/* From {0: 'person', 1: 'bicycle'} or a list. Anything else gives no names. */
cv_status cv_read_class_names(const char *text, cv_region *region, const char *const **names,
                              size_t *count);
