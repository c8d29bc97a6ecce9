#include "ops/quantized.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/plain.h"

cv_quantized_attrs cv_quantized_from(cv_quantization input) {
    return (cv_quantized_attrs){
        .input = input,
        .steps = {.inner = CV_UNQUANTIZED, .operand = CV_UNQUANTIZED, .output = CV_UNQUANTIZED}};
}

bool cv_is_quantized_product(const cv_node *node) {
    return node->op == &cv_quantized_conv_op || node->op == &cv_quantized_matmul_op;
}

bool cv_makes_quantized_sums(const cv_node *node) {
    return cv_is_quantized_product(node) || node->op == &cv_quantized_mean_op;
}

bool cv_is_quantized_activation(cv_function function) {
    return function == CV_FN_CLAMP || function == CV_FN_LEAKY_RELU || function == CV_FN_SILU ||
           function == CV_FN_HARD_SWISH || function == CV_FN_GELU;
}

cv_value *cv_quantized_operand(const cv_node *node) {
    const cv_quantized_attrs *attrs = node->attrs;
    return attrs->steps.combine == CV_FN_INPUT ? NULL : node->inputs[node->own_input_count - 1];
}

int cv_quantized_column_axis(const cv_node *node) {
    return node->op == &cv_quantized_matmul_op ? node->outputs[0]->shape.rank - 1 : 1;
}

/* Of a tensor that has one element, or one for each column. */
static double for_column(const cv_tensor *tensor, int64_t column, double absent) {
    return tensor ? cv_tensor_real(tensor, column % cv_shape_count(&tensor->shape)) : absent;
}

int cv_narrow_zero(cv_type type) {
    return type == CV_UINT8 ? 128 : 0;
}

bool cv_has_narrow_weights(const cv_tensor *weights, const cv_tensor *zeros) {
    for (int64_t i = 0; i < (zeros ? cv_shape_count(&zeros->shape) : 1); i++)
        if (for_column(zeros, i, 0) != cv_narrow_zero(weights->type))
            return false;
    return true;
}

static const cv_tensor *parameter(const cv_node *node, int index) {
    return cv_is_quantized_product(node) && node->inputs[index] ? node->inputs[index]->constant
                                                                : NULL;
}

bool cv_has_narrow_product(const cv_node *node) {
    return cv_has_narrow_weights(parameter(node, CV_QUANTIZED_WEIGHTS),
                                 parameter(node, CV_QUANTIZED_ZEROS));
}

bool cv_has_input_zero(const cv_node *node) {
    return cv_makes_quantized_sums(node) &&
           (((const cv_quantized_attrs *)node->attrs)->input.zero != 0 ||
            cv_node_input(node, CV_QUANTIZED_X_ZERO));
}

bool cv_centres_input(const cv_node *node) {
    return node->op == &cv_quantized_conv_op && ((const cv_conv_attrs *)node->attrs)->transposed &&
           cv_has_input_zero(node);
}

int cv_quantized_weights_axis(const cv_node *node) {
    const cv_quantized_attrs *attrs = node->attrs;
    return node->op == &cv_quantized_conv_op ? attrs->conv.transposed : !attrs->matmul.transpose_b;
}

int cv_quantized_weight_zero(const cv_node *node, int64_t column) {
    return (int)for_column(parameter(node, CV_QUANTIZED_ZEROS), column, 0);
}

/* How many weights lie between those of neighbouring columns. */
static int64_t column_distance(const cv_node *node) {
    const cv_shape *weights = &node->inputs[CV_QUANTIZED_WEIGHTS]->shape;
    return cv_shape_span(weights, cv_quantized_weights_axis(node) + 1, weights->rank);
}

void cv_sum_quantized_weights(const cv_node *node, int32_t *sums) {
    const cv_tensor *weights = parameter(node, CV_QUANTIZED_WEIGHTS);
    const cv_shape *x = &node->inputs[0]->shape;
    int64_t columns = node->outputs[0]->shape.dims[cv_quantized_column_axis(node)];
    int64_t depth =
        weights ? cv_shape_count(&weights->shape) / columns : cv_shape_span(x, 2, x->rank);
    /* With its top bit flipped, an int8 is a uint8 that is 128 greater. */
    int flip = weights && weights->type == CV_INT8 ? 128 : 0;
    for (int64_t column = 0; column < columns; column++)
        sums[column] +=
            (int32_t)depth * (weights ? -flip - cv_quantized_weight_zero(node, column) : 1);
    if (!weights)
        return;
    const uint8_t *next = weights->data;
    int64_t run = column_distance(node);
    /* Two loops, so that the compiler has a long one to vectorise. */
    for (int64_t first = 0; run == 1 && first < depth; first++, next += columns)
        for (int64_t column = 0; column < columns; column++)
            sums[column] += next[column] ^ flip;
    for (int64_t line = 0; run > 1 && line < depth / run * columns; line++, next += run) {
        int32_t sum = 0;
        for (int64_t i = 0; i < run; i++)
            sum += next[i] ^ flip;
        sums[line % columns] += sum;
    }
}

/* The scale that values have as they reach `combine`. */
static double working_scale(const cv_node *node) {
    const cv_quantized_attrs *attrs = node->attrs;
    if (node->op == &cv_requantize_op)
        return attrs->input.scale;
    return attrs->steps.inner.type == CV_UINT8 ? attrs->steps.inner.scale
                                               : attrs->steps.output.scale;
}

cv_quantized_column cv_quantized_column_of(const cv_node *node, int64_t column) {
    const cv_quantized_attrs *attrs = node->attrs;
    const cv_shape *x = &node->inputs[0]->shape;
    double unit = attrs->input.scale * for_column(parameter(node, CV_QUANTIZED_SCALES), column, 1);
    if (node->op == &cv_quantized_mean_op)
        unit /= (double)cv_shape_span(x, 2, x->rank);
    double bias = for_column(parameter(node, CV_QUANTIZED_BIAS), column, 0);
    double units = fabs(bias / unit) < 0x1p30 ? nearbyint(bias / unit) : 0;
    /* A bias that was stored as an integer is whole but for its rounding to float32. */
    double rest = fabs(bias - units * unit) <= fabs(bias) * 0x1p-22 ? 0 : bias - units * unit;
    double gain = for_column(parameter(node, CV_QUANTIZED_GAINS), column, 1) / working_scale(node);
    if (attrs->steps.activation.function != CV_FN_INPUT)
        return (cv_quantized_column){(int32_t)units, (float)unit, (float)rest, (float)gain};
    return (cv_quantized_column){(int32_t)units, (float)(unit * gain), (float)(rest * gain), 1};
}

cv_quantized_factors cv_quantized_factors_of(const cv_node *node) {
    const cv_requantization *steps = &((const cv_quantized_attrs *)node->attrs)->steps;
    double scale = working_scale(node), operand = steps->operand.scale;
    double first = steps->combine == CV_FN_MUL ? scale * operand : scale;
    return (cv_quantized_factors){(float)(first / steps->output.scale),
                                  (float)(operand / steps->output.scale)};
}

const cv_op *cv_float_op(const cv_node *node) {
    return node->op == &cv_quantized_conv_op     ? &cv_conv_op
           : node->op == &cv_quantized_matmul_op ? &cv_matmul_op
           : node->op == &cv_quantized_mean_op   ? &cv_reduce_op
                                                 : node->op;
}

static int factor_count(const cv_node *node) {
    return 1 + cv_is_quantized_product(node);
}

static cv_status set_result(cv_node *node, cv_shape shape) {
    const cv_requantization *steps = &((const cv_quantized_attrs *)node->attrs)->steps;
    if (cv_quantized_operand(node))
        CV_TRY(cv_shape_broadcast(&shape, &cv_quantized_operand(node)->shape));
    return cv_set_output(node, 0, steps->has_table ? steps->table.type : steps->output.type,
                         &shape);
}

static cv_status infer_sums(cv_node *node) {
    cv_value factors[2];
    cv_node in_floats = *node;
    in_floats.inputs = (cv_value *[]){&factors[0], &factors[1]};
    in_floats.input_count = in_floats.own_input_count = factor_count(node);
    for (int i = 0; i < factor_count(node); i++)
        factors[i] = (cv_value){.type = CV_FLOAT32, .shape = node->inputs[i]->shape};
    CV_TRY(cv_float_op(node)->infer(&in_floats));
    return set_result(node, node->outputs[0]->shape);
}

static cv_status infer_requantize(cv_node *node) {
    return set_result(node, node->inputs[0]->shape);
}

/* In steps from the zero point. NaN gives the lowest. */
static float rounded(float value, const cv_quantization *to) {
    return nearbyintf(
        fminf(fmaxf(value, (float)(to->low - to->zero)), (float)(to->high - to->zero)));
}

/* The steps from `combine` on, for element `index` of the result. */
static void store_result(const cv_requantization *steps, const cv_quantized_factors *factors,
                         float value, double operand, cv_tensor *result, int64_t index) {
    float other = (float)(operand - steps->operand.zero);
    if (steps->combine == CV_FN_ADD)
        value = fmaf(value, factors->first, other * factors->second);
    else if (steps->combine == CV_FN_MUL)
        value = value * other * factors->first;
    if (steps->output.type == CV_FLOAT32) {
        ((float *)result->data)[index] = value;
        return;
    }
    int byte = (int)rounded(value, &steps->output) + steps->output.zero;
    ((uint8_t *)result->data)[index] =
        steps->has_table ? steps->table.entries[byte] : (uint8_t)byte;
}

/* `values` broadcast to the result. */
static void store_results(const cv_node *node, const cv_tensor *const *inputs,
                          const cv_tensor *values, cv_tensor *result) {
    const cv_requantization *steps = &((const cv_quantized_attrs *)node->attrs)->steps;
    const cv_tensor *operand =
        cv_quantized_operand(node) ? inputs[node->own_input_count - 1] : values;
    cv_quantized_factors factors = cv_quantized_factors_of(node);
    cv_cursor first = cv_cursor_broadcast(&values->shape, &result->shape);
    cv_cursor second = cv_cursor_broadcast(&operand->shape, &result->shape);
    for (int64_t i = 0, count = cv_shape_count(&result->shape); i < count; i++) {
        store_result(steps, &factors, (float)cv_tensor_real(values, first.offset),
                     cv_tensor_real(operand, second.offset), result, i);
        cv_cursor_advance(&first);
        cv_cursor_advance(&second);
    }
}

static cv_status evaluate_requantize(const cv_node *node, const cv_tensor *const *inputs,
                                     cv_tensor *const *outputs) {
    const cv_quantized_attrs *attrs = node->attrs;
    cv_tensor *values = NULL;
    CV_TRY(cv_tensor_create(CV_FLOAT32, &inputs[0]->shape, &values));
    float *each = values->data, factor = cv_quantized_factors_of(node).first;
    for (int64_t i = 0, count = cv_shape_count(&values->shape); i < count; i++) {
        each[i] = (float)(cv_tensor_real(inputs[0], i) - attrs->input.zero);
        if (attrs->steps.combine == CV_FN_INPUT)
            each[i] = attrs->input.type == CV_FLOAT32 ? each[i] / attrs->steps.output.scale
                                                      : each[i] * factor;
    }
    store_results(node, inputs, values, outputs[0]);
    cv_tensor_release(values);
    return CONVOLT_OK;
}

/* Doubles hold such sums exactly. */
static cv_status sum_exactly(const cv_node *node, const cv_tensor *const *inputs, cv_tensor *sums) {
    cv_tensor factors[2] = {0};
    for (int i = 0; i < factor_count(node); i++)
        factors[i] = (cv_tensor){CV_FLOAT64, inputs[i]->shape, .data = cv_doubles(inputs[i])};
    cv_status status = CONVOLT_OUT_OF_MEMORY;
    if (factors[0].data && factors[factor_count(node) - 1].data) {
        double *x = factors[0].data, *weights = factors[1].data;
        double zero = for_column(weights ? inputs[CV_QUANTIZED_X_ZERO] : NULL, 0,
                                 ((const cv_quantized_attrs *)node->attrs)->input.zero);
        for (int64_t i = cv_shape_count(&factors[0].shape) - 1; i >= 0; i--)
            x[i] -= zero;
        int64_t distance = weights ? column_distance(node) : 1;
        for (int64_t i = weights ? cv_shape_count(&factors[1].shape) - 1 : -1; i >= 0; i--)
            weights[i] -= for_column(inputs[CV_QUANTIZED_ZEROS], i / distance, 0);
        cv_node in_floats = *node;
        in_floats.input_count = in_floats.own_input_count = factor_count(node);
        status = cv_float_op(node)->evaluate(
            &in_floats, (const cv_tensor *[]){&factors[0], &factors[1]}, &sums);
    }
    cv_free(factors[0].data);
    cv_free(factors[1].data);
    return status;
}

/* The steps before `combine`. */
static void scale_sums(const cv_node *node, const double *sums, cv_tensor *values) {
    const cv_requantization *steps = &((const cv_quantized_attrs *)node->attrs)->steps;
    const cv_shape *shape = &values->shape;
    int axis = cv_quantized_column_axis(node);
    int64_t count = cv_shape_count(shape), run = cv_shape_span(shape, axis + 1, shape->rank);
    float *each = values->data;
    cv_step activation[] = {{.function = CV_FN_SUBJECT, .type = CV_FLOAT32}, steps->activation};
    for (int64_t first = 0; first < count; first += run, sums += run, each += run) {
        cv_quantized_column column = cv_quantized_column_of(node, first / run % shape->dims[axis]);
        for (int64_t i = 0; i < run; i++)
            each[i] = fmaf((float)(sums[i] + column.offset), column.multiplier, column.shift);
        cv_tensor part = {CV_FLOAT32, *CV_SHAPE(run), .data = each};
        if (steps->activation.function != CV_FN_INPUT)
            cv_expression_evaluate(&(cv_expression){2, activation}, &part, NULL, &part);
        for (int64_t i = 0; i < run; i++) {
            each[i] *= column.gain;
            each[i] = steps->inner.type == CV_UINT8 ? rounded(each[i], &steps->inner) : each[i];
        }
    }
}

static cv_status evaluate_sums(const cv_node *node, const cv_tensor *const *inputs,
                               cv_tensor *const *outputs) {
    cv_tensor *sums = NULL, *values = NULL;
    cv_status status = cv_tensor_create(CV_FLOAT64, &outputs[0]->shape, &sums);
    if (status == CONVOLT_OK)
        status = cv_tensor_create(CV_FLOAT32, &outputs[0]->shape, &values);
    if (status == CONVOLT_OK)
        status = sum_exactly(node, inputs, sums);
    if (status == CONVOLT_OK && outputs[0]->type == CV_INT32) {
        cv_tensor_set_reals(outputs[0], cv_shape_count(&sums->shape), sums->data);
    } else if (status == CONVOLT_OK) {
        scale_sums(node, sums->data, values);
        store_results(node, inputs, values, outputs[0]);
    }
    cv_tensor_release(sums);
    cv_tensor_release(values);
    return status;
}

static double product_arithmetic(const cv_node *node) {
    return cv_float_op(node)->arithmetic(node);
}

static int sums_carry_axis(const cv_node *node, cv_axis_path path) {
    return path.input == 0 ? cv_float_op(node)->carries_axis(node, path) : CV_MIXED_AXIS;
}

#define SUMMING_OP(title, inputs, operations)                                                      \
    {                                                                                              \
        .name = (title), .attrs_size = sizeof(cv_quantized_attrs), .required_inputs = (inputs),    \
        .infer = infer_sums, .carries_axis = sums_carry_axis, .evaluate = evaluate_sums,           \
        .arithmetic = (operations)                                                                 \
    }

const cv_op cv_quantized_conv_op = SUMMING_OP("quantized_conv", 2, product_arithmetic);
const cv_op cv_quantized_matmul_op = SUMMING_OP("quantized_matmul", 2, product_arithmetic);
const cv_op cv_quantized_mean_op = SUMMING_OP("quantized_mean", 1, NULL);

const cv_op cv_requantize_op = {
    .name = "requantize",
    .attrs_size = sizeof(cv_quantized_attrs),
    .required_inputs = 1,
    .infer = infer_requantize,
    .carries_axis = cv_carries_broadcast,
    .evaluate = evaluate_requantize,
};

static cv_status infer_look_up(cv_node *node) {
    return cv_set_output(node, 0, ((const cv_table *)node->attrs)->type, &node->inputs[0]->shape);
}

static cv_status evaluate_look_up(const cv_node *node, const cv_tensor *const *inputs,
                                  cv_tensor *const *outputs) {
    const cv_table *table = node->attrs;
    for (int64_t i = cv_shape_count(&outputs[0]->shape) - 1; i >= 0; i--)
        ((uint8_t *)outputs[0]->data)[i] = table->entries[((const uint8_t *)inputs[0]->data)[i]];
    return CONVOLT_OK;
}

const cv_op cv_look_up_op = {
    .name = "look_up",
    .attrs_size = sizeof(cv_table),
    .required_inputs = 1,
    .infer = infer_look_up,
    .carries_axis = cv_carries_broadcast,
    .evaluate = evaluate_look_up,
};
