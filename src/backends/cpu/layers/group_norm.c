/* GroupNorm on a channels-last image, as long slices whose statistics are merged by group. */
#include "backends/cpu/layers/slices.h"
#include "ops/normalize_groups.h"

/* The layout rule and the limits on fusion let every value lie on the grid. */
static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    cv_point size = cv_grid_size(&grid);
    cv_statistics layer = {.node = node,
                           .reduces_rows = true,
                           .matrices = size.matrix,
                           .slices = size.column,
                           .length = size.row,
                           .group_slices = cv_grouped_shape(node).dims[2]};
    cv_view_bind(&grid, node->inputs[0], &layer.input);
    cv_view_bind(&grid, node->outputs[0], &layer.output);
    CV_TRY(cv_formula_create(plan, node, &node->epilogue, &grid, CV_NO_FINISH, &layer.epilogue));
    return cv_prepare_long_slices(plan, &layer);
}

const cv_layer_kind cv_group_norm_layer = {.op = &cv_normalize_groups_op,
                                           .layout_rule = cv_image_rule,
                                           .accepts_fusion = cv_has_image_epilogue,
                                           .prepare = prepare};
