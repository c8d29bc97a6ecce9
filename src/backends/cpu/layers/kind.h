/* What a primitive with fast kernels provides, and the rules that several of them share. */
#pragma once

#include "backends/cpu/formula.h"
#include "backends/cpu/split.h"

typedef struct {
    const cv_op *op;
    cv_layout_rule (*layout_rule)(const cv_node *node);
    /* Whether the kernel takes the node's prologue and epilogue, which compile. Optional. */
    bool (*accepts_fusion)(const cv_node *node);
    /* Adds stages to the current task, or none to leave the node to its plain implementation. */
    cv_status (*prepare)(cv_cpu_plan *plan, const cv_node *node);
    /* Offers its methods, for `prepare` to find as the plan's choice. Optional, if it has one. */
    void (*list_candidates)(const cv_cpu *cpu, const cv_node *node, cv_candidates *list);
    bool checks_types; /* for itself; other kinds are given only float32 and float16 */
} cv_layer_kind;

extern const cv_layer_kind cv_conv_layer, cv_pool_layer, cv_matmul_layer, cv_elementwise_layer,
    cv_reduce_layer, cv_normalize_layer, cv_resize_layer, cv_sample_layer, cv_pad_layer,
    cv_recurrent_layer, cv_gather_layer, cv_scatter_layer, cv_topk_layer, cv_cumsum_layer,
    cv_roi_align_layer, cv_group_norm_layer, cv_attention_layer;
extern const cv_layer_kind cv_quantized_conv_layer, cv_quantized_matmul_layer,
    cv_quantized_mean_layer, cv_requantize_layer, cv_look_up_layer, cv_byte_pool_layer,
    cv_byte_resize_layer;

bool cv_has_elements(const cv_node *node);
/* Whether the node's types and sizes are ones that kernels take. */
bool cv_layer_is_usual(const cv_node *node);

/* Usual values of `layout_rule`. */
cv_layout_rule cv_image_rule(const cv_node *node);
cv_layout_rule cv_dense_rule(const cv_node *node);
/* Dense if the input is, and otherwise channels-last. */
cv_layout_rule cv_either_arrangement_rule(const cv_node *node);
cv_layout_rule cv_any_layout_rule(const cv_node *node);
/* An `accepts_fusion` for kernels with no limits of their own on an epilogue. */
bool cv_has_no_prologue(const cv_node *node);
/* The same for a kind that checks types. */
bool cv_takes_float_epilogue(const cv_node *node);
/* Whether each operand of the epilogue varies along all of `axes`, which has a bit for each, or
 * along none. */
bool cv_operands_follow(const cv_node *node, unsigned axes);
bool cv_operands_follow_pixels(const cv_node *node);
/* An `accepts_fusion` that asks for that, and for no prologue. */
bool cv_has_image_epilogue(const cv_node *node);
/* For an input that may have any layout, provided that it is stored as float32. */
cv_arrangement cv_any_single_layout(const cv_value *input, cv_arrangement otherwise);
