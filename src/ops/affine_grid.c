#include "ops/affine_grid.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/generate.h"
#include "ops/view.h"

/* One column of each map, shaped to broadcast over the grid. */
static cv_value *column_of(cv_builder *builder, cv_value *maps, int column, int spatial) {
    cv_shape shape = {spatial + 2, {maps->shape.dims[0], 1, 1, 1}};
    shape.dims[spatial + 1] = spatial;
    return cv_build_reshape(builder, cv_build_slice(builder, maps, 2, column, 1), &shape);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_affine_grid_attrs *attrs = node->attrs;
    cv_value *maps = node->inputs[0];
    cv_shape size;
    CV_TRY(cv_read_dims(node->inputs[1], &size));
    CV_TRY(cv_shape_check(&size));
    int spatial = size.rank - 2;
    CV_REQUIRE(spatial == 2 || spatial == 3, "the size must have 4 or 5 entries");
    CV_TRY(cv_require_float(maps, "the maps"));
    CV_TRY(cv_require_shape(maps, CV_SHAPE(size.dims[0], spatial, spatial + 1), "the maps"));

    maps = cv_build_widened(builder, maps);
    CV_TRY(builder->status);
    cv_value *grid = column_of(builder, maps, spatial, spatial);
    for (int axis = 0; axis < spatial; axis++) {
        int64_t cells = size.dims[2 + axis];
        cv_value *place = cv_build_cast(
            builder, cv_build_counter(builder, cells, 1 + axis, size.rank), maps->type);
        place = cv_build_with_scalar(builder, CV_FN_SUB, place, (double)(cells - 1) / 2);
        place = cv_build_with_scalar(builder, CV_FN_DIV, place,
                                     (double)cv_max(cells - attrs->align_corners, 1) / 2);
        cv_value *slope = column_of(builder, maps, spatial - 1 - axis, spatial);
        grid = cv_build_binary(builder, CV_FN_ADD, grid,
                               cv_build_binary(builder, CV_FN_MUL, slope, place));
    }
    results[0] = cv_build_cast(builder, grid, node->inputs[0]->type);
    return builder->status;
}

const cv_op cv_affine_grid_op = {
    .name = "affine_grid",
    .attrs_size = sizeof(cv_affine_grid_attrs),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1),
    .sizing_inputs = CV_INPUT_BIT(1),
    .lower = lower,
};
