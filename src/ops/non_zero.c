#include "ops/non_zero.h"

#include "ops/axes.h"
#include "ops/plain.h"

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor **outputs) {
    (void)node;
    const cv_tensor *x = inputs[0];
    int64_t total = cv_shape_count(&x->shape), count = 0;
    for (int64_t i = 0; i < total; i++)
        count += cv_tensor_real(x, i) != 0;
    CV_TRY(cv_tensor_create(CV_INT64, CV_SHAPE(x->shape.rank, count), &outputs[0]));
    int64_t *column = outputs[0]->data;
    cv_cursor cursor = {.shape = x->shape};
    for (int64_t i = 0; i < total; i++, cv_cursor_advance(&cursor)) {
        if (cv_tensor_real(x, i) == 0)
            continue;
        for (int axis = 0; axis < x->shape.rank; axis++)
            column[axis * count] = cursor.position[axis];
        column++;
    }
    return CONVOLT_OK;
}

const cv_op cv_non_zero_op = {
    .name = "non_zero",
    .required_inputs = 1,
    .evaluate_dynamic = evaluate,
};
