/* Prints tensors that are more than strides: those that a kernel reaches through another node (see
 * cv_value's `through`), and those with remainders. */
#pragma once

#include "backends/gpu/source/access.h"

/* As cv_define_tensor, but without load_at for a gather or a resize. */
void cv_define_indirect_tensor(cv_kernel *kernel, const char *name, const cv_space *space,
                               const cv_value *value);

/* Defines struct `name`, whose `of(args, row)` is where a row of a matrix lies: at its own number,
 * unless the value is reached through a gather. */
void cv_define_row_places(cv_kernel *kernel, const char *name, const cv_value *value);
