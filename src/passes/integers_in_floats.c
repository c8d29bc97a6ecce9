#include "passes/integers_in_floats.h"

#include "base/numbers.h"
#include "ops/axes.h"

/* A product's weights, as lines that each belong to one column. */
typedef struct {
    const uint8_t *bytes;
    int64_t count, columns, length;
    int flip; /* makes an int8 into the uint8 that is 128 greater */
} weight_lines;

static weight_lines lines_of(const cv_node *node) {
    const cv_tensor *weights = node->inputs[CV_QUANTIZED_WEIGHTS]->constant;
    const cv_shape *shape = &weights->shape;
    int axis = cv_quantized_weights_axis(node);
    return (weight_lines){weights->data, cv_shape_span(shape, 0, axis + 1), shape->dims[axis],
                          cv_shape_span(shape, axis + 1, shape->rank),
                          weights->type == CV_INT8 ? 128 : 0};
}

bool cv_sums_fit_floats(const cv_node *node) {
    weight_lines lines = lines_of(node);
    int64_t below = ((const cv_quantized_attrs *)node->attrs)->input.zero;
    int64_t above = UINT8_MAX - below;
    for (int64_t column = 0; column < lines.columns; column++) {
        int zero = cv_quantized_weight_zero(node, column) + lines.flip;
        int64_t positive = 0, negative = 0;
        for (int64_t line = column; line < lines.count; line += lines.columns) {
            for (int64_t i = line * lines.length; i < (line + 1) * lines.length; i++) {
                int weight = (lines.bytes[i] ^ lines.flip) - zero;
                positive += cv_max(weight, 0);
                negative += cv_max(-weight, 0);
            }
        }
        if (cv_max(positive * above + negative * below, positive * below + negative * above) >=
            CV_LARGEST_EXACT_FLOAT)
            return false;
    }
    return true;
}

cv_value *cv_build_centred_weights(cv_builder *builder, const cv_node *node) {
    uint16_t halves[2 * UINT8_MAX + 1];
    cv_tensor table = {CV_FLOAT16, *CV_SHAPE(CV_COUNT(halves)), .data = halves};
    for (int i = 0; i < CV_COUNT(halves); i++)
        cv_tensor_set_real(&table, i, i - UINT8_MAX);
    const cv_value *weights = node->inputs[CV_QUANTIZED_WEIGHTS];
    const cv_value *zeros = node->inputs[CV_QUANTIZED_ZEROS];
    cv_value *centred = cv_build_blank(builder, CV_FLOAT16, &weights->shape);
    if (!centred->constant)
        return centred;
    weight_lines lines = lines_of(node);
    uint16_t *each = centred->constant->data;
    for (int64_t column = 0; column < lines.columns; column++) {
        int start = UINT8_MAX - cv_quantized_weight_zero(node, column) - lines.flip;
        for (int64_t line = column; line < lines.count; line += lines.columns)
            for (int64_t i = line * lines.length; i < (line + 1) * lines.length; i++)
                each[i] = halves[start + (lines.bytes[i] ^ lines.flip)];
    }
    /* Named after its sources, so that plans for other shapes share its packed form. */
    uint64_t sources[] = {weights->constant->id, zeros ? zeros->constant->id : 0,
                          (uint64_t)cv_quantized_weights_axis(node)};
    centred->constant->id = cv_hash(CV_HASH_SEED, sources, sizeof sources) | UINT64_C(1) << 63;
    return centred;
}
