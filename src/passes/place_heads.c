/* Attention's heads are transposed and then joined into rows or pixels. Writing them in that order
 * saves a copy. */
#include "ops/view.h"
#include "passes/placement.h"

cv_status cv_find_joined_rows(cv_placer *pass, const cv_value *value, cv_layout *layout) {
    const cv_node *transpose = cv_value_only_user(value);
    int inverse[CV_MAX_RANK];
    if (!transpose || !cv_find_inverse_permutation(transpose, inverse))
        return CONVOLT_OK;
    const cv_node *reshape = cv_value_only_user(transpose->outputs[0]);
    if (!reshape || reshape->op != &cv_reshape_op || cv_is_empty(value))
        return CONVOLT_OK;
    const cv_value *joined = reshape->outputs[0];
    cv_arrangement usual = joined->shape.rank == 4 ? CV_CHANNELS_LAST : CV_ROWS;
    CV_TRY(cv_add_arena_buffer(pass, joined, cv_natural_arrangement(pass, joined, usual), layout));
    if (!cv_undo_view(reshape, layout) || !cv_undo_view(transpose, layout) ||
        layout->strides[value->shape.rank - 1] != 1)
        layout->buffer = NULL;
    return CONVOLT_OK;
}
