#include "ops/non_zero.h"

#include "ops/axes.h"
#include "ops/plain.h"

static cv_status list_positions(const uint8_t *flags, cv_shape shape, cv_tensor **result) {
    int64_t total = cv_shape_count(&shape), count = 0;
    for (int64_t i = 0; i < total; i++)
        count += flags[i] != 0;
    CV_TRY(cv_tensor_create(CV_INT64, CV_SHAPE(shape.rank, count), result));
    if (shape.rank == 0)
        return CONVOLT_OK;
    int64_t width = shape.dims[--shape.rank];
    int64_t *positions = (*result)->data, *columns = positions + shape.rank * count;
    cv_cursor row = {.shape = shape};
    for (int64_t found = 0; found < count; flags += width, cv_cursor_advance(&row)) {
        int64_t begin = found;
        /* A branch on each flag would often be mispredicted. */
        for (int64_t column = 0; column < width && found < count; column++) {
            columns[found] = column;
            found += flags[column] != 0;
        }
        for (int axis = 0; axis < shape.rank; axis++)
            for (int64_t i = begin; i < found; i++)
                positions[axis * count + i] = row.position[axis];
    }
    return CONVOLT_OK;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor **outputs) {
    (void)node;
    const cv_tensor *x = inputs[0];
    if (cv_type_size(x->type) == 1)
        return list_positions(x->data, x->shape, outputs);
    int64_t total = cv_shape_count(&x->shape);
    uint8_t *flags = cv_alloc((size_t)total, 1);
    CV_TRY_ALLOC(flags);
    for (int64_t i = 0; i < total; i++)
        flags[i] = cv_tensor_real(x, i) != 0;
    cv_status status = list_positions(flags, x->shape, outputs);
    cv_free(flags);
    return status;
}

const cv_op cv_non_zero_op = {
    .name = "non_zero",
    .required_inputs = 1,
    .evaluate_dynamic = evaluate,
};
