/* Pictures with their detections drawn on them. */
#pragma once

#include "report.h"

/* Saves a JPEG if the path ends like one, and otherwise a PNG. `labels` has a name or NULL for
 * each detection. */
bool draw_detections(const char *path, const convolt_image *image,
                     const convolt_detection *detections, const char *const *labels, size_t count);
/* What a file's name needs after it, to suit what draw_detections saves under it. */
const char *drawing_suffix(const char *name);
