/* GroupNorm is spelled as a reshape into groups, a normalisation, and a reshape back, which a
 * channels-last image could follow only by being copied twice. It becomes one node on the image. */
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/normalize_groups.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { MAX_STEPS = 2 }; /* a scale and a shift for each group, before the reshape back */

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

/* The image whose groups of channels `node` standardises, through a reshape; or NULL. */
static cv_value *standardised_image(const cv_node *node) {
    const cv_node *reshape = node->op == &cv_normalize_op ? node->inputs[0]->producer : NULL;
    if (!reshape || reshape->op != &cv_reshape_op)
        return NULL;
    const cv_normalize_attrs *attrs = node->attrs;
    const cv_shape *image = &reshape->inputs[0]->shape, *grouped = &node->inputs[0]->shape;
    bool fits = attrs->kind == CV_STANDARDIZE && image->rank > 2 && image->rank < CV_MAX_RANK &&
                grouped->rank > 2 && cv_shape_count(image) > 0 && image->dims[1] > 1 &&
                attrs->axes == cv_axis_range(2, grouped->rank) &&
                image->dims[0] == grouped->dims[0] && image->dims[1] % grouped->dims[1] == 0;
    return fits ? reshape->inputs[0] : NULL;
}

static cv_value *for_each_channel(cv_builder *builder, cv_value *by_group, const cv_shape *image) {
    int64_t groups = cv_shape_count(&by_group->shape);
    cv_value *column = cv_build_reshape(builder, by_group, CV_SHAPE(groups, 1));
    column = cv_build_broadcast(builder, column, CV_SHAPE(groups, image->dims[1] / groups));
    return cv_build_along_axis(builder, column, 1, image->rank);
}

cv_value *cv_recognise_groups(cv_builder *builder, cv_node *node) {
    if (node->op != &cv_reshape_op || !cv_target_of(builder)->normalizes_groups)
        return NULL;
    const cv_value *steps[MAX_STEPS], *grouped = node->inputs[0];
    int count = 0;
    for (; count < MAX_STEPS && is_step_by_group(grouped); grouped = grouped->producer->inputs[0])
        steps[count++] = grouped;
    cv_value *image = grouped->producer ? standardised_image(grouped->producer) : NULL;
    const cv_shape *back = &node->outputs[0]->shape;
    if (!image || back->rank < 3 || back->dims[0] != image->shape.dims[0] ||
        back->dims[1] != image->shape.dims[1])
        return NULL;
    double epsilon = ((const cv_normalize_attrs *)grouped->producer->attrs)->epsilon;
    cv_normalize_groups_attrs attrs = {{CV_STANDARDIZE, .epsilon = epsilon},
                                       grouped->shape.dims[1]};
    cv_value *result = CV_BUILD(builder, &cv_normalize_groups_op, &attrs, image);
    while (count-- > 0)
        result = cv_build_binary(
            builder, cv_function_of(steps[count]), result,
            for_each_channel(builder, steps[count]->producer->inputs[1], &image->shape));
    return cv_build_reshape(builder, result, back);
}
