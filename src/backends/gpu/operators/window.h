/* What kernels/common/window.cuh needs: shared by depthwise convolution, pooling, and the chains
 * that hold one of them. */
#pragma once

#include "backends/gpu/operators/operators.h"

/* The outputs that one thread makes at a time. */
typedef struct {
    int height, width, channels;
} cv_window_tile;

/* For a depthwise convolution or a pooling. */
cv_geometry cv_window_node_geometry(const cv_node *node);

bool cv_is_depthwise(const cv_gpu_traits *traits, const cv_node *node);

/* Queues the packing of a depthwise convolution's filters. Does nothing for a pooling. */
cv_status cv_pack_filters(cv_generator *generator, const cv_node *node, cv_address *filters);
/* A NULL `node` is a max pooling. */
void cv_define_window_tile(cv_kernel *kernel, const cv_node *node, const cv_geometry *geometry,
                           cv_window_tile tile, cv_address filters);
