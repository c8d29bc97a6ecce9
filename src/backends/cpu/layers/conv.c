#include "backends/cpu/layers/conv.h"

#include <string.h>

#include "backends/cpu/layers/dilated.h"
#include "backends/cpu/layers/planar_ends.h"
#include "backends/cpu/layers/slide.h"
#include "backends/cpu/layers/transposed.h"
#include "backends/cpu/layers/winograd.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum { RESIDUAL_STEPS = 3 }; /* the subject, an operand and their sum */

static bool is_transposed(const cv_node *node) {
    return node->op != &cv_pool_op && ((const cv_conv_attrs *)node->attrs)->transposed;
}

static cv_status create_direct(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                               cv_image_layer **layer) {
    cv_direct *direct = cv_region_alloc(&plan->region, 1, sizeof *direct);
    CV_TRY_ALLOC(direct);
    cv_weight_layout layout;
    CV_TRY(cv_direct_start(plan, node, grid, CV_FINISH_WITH_BIAS, direct, &layout));
    *layer = &direct->layer;
    return cv_direct_complete(plan, node, grid, &layout, direct);
}

static bool fits_image_grid(const cv_node *node) {
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    return cv_image_layer_fits(node, &grid);
}

static bool reads_bytes(const cv_node *node) {
    return node->inputs[0]->type == CV_UINT8;
}

bool cv_has_image_layer(const cv_cpu *cpu, const cv_node *node) {
    bool windowed =
        node->op == &cv_conv_op || node->op == &cv_pool_op || node->op == &cv_quantized_conv_op;
    if (windowed && cv_is_planar_slide(node))
        return true;
    if (!windowed || !(reads_bytes(node) ? cv_has_elements(node) : cv_layer_is_usual(node)) ||
        !fits_image_grid(node))
        return false;
    if (cv_can_slide(node))
        return cv_has_adjacent_channels(node->inputs[0]) &&
               (!reads_bytes(node) || cv_can_slide_bytes(node));
    return node->op != &cv_pool_op && !is_transposed(node) && !cv_choose_winograd(cpu, node).form &&
           !cv_skipping_padding_pays(cpu, node);
}

cv_status cv_create_image_layer(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer) {
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    if (cv_is_planar_slide(node))
        return cv_create_planar_slide(plan, node, layer);
    if (!cv_can_slide(node))
        return create_direct(plan, node, &grid, layer);
    return (reads_bytes(node) ? cv_create_byte_slide : cv_create_slide)(plan, node, layer);
}

/* A pointwise convolution can treat the whole batch as one image, and so read its weights once. */
static cv_grid widest_grid(const cv_node *node) {
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape), whole = grid;
    whole.first_row = 0;
    cv_grid over_input = whole;
    over_input.shape = node->inputs[0]->shape;
    cv_view input;
    bool joins = cv_are_pointwise(axes) && cv_has_no_prologue(node) &&
                 cv_view_bind(&over_input, node->inputs[0], &input) &&
                 cv_image_layer_fits(node, &whole);
    return joins ? whole : grid;
}

/* Winograd's tiling is its form. That of a direct convolution is 1 to leave AMX's tiles unused. */
static void list_candidates(const cv_cpu *cpu, const cv_node *node, cv_candidates *list) {
    bool has_methods = cv_has_elements(node) && !is_transposed(node) && !cv_can_slide(node);
    cv_winograd_form usual = has_methods ? cv_choose_winograd(cpu, node).form : CV_NO_WINOGRAD;
    bool skips = has_methods && !usual && cv_skipping_padding_pays(cpu, node);
    if (usual)
        cv_offer(list, &(cv_candidate){"winograd", {(int)usual}, .is_favoured = true});
    if (skips)
        cv_offer(list, &(cv_candidate){"dilated", .is_favoured = true});
    if (!(usual || skips) || list->is_thorough)
        cv_offer(list, &(cv_candidate){"direct", .is_favoured = !(usual || skips)});
    if (!has_methods || !list->is_thorough)
        return;
    for (cv_winograd_form form = CV_WINOGRAD_KEPT; form <= CV_WINOGRAD_INT16; form++)
        if (form != usual && cv_has_winograd_form(cpu, node, form))
            cv_offer(list, &(cv_candidate){"winograd", .tiling = {(int)form}});
    if (cpu->set.amx && reads_bytes(node))
        cv_offer(list, &(cv_candidate){"direct", .tiling = {1}});
}

static cv_status prepare_conv(cv_cpu_plan *plan, const cv_node *node) {
    if (cv_is_planar_product(node))
        return cv_prepare_planar_product(plan, node);
    if (!fits_image_grid(node) && !cv_is_planar_slide(node))
        return CONVOLT_OK;
    if (is_transposed(node))
        return !reads_bytes(node) && cv_can_spread(node) ? cv_prepare_spread(plan, node)
                                                         : cv_prepare_phases(plan, node);
    if (strcmp(plan->choice->kernel, "winograd") == 0)
        return cv_prepare_winograd(plan, node, (cv_winograd_form)plan->choice->tiling[0]);
    if (strcmp(plan->choice->kernel, "dilated") == 0)
        return cv_prepare_dilated(plan, node);
    cv_image_layer *layer = NULL;
    cv_grid grid = widest_grid(node);
    bool slides = cv_can_slide(node) && cv_has_image_layer(plan->cpu, node);
    CV_TRY(slides ? cv_create_image_layer(plan, node, &layer)
                  : create_direct(plan, node, &grid, &layer));
    return cv_add_image_stage(plan, layer);
}

static cv_status prepare_pool(cv_cpu_plan *plan, const cv_node *node) {
    if (!cv_has_image_layer(plan->cpu, node))
        return CONVOLT_OK;
    cv_image_layer *layer = NULL;
    CV_TRY(cv_create_image_layer(plan, node, &layer));
    return cv_add_image_stage(plan, layer);
}

/* Direct convolution stages an input of any layout. */
static bool runs_directly(const cv_node *node) {
    return node->op == &cv_conv_op && !cv_can_slide(node) && !cv_is_winograd_window(node);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    cv_layout_rule rule = cv_image_rule(node);
    /* A node that could write any layout is better off writing the one that needs no staging. */
    if (runs_directly(node) && !node->inputs[0]->producer)
        rule.inputs[0] = CV_ANY_LAYOUT;
    return cv_keep_planar_ends(node, rule);
}

static int count_reads(const cv_plan_task *task, const cv_buffer *buffer) {
    int count = 0;
    for (int n = 0; n < task->node_count; n++)
        for (int i = 0; i < task->nodes[n]->input_count; i++)
            count +=
                task->nodes[n]->inputs[i] && task->nodes[n]->inputs[i]->layout.buffer == buffer;
    return count;
}

/* The other methods store part of a sum, or go over a tile again. */
const cv_value *cv_spent_residual(const cv_plan_task *task) {
    const cv_node *node = task->nodes[task->node_count - 1];
    bool is_direct = task->node_count > 1 || strcmp(task->choice.kernel, "direct") == 0;
    if (node->op != &cv_conv_op || !is_direct || is_transposed(node) || cv_can_slide(node) ||
        !cv_layer_is_usual(node) || !fits_image_grid(node))
        return NULL;
    const cv_value *residual = cv_finished_residual(node), *output = node->outputs[0];
    bool is_alike = residual && cv_shape_equal(&residual->shape, &output->shape) &&
                    residual->layout.buffer->storage == CV_FLOAT32 &&
                    residual->layout.offset == output->layout.offset &&
                    memcmp(residual->layout.strides, output->layout.strides,
                           (size_t)output->shape.rank * sizeof(int64_t)) == 0;
    return is_alike && count_reads(task, residual->layout.buffer) == 1 ? residual : NULL;
}

/* An image's few planes are joined as they are staged. */
static cv_layout_rule quantized_layout_rule(const cv_node *node) {
    const cv_value *input = node->inputs[0];
    bool is_source = !input->producer || input->producer->op == &cv_requantize_op;
    cv_layout_rule rule = cv_image_rule(node);
    if (is_source && input->shape.dims[1] <= cv_word_channels(CV_BYTE_WORD) && !cv_can_slide(node))
        rule.inputs[0] = CV_ANY_LAYOUT;
    rule.inputs[CV_QUANTIZED_INPUTS] = CV_CHANNELS_LAST;
    return rule;
}

static bool quantized_accepts_fusion(const cv_node *node) {
    return cv_takes_float_epilogue(node) && cv_operands_follow_pixels(node);
}

static bool prologue_ignores_pixels(const cv_node *node) {
    int spatial = node->inputs[0]->shape.rank - 2;
    for (int i = 0; i < node->prologue.count; i++) {
        const cv_step *step = &node->prologue.steps[i];
        const cv_shape *shape =
            &node->inputs[step->function == CV_FN_INPUT ? step->input : 0]->shape;
        for (int back = 1; step->function == CV_FN_INPUT && back <= spatial; back++)
            if (back <= shape->rank && shape->dims[shape->rank - back] != 1)
                return false;
    }
    return true;
}

static bool is_dilated(const cv_node *node) {
    return ((const cv_conv_attrs *)node->attrs)->window.dilation[node->inputs[0]->shape.rank - 3] >
           1;
}

/* Whether the epilogue ends, after other steps, by adding a convolution that has none. That one
 * could add the rest to itself instead, while its sums are in registers. */
static bool adds_idle_convolution(const cv_node *node) {
    const cv_expression *epilogue = &node->epilogue;
    if (epilogue->count <= RESIDUAL_STEPS ||
        epilogue->steps[epilogue->count - 1].function != CV_FN_ADD)
        return false;
    const cv_step *step = &epilogue->steps[epilogue->count - 2];
    const cv_value *addend = step->function == CV_FN_INPUT ? node->inputs[step->input] : NULL;
    return addend && addend->producer && addend->producer->op == &cv_conv_op &&
           addend->producer->epilogue.count == 0 && cv_is_used_once(addend) &&
           cv_shape_equal(&addend->shape, &node->outputs[0]->shape);
}

static bool accepts_fusion(const cv_node *node) {
    if (adds_idle_convolution(node))
        return false;
    bool stages = runs_directly(node) && !is_transposed(node) && !is_dilated(node);
    return (node->op == &cv_conv_op || cv_can_slide(node)) && cv_operands_follow_pixels(node) &&
           (cv_has_no_prologue(node) || (stages && prologue_ignores_pixels(node)));
}

const cv_layer_kind cv_conv_layer = {.op = &cv_conv_op,
                                     .layout_rule = layout_rule,
                                     .accepts_fusion = accepts_fusion,
                                     .list_candidates = list_candidates,
                                     .prepare = prepare_conv};
const cv_layer_kind cv_pool_layer = {.op = &cv_pool_op,
                                     .layout_rule = layout_rule,
                                     .accepts_fusion = accepts_fusion,
                                     .prepare = prepare_pool};
const cv_layer_kind cv_quantized_conv_layer = {.op = &cv_quantized_conv_op,
                                               .layout_rule = quantized_layout_rule,
                                               .accepts_fusion = quantized_accepts_fusion,
                                               .list_candidates = list_candidates,
                                               .prepare = prepare_conv,
                                               .checks_types = true};
const cv_layer_kind cv_byte_pool_layer = {
    .op = &cv_pool_op, .layout_rule = cv_image_rule, .prepare = prepare_pool, .checks_types = true};
