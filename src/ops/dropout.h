/* Dropout whose mode is known only at run time: a composite that gives its input, and refuses to
 * train. Inputs: x, an optional ratio, and the training flag. No attributes. */
#pragma once

#include "graph/op.h"

extern const cv_op cv_dropout_op;

/* Whether nothing can be dropped. Either value may be absent, or not a constant. */
bool cv_dropout_is_off(const cv_value *ratio, const cv_value *training);
