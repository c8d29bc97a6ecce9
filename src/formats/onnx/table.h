/* What the tables of operators are written in. docs/operators.md is generated from them, with each
 * comment that ends the first line of an entry as that operator's note. */
#pragma once

#include <limits.h>
#include <math.h>

#include "formats/onnx/builders.h"

// clang-format off

/* An entry: the name, the first opset, the inner operator and the most inputs; then any more
 * members of cv_onnx_operator. */
#define OP(name_, since_, op_, inputs, ...)                                                        \
    {.name = (name_), .since = (since_), .op = (op_), .most_inputs = (inputs), __VA_ARGS__}
#define ANY INT_MAX
#define RULES(...) .rules = (const cv_onnx_rule[]){__VA_ARGS__, {.action = CV_RULE_END}}

/* The rules of node.h. `op` names the struct cv_<op>_attrs. */
#define MEMBER(op, member_)                                                                        \
    .offset = offsetof(cv_##op##_attrs, member_),                                                  \
    .member = _Generic(((cv_##op##_attrs *)0)->member_, int64_t: CV_MEMBER_INT64,                  \
                       bool: CV_MEMBER_BOOL, double: CV_MEMBER_DOUBLE,                             \
                       cv_integers: CV_MEMBER_LIST, default: CV_MEMBER_INT)
#define REQUIRED NAN
#define NUMBER(op, member, name, fallback)                                                         \
    {CV_RULE_NUMBER, name, MEMBER(op, member), .value = (fallback)}
#define CHOICE(op, member, name, choices_, fallback)                                               \
    {CV_RULE_CHOICE, name, MEMBER(op, member), .value = (fallback), .choices = (choices_)}
#define TYPE(op, member, name, fallback) {CV_RULE_TYPE, name, MEMBER(op, member), .value = (fallback)}
#define FIXED(op, member, value_) {CV_RULE_FIXED, MEMBER(op, member), .value = (value_)}
#define INPUT(index, name, kind) {CV_RULE_INPUT, name, .offset = (index), .value = (kind)}
#define ONLY(name, value_) {CV_RULE_ONLY, name, .value = (value_)}
#define IGNORED(name_) {CV_RULE_IGNORED, .name = (name_)}

/* What both tables have. */
#define GEMM_RULES                                                                                 \
    NUMBER(gemm, alpha, "alpha", 1), NUMBER(gemm, beta, "beta", 1),                                \
    NUMBER(gemm, transpose_a, "transA", 0), NUMBER(gemm, transpose_b, "transB", 0)
#define QUANTIZATION(name, since, op)                                                              \
    OP(name, since, op, 3,                                                                         \
       RULES(NUMBER(quantize, axis, "axis", 1), NUMBER(quantize, block, "block_size", 0),          \
             TYPE(quantize, output_type, "output_dtype", CV_DEFAULT_TYPE),                         \
             TYPE(quantize, division_type, "precision", CV_DEFAULT_TYPE),                          \
             NUMBER(quantize, saturates, "saturate", 1)))

// clang-format on
