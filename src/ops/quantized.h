/* Primitives on quantised values, which are uint8 with one scale and zero point.
 *
 * Each takes x, perhaps sums it exactly in int32, and then goes through one list of steps in
 * float32: see cv_requantization.
 *
 * For a GPU, those steps become the node's epilogue. Its subject is the sum of x's bytes as they
 * are, with padding as x's zero point, times the weights less their zero points. Only a transposed
 * convolution takes away x's zero point itself, since its outputs do not all use every weight.
 * Its weights are then always narrow, with one zero point. */
#pragma once

#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

/* A value stands for (element - zero) * scale. An element that is written is rounded, with halves
 * to even, and held from `low` to `high`. A float32 value has scale 1 and zero 0, and is neither.
 */
typedef struct {
    cv_type type;
    float scale;
    int zero, low, high;
} cv_quantization;

#define CV_UNQUANTIZED ((cv_quantization){CV_FLOAT32, 1, 0, 0, 0})
#define CV_TABLE_SIZE 256

/* Maps each byte, taken as unsigned, to an element of int8 or uint8. */
typedef struct {
    cv_type type;
    uint8_t entries[CV_TABLE_SIZE];
} cv_table;

/* The steps, in order. Those before `combine` follow sums only. */
typedef struct {
    cv_step activation;    /* CV_FN_INPUT for none, or one that passes cv_is_quantized_activation */
    cv_quantization inner; /* if it is uint8, the value is rounded to it */
    cv_function combine;   /* CV_FN_INPUT for none, or ADD or MUL with the node's last own input */
    cv_quantization operand;
    cv_quantization output; /* unless it is uint8, there are no other steps */
    bool has_table;
    cv_table table;
} cv_requantization;

typedef struct {
    union { /* first, so that these attributes serve for the float operator too */
        cv_conv_attrs conv;
        cv_matmul_attrs matmul;
        cv_reduce_attrs reduce; /* a sum */
    };
    cv_quantization input;
    cv_requantization steps;
} cv_quantized_attrs;

/* A product's inputs. The weights are int8 or uint8. They and the next four are constants, and
 * those have one element or one for each column: an output channel. */
enum {
    CV_QUANTIZED_WEIGHTS = 1,
    CV_QUANTIZED_BIAS,   /* float32; optional */
    CV_QUANTIZED_SCALES, /* float32; optional */
    CV_QUANTIZED_ZEROS,  /* of the weights' type; optional */
    CV_QUANTIZED_GAINS,  /* float32, which multiply the activation's result; optional */
    CV_QUANTIZED_X_ZERO, /* one uint8, known only at run time, to replace x's; optional */
    CV_QUANTIZED_INPUTS,
};

/* Sums of this many products, and a bias of their size, fit int32. Twice as many do if the weights
 * pass cv_has_narrow_weights. */
#define CV_MAX_QUANTIZED_DEPTH 16384

extern const cv_op cv_quantized_conv_op;
extern const cv_op cv_quantized_matmul_op; /* by one matrix */
extern const cv_op cv_quantized_mean_op;   /* over every axis after the second */
/* Has no sums, and x may be float32. It and the operand broadcast. */
extern const cv_op cv_requantize_op;
/* Its attributes are a cv_table, and x is int8 or uint8. */
extern const cv_op cv_look_up_op;

/* With no steps, so the result is float32. */
cv_quantized_attrs cv_quantized_from(cv_quantization input);
bool cv_is_quantized_product(const cv_node *node);
bool cv_makes_quantized_sums(const cv_node *node);
bool cv_is_quantized_activation(cv_function function);
/* The input that `combine` takes, or NULL. */
cv_value *cv_quantized_operand(const cv_node *node);
/* The output's axis that numbers the columns of sums. */
int cv_quantized_column_axis(const cv_node *node);
/* The zero point that narrow weights of this type have. */
int cv_narrow_zero(cv_type type);
/* Whether each weight, less its zero point, is sure to fit int8. `zeros` may be NULL. */
bool cv_has_narrow_weights(const cv_tensor *weights, const cv_tensor *zeros);
/* The same for a product. */
bool cv_has_narrow_product(const cv_node *node);
/* Whether the node makes quantised sums of an x that may have a zero point. */
bool cv_has_input_zero(const cv_node *node);
/* Whether the node is a transposed convolution whose x may have a zero point to take away. */
bool cv_centres_input(const cv_node *node);
/* The axis of a product's weights that numbers the columns. */
int cv_quantized_weights_axis(const cv_node *node);
int cv_quantized_weight_zero(const cv_node *node, int64_t column);
/* Adds to each column's entry its weights, less their zero point. A mean's weights are ones. */
void cv_sum_quantized_weights(const cv_node *node, int32_t *sums);
/* The float operator that a node of sums stands for. For any other node, its own. */
const cv_op *cv_float_op(const cv_node *node);

/* A column's steps start from float32(sum + offset) * multiplier + shift. An activation's result is
 * multiplied by `gain`. */
typedef struct {
    int32_t offset;
    float multiplier, shift, gain;
} cv_quantized_column;

cv_quantized_column cv_quantized_column_of(const cv_node *node, int64_t column);

/* With x and the operand less their zero
 * points, ADD gives x * `first` + operand * `second`, and MUL x * operand * `first`. With neither,
 * cv_requantize_op is a DQ, which multiplies by `first`, or a Q, which divides by the scale. */
typedef struct {
    float first, second;
} cv_quantized_factors;

cv_quantized_factors cv_quantized_factors_of(const cv_node *node);
