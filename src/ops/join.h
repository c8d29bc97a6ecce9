/* A concat that runs as a kernel, where placing its parts would cost more. Only
 * the layout pass makes one. */
#pragma once

#include "ops/concat.h"

extern const cv_op cv_join_op;
