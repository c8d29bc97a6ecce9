/* GroupNorm is spelled as a reshape into groups, a normalisation, and a reshape back, which a
 * channels-last image could follow only by being copied twice. Here it is one node on the image. */
#include "backends/cpu/layers/statistics.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/normalize.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { MAX_STEPS = 2 }; /* a scale and a shift for each group, before the reshape back */

typedef struct {
    cv_normalize_attrs normalize; /* first, since long slices read it */
    int64_t groups;
} group_norm_attrs;

static cv_status infer(cv_node *node) {
    return cv_set_output(node, 0, node->inputs[0]->type, &node->inputs[0]->shape);
}

static const cv_op group_norm_op = {
    .name = "group_norm",
    .attrs_size = sizeof(group_norm_attrs),
    .required_inputs = 1,
    .infer = infer,
};

/* Whether `grouped` is made by scaling or shifting each of its groups by a constant. */
static bool is_step_by_group(const cv_value *grouped) {
    cv_function function = cv_function_of(grouped);
    if (function != CV_FN_MUL && function != CV_FN_ADD)
        return false;
    const cv_value *operand = grouped->producer->inputs[1];
    int64_t count = cv_shape_count(&operand->shape);
    int axis = 1 - (grouped->shape.rank - operand->shape.rank);
    return operand->constant &&
           cv_shape_equal(&grouped->producer->inputs[0]->shape, &grouped->shape) &&
           (count == 1 ||
            (axis >= 0 && axis < operand->shape.rank && operand->shape.dims[axis] == count));
}

static cv_value *standardised_image(const cv_node *node) {
    cv_value *image = cv_grouped_image(node);
    bool fits = image && cv_layer_is_usual(node) && image->shape.dims[1] > 1 && !image->constant &&
                ((const cv_normalize_attrs *)node->attrs)->kind == CV_STANDARDIZE;
    return fits ? image : NULL;
}

static cv_value *for_each_channel(cv_builder *builder, cv_value *by_group, const cv_shape *image) {
    int64_t groups = cv_shape_count(&by_group->shape);
    cv_value *column = cv_build_reshape(builder, by_group, CV_SHAPE(groups, 1));
    column = cv_build_broadcast(builder, column, CV_SHAPE(groups, image->dims[1] / groups));
    return cv_build_along_axis(builder, column, 1, image->rank);
}

cv_value *cv_recognise_group_norm(cv_builder *builder, cv_node *node) {
    if (node->op != &cv_reshape_op)
        return NULL;
    const cv_value *steps[MAX_STEPS], *grouped = node->inputs[0];
    int count = 0;
    for (; count < MAX_STEPS && is_step_by_group(grouped); grouped = grouped->producer->inputs[0])
        steps[count++] = grouped;
    cv_value *image = grouped->producer ? standardised_image(grouped->producer) : NULL;
    if (!image || !cv_shape_equal(&image->shape, &node->outputs[0]->shape))
        return NULL;
    group_norm_attrs attrs = {*(const cv_normalize_attrs *)grouped->producer->attrs,
                              grouped->shape.dims[1]};
    cv_value *result = CV_BUILD(builder, &group_norm_op, &attrs, image);
    while (count-- > 0)
        result = cv_build_binary(
            builder, cv_function_of(steps[count]), result,
            for_each_channel(builder, steps[count]->producer->inputs[1], &image->shape));
    return result;
}

/* The layout rule and the limits on fusion let every value lie on the grid. */
static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    cv_point size = cv_grid_size(&grid);
    cv_statistics layer = {.node = node,
                           .reduces_rows = true,
                           .matrices = size.matrix,
                           .slices = size.column,
                           .length = size.row,
                           .group_slices =
                               size.column / ((const group_norm_attrs *)node->attrs)->groups};
    cv_view_bind(&grid, node->inputs[0], &layer.input);
    cv_view_bind(&grid, node->outputs[0], &layer.output);
    CV_TRY(cv_formula_create(plan, node, &node->epilogue, &grid, CV_NO_FINISH, &layer.epilogue));
    return cv_prepare_long_slices(plan, &layer);
}

const cv_layer_kind cv_group_norm_layer = {.op = &group_norm_op,
                                           .layout_rule = cv_image_rule,
                                           .accepts_fusion = cv_has_image_epilogue,
                                           .prepare = prepare};
