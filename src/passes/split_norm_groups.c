/* GroupNorm is spelled as a reshape that flattens each group's channels with its pixels, which a
 * channels-last image could follow only by being copied. Kept as two axes, they are just strides.
 */
#include "ops/axes.h"
#include "ops/normalize.h"
#include "ops/view.h"
#include "passes/rewrites.h"

cv_value *cv_grouped_image(const cv_node *node) {
    const cv_node *reshape = node->op == &cv_normalize_op ? node->inputs[0]->producer : NULL;
    if (!reshape || reshape->op != &cv_reshape_op)
        return NULL;
    const cv_normalize_attrs *attrs = node->attrs;
    const cv_shape *image = &reshape->inputs[0]->shape, *grouped = &node->inputs[0]->shape;
    bool fits = image->rank > 2 && grouped->rank > 2 && cv_shape_count(image) > 0 &&
                attrs->axes == cv_axis_range(2, grouped->rank) &&
                image->dims[0] == grouped->dims[0] && image->dims[1] % grouped->dims[1] == 0;
    return fits ? reshape->inputs[0] : NULL;
}

cv_value *cv_split_norm_groups(cv_builder *builder, cv_node *node) {
    cv_value *image = cv_grouped_image(node);
    if (!image || node->inputs[0]->shape.rank != 3)
        return NULL;
    const cv_shape *from = &image->shape, *flat = &node->inputs[0]->shape;
    cv_value *groups =
        cv_build_reshape(builder, image,
                         CV_SHAPE(flat->dims[0], flat->dims[1], from->dims[1] / flat->dims[1],
                                  cv_shape_span(from, 2, from->rank)));
    cv_normalize_attrs attrs = *(const cv_normalize_attrs *)node->attrs;
    attrs.axes = 1U << 2 | 1U << 3;
    return cv_build_reshape(builder, CV_BUILD(builder, &cv_normalize_op, &attrs, groups), flat);
}
