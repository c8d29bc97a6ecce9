/* Pictures with their detections drawn on them. */
#pragma once

#include "files.h"

/* Makes the content of a JPEG file if the path ends like one, and otherwise of a PNG. The caller
 * frees it, also after a failure. `labels` has a name or NULL for each detection. */
bool draw_detections(const char *path, const convolt_image *image,
                     const convolt_detection *detections, const char *const *labels, size_t count,
                     file_content *content);
/* What a file's name needs after it, to suit what draw_detections makes for it. */
const char *drawing_suffix(const char *name);
