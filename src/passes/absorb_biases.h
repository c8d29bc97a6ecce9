#pragma once

#include "graph/builder.h"
#include "ops/attention.h"

/* Whether it has made `bias`, times `bias_scale`, part of the product of the queries and keys among
 * `inputs`, which it then replaces. */
bool cv_absorb_bias(cv_builder *builder, const cv_attention_attrs *attrs, const cv_value *bias,
                    double bias_scale, cv_value **inputs);
