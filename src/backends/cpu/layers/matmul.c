#include "backends/cpu/layers/matmul.h"

#include "backends/cpu/layers/direct.h"
#include "ops/matmul.h"

static cv_grid with_last_size(cv_grid grid, int64_t size) {
    grid.shape.dims[grid.shape.rank - 1] = size;
    return grid;
}

static int64_t inner_size(const cv_node *node) {
    return node->inputs[0]->shape.dims[node->inputs[0]->shape.rank - 1];
}

/* The leading axes over which `b` repeats join the rows, where the strides allow. */
static cv_grid widest_grid(const cv_node *node) {
    const cv_shape *shape = &node->outputs[0]->shape, *b = &node->inputs[1]->shape;
    cv_grid grid = cv_plain_grid(shape, shape->rank - 2, shape->rank - 1);
    while (grid.first_row > 0) {
        cv_grid wider = grid;
        int axis_of_b = --wider.first_row - (shape->rank - b->rank);
        cv_grid over_a = with_last_size(wider, inner_size(node));
        cv_view a;
        if ((axis_of_b >= 0 && b->dims[axis_of_b] > 1) ||
            !cv_view_bind(&over_a, node->inputs[0], &a) || !cv_image_layer_fits(node, &wider))
            break;
        grid = wider;
    }
    return grid;
}

/* Each matrix of `b` is packed as a group. */
static cv_status pack_b(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                        cv_direct *direct) {
    const cv_value *b = node->inputs[1];
    int rank = b->shape.rank, added = grid->shape.rank - rank;
    int column_axis = ((const cv_matmul_attrs *)node->attrs)->transpose_b ? rank - 2 : rank - 1;
    cv_weight_layout layout = {.columns = b->shape.dims[column_axis],
                               .column_stride = b->layout.strides[column_axis],
                               .channels = direct->channels,
                               .channel_stride = b->layout.strides[2 * rank - 3 - column_axis],
                               .panel_vectors = plan->cpu->kernels->panel_vectors};
    cv_choose_word(plan->cpu, node, 1, &layout);
    for (int axis = 0; axis < rank - 2; axis++)
        cv_loops_add(&layout.groups, b->shape.dims[axis], b->layout.strides[axis]);

    int64_t matrices = cv_loops_count(&layout.groups);
    for (int axis = 0; axis < grid->first_row; axis++) {
        int64_t size = axis >= added ? b->shape.dims[axis - added] : 1;
        matrices /= size;
        cv_loops_add(&direct->groups_by_image, grid->shape.dims[axis], size > 1 ? matrices : 0);
    }
    return cv_direct_complete(plan, node, grid, &layout, direct);
}

cv_status cv_create_matmul(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer) {
    cv_grid grid = widest_grid(node), over_a = with_last_size(grid, inner_size(node));
    cv_direct *direct = cv_region_alloc(&plan->region, 1, sizeof *direct);
    CV_TRY_ALLOC(direct);
    *layer = &direct->layer;
    cv_view_bind(&over_a, node->inputs[0], &direct->layer.input);
    CV_TRY(cv_image_layer_start(plan, node, &grid, NULL, CV_FINISH_WITH_BIAS, *layer));
    direct->groups = 1;
    direct->channels = inner_size(node);
    cv_direct_make_line(direct);
    return pack_b(plan, node, &grid, direct);
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    cv_grid grid = widest_grid(node);
    if (!cv_image_layer_fits(node, &grid))
        return CONVOLT_OK;
    cv_image_layer *layer = NULL;
    CV_TRY(cv_create_matmul(plan, node, &layer));
    return cv_add_image_stage(plan, layer);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    bool sums_bytes = node->op == &cv_quantized_matmul_op;
    cv_layout_rule rule = {.output = CV_ROWS};
    rule.inputs[CV_QUANTIZED_INPUTS] = sums_bytes ? CV_ROWS : CV_ANY_LAYOUT;
    return rule;
}

const cv_layer_kind cv_matmul_layer = {.op = &cv_matmul_op,
                                       .layout_rule = layout_rule,
                                       .accepts_fusion = cv_has_no_prologue,
                                       .prepare = prepare};
const cv_layer_kind cv_quantized_matmul_layer = {.op = &cv_quantized_matmul_op,
                                                 .layout_rule = layout_rule,
                                                 .accepts_fusion = cv_takes_float_epilogue,
                                                 .prepare = prepare,
                                                 .checks_types = true};
