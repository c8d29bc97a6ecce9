#include "ops/scatter.h"

#include "ops/box.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/generate.h"
#include "ops/plain.h"
#include "ops/view.h"

static cv_status infer(cv_node *node) {
    const cv_value *data = node->inputs[0], *indices = node->inputs[1], *updates = node->inputs[2];
    CV_TRY(cv_require_rank(data, 2, 2, "the data"));
    CV_TRY(cv_require_rank(indices, 1, 1, "the indices"));
    CV_TRY(cv_require_type(indices, CV_INT64, "the indices"));
    CV_TRY(cv_require_type(updates, data->type, "the updates"));
    CV_TRY(cv_require_shape(updates, CV_SHAPE(indices->shape.dims[0], data->shape.dims[1]),
                            "the updates"));
    CV_TRY(cv_check_indices(indices->constant, data->shape.dims[0]));
    return cv_set_output(node, 0, data->type, &data->shape);
}

static cv_tensor row_of(const cv_tensor *matrix, int64_t row) {
    int64_t width = matrix->shape.dims[1];
    return (cv_tensor){
        .type = matrix->type,
        .shape = *CV_SHAPE(width),
        .data = (char *)matrix->data + (size_t)(row * width) * cv_type_size(matrix->type),
    };
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    static const cv_function combiners[] = {
        [CV_SCATTER_ADD] = CV_FN_ADD,
        [CV_SCATTER_MUL] = CV_FN_MUL,
        [CV_SCATTER_MIN] = CV_FN_MIN,
        [CV_SCATTER_MAX] = CV_FN_MAX,
    };
    const cv_scatter_attrs *attrs = node->attrs;
    cv_tensor *y = outputs[0];
    cv_step steps[] = {
        {.function = CV_FN_INPUT, .type = y->type},
        {.function = CV_FN_SUBJECT, .type = y->type},
        {.function = combiners[attrs->kind], .type = y->type, .args = {1, 0}},
    };
    cv_expression combine = {attrs->kind == CV_SCATTER_REPLACE ? 1 : 3, steps};
    cv_copy_elements(y, 0, inputs[0], 0, cv_shape_count(&y->shape));
    for (int64_t u = 0; u < inputs[1]->shape.dims[0]; u++) {
        int64_t index;
        CV_TRY(cv_resolve_index(cv_tensor_integer(inputs[1], u), y->shape.dims[0], &index));
        cv_tensor target = row_of(y, index), update = row_of(inputs[2], u);
        cv_expression_evaluate(&combine, &target, (const cv_tensor *[]){&update}, &target);
    }
    return CONVOLT_OK;
}

const cv_op cv_scatter_op = {
    .name = "scatter",
    .attrs_size = sizeof(cv_scatter_attrs),
    .required_inputs = 3,
    .infer = infer,
    .evaluate = evaluate,
};

/* Integer means round down. */
static cv_value *build_mean(cv_builder *builder, cv_value *data, cv_value *rows,
                            cv_value *updates) {
    cv_scatter_attrs add = {.kind = CV_SCATTER_ADD};
    cv_type wide = cv_type_is_float(data->type) ? CV_FLOAT64 : CV_INT64;
    cv_value *one = cv_build_scalar(builder, wide, 1);
    cv_value *own = cv_build_broadcast(builder, one, CV_SHAPE(data->shape.dims[0], 1));
    cv_value *added = cv_build_broadcast(builder, one, CV_SHAPE(updates->shape.dims[0], 1));
    cv_value *terms = CV_BUILD(builder, &cv_scatter_op, &add, own, rows, added);
    cv_value *wide_data = cv_build_cast(builder, data, wide);
    cv_value *sums = CV_BUILD(builder, &cv_scatter_op, &add, wide_data, rows,
                              cv_build_cast(builder, updates, wide));
    if (wide == CV_INT64)
        sums = cv_build_binary(builder, CV_FN_SUB, sums,
                               cv_build_binary(builder, CV_FN_MOD, sums, terms));
    return cv_build_cast(builder, cv_build_binary(builder, CV_FN_DIV, sums, terms), data->type);
}

/* `rows` holds positions within the first `addressed` axes of the node's data. */
static cv_value *build_scatter(cv_builder *builder, const cv_node *node, cv_value *rows,
                               int addressed) {
    const cv_scatter_attrs *attrs = node->attrs;
    const cv_shape *shape = &node->inputs[0]->shape;
    int64_t count = cv_shape_count(&rows->shape),
            width = cv_shape_span(shape, addressed, shape->rank);
    rows = cv_build_reshape(builder, rows, CV_SHAPE(count));
    cv_value *data = cv_build_reshape(builder, node->inputs[0],
                                      CV_SHAPE(cv_shape_span(shape, 0, addressed), width));
    cv_value *updates = cv_build_reshape(builder, node->inputs[2], CV_SHAPE(count, width));
    cv_value *y = attrs->mean ? build_mean(builder, data, rows, updates)
                              : CV_BUILD(builder, &cv_scatter_op, attrs, data, rows, updates);
    return cv_build_reshape(builder, y, shape);
}

static cv_status lower_nd(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *data = node->inputs[0], *coordinates = node->inputs[1], *updates = node->inputs[2];
    const cv_shape *shape = &data->shape, *at = &coordinates->shape;
    CV_TRY(cv_require_index(coordinates, "the indices"));
    CV_REQUIRE(at->rank > 0 && at->dims[at->rank - 1] <= shape->rank,
               "indices of shape %s do not address data of shape %s", cv_shape_print(at).chars,
               cv_shape_print(shape).chars);
    int addressed = (int)at->dims[at->rank - 1];
    cv_shape expected = {0};
    CV_TRY(cv_shape_append(&expected, at, 0, at->rank - 1));
    CV_TRY(cv_shape_append(&expected, shape, addressed, shape->rank));
    CV_TRY(cv_require_shape(updates, &expected, "the updates"));
    CV_TRY(cv_require_type(updates, data->type, "the updates"));

    cv_box box;
    if (((const cv_scatter_attrs *)node->attrs)->kind == CV_SCATTER_REPLACE &&
        cv_find_box(coordinates, shape, &box)) {
        results[0] = cv_build_paste(builder, data, &box, updates);
        return builder->status;
    }
    cv_value *rows = cv_build_positions(builder, coordinates, shape->dims);
    results[0] = build_scatter(builder, node, rows, addressed);
    return builder->status;
}

const cv_op cv_scatter_nd_op = {
    .name = "scatter_nd",
    .attrs_size = sizeof(cv_scatter_attrs),
    .required_inputs = 3,
    .lower = lower_nd,
};

static cv_status lower_elements(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_scatter_attrs *attrs = node->attrs;
    cv_value *indices = node->inputs[1];
    const cv_shape *shape = &node->inputs[0]->shape, *at = &indices->shape;
    int rank = shape->rank, axis;
    CV_TRY(cv_resolve_axis(attrs->axis, rank, &axis));
    CV_TRY(cv_require_index(indices, "the indices"));
    CV_TRY(cv_require_rank(indices, rank, rank, "the indices"));
    CV_TRY(cv_require_shape(node->inputs[2], at, "the updates"));
    int64_t strides[CV_MAX_RANK];
    cv_shape_strides(shape, strides);
    indices = cv_build_cast(builder, indices, CV_INT64);
    cv_value *positions =
        cv_build_offsets(builder, indices, shape->dims[axis], strides[axis], cv_shape_count(shape));
    cv_value *bases = cv_build_scalar(builder, CV_INT64, 0); /* constant, so a run adds once */
    for (int other = 0; other < rank; other++) {
        CV_REQUIRE(other == axis || at->dims[other] <= shape->dims[other],
                   "indices of shape %s reach beyond data of shape %s", cv_shape_print(at).chars,
                   cv_shape_print(shape).chars);
        if (other == axis || at->dims[other] <= 1 || strides[other] == 0)
            continue;
        cv_value *offsets = cv_build_multiples(builder, at->dims[other], strides[other]);
        bases = cv_build_binary(builder, CV_FN_ADD, bases,
                                cv_build_along_axis(builder, offsets, other, rank));
    }
    positions = cv_build_binary(builder, CV_FN_ADD, positions, bases);
    results[0] = build_scatter(builder, node, positions, rank);
    return builder->status;
}

const cv_op cv_scatter_elements_op = {
    .name = "scatter_elements",
    .attrs_size = sizeof(cv_scatter_attrs),
    .required_inputs = 3,
    .lower = lower_elements,
};
