#include "ops/matmul.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/plain.h"

static cv_shape batch_of(cv_shape matrices) {
    matrices.rank -= 2;
    return matrices;
}

static int64_t rows_of(const cv_shape *shape) {
    return shape->dims[shape->rank - 2];
}

static int64_t columns_of(const cv_shape *shape) {
    return shape->dims[shape->rank - 1];
}

static cv_status infer(cv_node *node) {
    const cv_matmul_attrs *attrs = node->attrs;
    const cv_value *a = node->inputs[0], *b = node->inputs[1];
    CV_TRY(cv_require_float(a, "the first factor"));
    CV_TRY(cv_require_weights(b, a->type, "the second factor"));
    CV_TRY(cv_require_rank(a, 2, CV_MAX_RANK, "the first factor"));
    CV_TRY(cv_require_rank(b, 2, CV_MAX_RANK, "the second factor"));
    int64_t depth = attrs->transpose_b ? columns_of(&b->shape) : rows_of(&b->shape);
    CV_REQUIRE(columns_of(&a->shape) == depth, "cannot multiply %s by %s%s",
               cv_shape_print(&a->shape).chars, attrs->transpose_b ? "the transpose of " : "",
               cv_shape_print(&b->shape).chars);
    cv_shape shape = batch_of(a->shape), other = batch_of(b->shape);
    CV_TRY(cv_shape_broadcast(&shape, &other));
    shape.dims[shape.rank++] = rows_of(&a->shape);
    shape.dims[shape.rank++] = attrs->transpose_b ? rows_of(&b->shape) : columns_of(&b->shape);
    return cv_set_output(node, 0, a->type, &shape);
}

static void multiply(const cv_tensor *a, const cv_shape *b_shape, const double *b, bool transpose_b,
                     cv_lanes *terms, cv_tensor *y) {
    int64_t rows = rows_of(&y->shape), columns = columns_of(&y->shape);
    int64_t depth = columns_of(&a->shape);
    cv_shape batch = batch_of(y->shape), a_batch = batch_of(a->shape), b_batch = batch_of(*b_shape);
    cv_cursor in_a = cv_cursor_broadcast(&a_batch, &batch);
    cv_cursor in_b = cv_cursor_broadcast(&b_batch, &batch);
    for (int64_t matrix = 0, count = cv_shape_count(&batch); matrix < count; matrix++) {
        const double *right = b + in_b.offset * depth * columns;
        for (int64_t first = 0; first < rows; first += CV_LANES) {
            int64_t width = cv_min(CV_LANES, rows - first);
            for (int64_t i = 0; i < width; i++)
                for (int64_t k = 0; k < depth; k++)
                    terms[k].lane[i] =
                        cv_tensor_real(a, (in_a.offset * rows + first + i) * depth + k);
            for (int64_t n = 0; n < columns; n++) {
                cv_lanes dots = transpose_b ? cv_lanes_dot(right + n * depth, 1, terms, depth)
                                            : cv_lanes_dot(right + n, columns, terms, depth);
                for (int64_t i = 0; i < width; i++)
                    cv_tensor_set_real(y, (matrix * rows + first + i) * columns + n, dots.lane[i]);
            }
        }
        cv_cursor_advance(&in_a);
        cv_cursor_advance(&in_b);
    }
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_matmul_attrs *attrs = node->attrs;
    double *b = cv_doubles(inputs[1]);
    cv_lanes *terms = cv_alloc((size_t)columns_of(&inputs[0]->shape), sizeof *terms);
    bool allocated = b && terms;
    if (allocated)
        multiply(inputs[0], &inputs[1]->shape, b, attrs->transpose_b, terms, outputs[0]);
    cv_free(b);
    cv_free(terms);
    return allocated ? CONVOLT_OK : CONVOLT_OUT_OF_MEMORY;
}

static double arithmetic(const cv_node *node) {
    return 2.0 * (double)cv_shape_count(&node->outputs[0]->shape) *
           (double)columns_of(&node->inputs[0]->shape);
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    bool transposed = path.input == 1 && ((const cv_matmul_attrs *)node->attrs)->transpose_b;
    int rank = node->outputs[0]->shape.rank, axis = cv_carries_broadcast(node, path);
    if (axis < rank - 2)
        return axis;
    int kept = rank - 2 + path.input;
    return (axis == kept) != transposed ? kept : CV_MIXED_AXIS;
}

const cv_op cv_matmul_op = {
    .name = "matmul",
    .attrs_size = sizeof(cv_matmul_attrs),
    .required_inputs = 2,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};
