/* The GPU's kernels for each primitive. */
#pragma once

#include "backends/gpu/operators/method.h"
#include "graph/op.h"

typedef struct {
    const cv_op *op;
    /* Optional: whether this entry is for the node. The first that is, in the table, runs it. It
     * is asked before layouts are known, and must give the same answer after. */
    bool (*suits)(const cv_gpu_traits *traits, const cv_node *node);
    /* Optional: the default reads and writes any layout. */
    cv_layout_rule (*layout_rule)(const cv_node *node);
    bool takes_epilogue;
    bool (*takes_prologue)(const cv_gpu_traits *traits, const cv_node *node); /* optional */
    /* Either the one way to run it, or the methods to choose among. */
    cv_status (*generate)(cv_generator *generator, const cv_node *node);
    const cv_gpu_method *methods[4];
} cv_gpu_operator;

/* NULL if there is none. */
const cv_gpu_operator *cv_gpu_find_operator(const cv_gpu_traits *traits, const cv_node *node);

/* Whether the value is computed with as float, has elements, and is not a constant, and so can be
 * given the layout and storage that a fast kernel asks for. */
bool cv_is_single_variable(const cv_value *value);
/* Whether the node's weights are constants, and its operands constants that no row changes. */
bool cv_has_only_channel_operands(const cv_node *node, int axis);
/* Input 0 has its channels last; the output would like to, but can be anything. */
cv_layout_rule cv_channels_last_rule(const cv_node *node);

/* Ends a kernel whose threads each make `rows_each` vectors of the node's output. They begin with
 * kernels/common/item.cuh, and end with finish(). */
cv_status cv_end_item_kernel(cv_kernel *kernel, const cv_space *space, const cv_node *node,
                             const cv_value *bias, int rows_each, const char *file);

/* A 1x1 convolution that reads a model's narrow input as it lies, and so joins no other kernel. */
bool cv_is_thin_stem(const cv_gpu_traits *traits, const cv_node *node);
bool cv_is_pointwise(const cv_geometry *geometry);

/* The node's reduction, over `input` in place of its own. */
cv_status cv_generate_reduce(cv_generator *generator, const cv_node *node, const cv_value *input);

/* Packs weights as floats, in rows that run along `axis` and are padded with zeros to `pitch`. */
cv_status cv_pack_rows(cv_generator *generator, const cv_value *weights, int axis, int64_t pitch,
                       cv_address *packed);

extern const cv_gpu_operator cv_gpu_elementwise, cv_gpu_join, cv_gpu_reduce, cv_gpu_normalize,
    cv_gpu_normalize_groups;
extern const cv_gpu_operator cv_gpu_depthwise, cv_gpu_pool, cv_gpu_thin_conv, cv_gpu_attention;
extern const cv_gpu_operator cv_gpu_stem, cv_gpu_tensor_conv, cv_gpu_tensor_matmul,
    cv_gpu_tensor_recurrent;
extern const cv_gpu_operator cv_gpu_tiled_conv, cv_gpu_tiled_matmul, cv_gpu_direct_conv;
extern const cv_gpu_operator cv_gpu_direct_pool, cv_gpu_pad, cv_gpu_resize, cv_gpu_grid_sample;
extern const cv_gpu_operator cv_gpu_roi_align, cv_gpu_gather, cv_gpu_scatter, cv_gpu_cumsum;
extern const cv_gpu_operator cv_gpu_topk, cv_gpu_recurrent, cv_gpu_best_boxes;
