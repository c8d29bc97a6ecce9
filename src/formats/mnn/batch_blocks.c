/* SpaceToBatchND and BatchToSpaceND, with which TensorFlow spells dilated convolution. */
#include "formats/mnn/importer.h"
#include "ops/checks.h"
#include "ops/pad.h"
#include "ops/rearrange.h"

static cv_value *shuffle(cv_builder *builder, cv_value *x, const cv_shape *parts, cv_integers order,
                         const cv_shape *result) {
    x = CV_BUILD(builder, &cv_transpose_op, &(cv_transpose_attrs){order},
                 cv_mnn_reshape_to(builder, x, parts));
    return cv_mnn_reshape_to(builder, x, result);
}

/* `amounts` are top, bottom, left and right. */
static cv_value *pad(cv_builder *builder, cv_value *x, const int64_t *amounts, int sign) {
    int64_t pads[] = {0, 0, sign * amounts[0], sign * amounts[2],
                      0, 0, sign * amounts[1], sign * amounts[3]};
    cv_pad_by_attrs attrs = {CV_PAD_CONSTANT};
    return CV_BUILD(builder, &cv_pad_by_op, &attrs, x, cv_build_integers(builder, pads, 8));
}

/* Inputs: x [N, C, H, W], the block's height and width, and the pads or crops. */
static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    bool to_space = *(const bool *)node->attrs;
    cv_integers block, amounts;
    CV_TRY(cv_read_integers(node->inputs[1], &block));
    CV_TRY(cv_read_integers(node->inputs[2], &amounts));
    cv_value *x = node->inputs[0];
    if (x->shape.rank != 4 || block.count != 2 || amounts.count != 4)
        return cv_fail(CONVOLT_UNSUPPORTED, "only blocks of two axes of an image are supported");
    int64_t rows = block.values[0], columns = block.values[1];
    CV_REQUIRE(rows > 0 && columns > 0, "the block is empty");

    x = to_space ? x : pad(builder, x, amounts.values, 1);
    int64_t channels = x->shape.dims[1], height = x->shape.dims[2], width = x->shape.dims[3];
    if (to_space) {
        x = shuffle(
            builder, x, CV_SHAPE(rows, columns, -1, channels, height, width),
            (cv_integers){6, {2, 3, 4, 0, 5, 1}},
            CV_SHAPE(-1, channels, cv_size_product(height, rows), cv_size_product(width, columns)));
        results[0] = pad(builder, x, amounts.values, -1);
    } else {
        int64_t batch = x->shape.dims[0];
        results[0] = shuffle(
            builder, x, CV_SHAPE(batch, channels, height / rows, rows, width / columns, columns),
            (cv_integers){6, {3, 5, 0, 1, 2, 4}},
            CV_SHAPE(-1, channels, height / rows, width / columns));
    }
    return CONVOLT_OK;
}

static const cv_op batch_blocks_op = {
    .name = "batch blocks",
    .attrs_size = sizeof(bool),
    .required_inputs = 3,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2),
    .lower = lower,
};

/* The variant is true for BatchToSpaceND. */
cv_value *cv_mnn_batch_blocks(cv_mnn_op *op) {
    cv_mnn_layout layout = op->input_tags[0].layout;
    cv_value *inputs[3] = {cv_mnn_change_layout(op->builder, op->inputs[0], layout, CV_MNN_NCHW)};
    for (int i = 1; i < 3; i++)
        inputs[i] =
            op->inputs[2] ? op->inputs[i] : cv_mnn_blob(op, cv_flat_child(op->params, i - 1));
    cv_value *x = cv_build_list(op->builder, &batch_blocks_op, &(bool){op->variant}, inputs, 3);
    return cv_mnn_change_layout(op->builder, x, CV_MNN_NCHW, layout);
}
