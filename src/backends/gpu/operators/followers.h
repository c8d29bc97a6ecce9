/* Followers that a kernel runs on its results while it holds them: an elementwise node, as an echo
 * of each vector that it stores, and a LayerNorm, once a tile's rows are whole. */
#pragma once

#include "backends/gpu/operators/operators.h"

/* Those that the nodes end in. */
cv_followers cv_find_followers(cv_node *const *nodes, int count);
/* What they add to a kernel's time. */
double cv_followers_cycles(const cv_gpu_traits *traits, cv_followers followers);

/* Whether all can follow `result`, whose channels lie along `axis`. */
bool cv_can_follow(const cv_value *result, int axis, cv_followers followers);
/* Whether one is a norm. The kernel must then finish whole rows through a TileOutput. */
bool cv_need_whole_rows(cv_followers followers);

/* As cv_define_tensor, for a result that is only stored. Its stores also run the followers. */
void cv_define_result(cv_kernel *kernel, const char *name, const cv_space *space,
                      const cv_value *result, cv_followers followers);

/* Whether `value` has the rows of `whole`, in their order. Each has its channels along an axis. */
bool cv_has_same_rows(const cv_value *value, int axis, const cv_value *whole, int whole_axis);
