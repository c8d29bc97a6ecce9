/* PyTorch exports `x[:, 2:5] = y` as a scatter that lists every coordinate of the box. Joining the
 * new part with the slices around it is far quicker, and needs no coordinates. */
#pragma once

#include "graph/builder.h"

typedef struct {
    int64_t start[CV_MAX_RANK];
    cv_shape shape;
} cv_box;

/* Whether `coordinates` [..., count], into the leading axes of `whole`, are known to list a box
 * within it, in row-major order. */
bool cv_find_box(const cv_value *coordinates, const cv_shape *whole, cv_box *box);
/* `x` with the box replaced by the elements of `part`. */
cv_value *cv_build_paste(cv_builder *builder, cv_value *x, const cv_box *box, cv_value *part);
