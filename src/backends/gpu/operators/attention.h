/* What the attention kernels share. In all of them, the scores never reach memory. */
#pragma once

#include "backends/gpu/kernels/attention/config.h"
#include "backends/gpu/operators/method.h"

typedef struct {
    const cv_node *node;
    int64_t matrices, queries, keys;
    cv_head_config head;
} cv_attention_layer;

cv_attention_layer cv_describe_attention(const cv_gpu_traits *traits, const cv_node *node);
/* The matrices of the queries, keys or values, as they broadcast, in vectors of 8 channels. */
cv_space cv_attention_space(const cv_attention_layer *layer, int input);
/* Whether the biases are constants, for a kernel that would take them as halves. */
bool cv_may_pack_biases(const cv_attention_layer *layer);
/* The shared memory that kernels/attention/shares.cuh needs. */
int cv_joining_bytes(const cv_head_config *head, int shares);
/* Begins a kernel with all that kernels/attention/softmax.cuh lists. */
cv_status cv_begin_attention(cv_generator *generator, const cv_attention_layer *layer,
                             cv_kernel **kernel);

/* The copy engine takes aligned rows of halves, at strides that go forwards. */
bool cv_can_map_matrices(const cv_attention_layer *a, int input);
/* Defines the input's tensor map and coordinates, as kernels/attention/rings.cuh names them. */
void cv_define_matrix_map(cv_kernel *kernel, const cv_attention_layer *a, int input, int box_rows,
                          int box_channels);

extern const cv_gpu_method cv_warp_attention_method, cv_warpgroup_attention_method,
    cv_portable_attention_method;
