/* A run that replaces initializers has a program of its own, made when that set of them is first
 * fed. The session's usual program keeps them as constants, folded and packed. */
#pragma once

#include "runtime/model.h"
#include "runtime/program.h"

/* The variant takes the initializers that are not NULL in `fed`, after the model's own inputs. It
 * lives as long as `usual`. */
cv_status cv_find_variant(cv_program *usual, const convolt_model *model,
                          const convolt_tensor *const *fed, const cv_program **variant);
