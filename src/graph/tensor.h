/* Element types, shapes, and dense arrays in host memory. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

#define CV_MAX_RANK CONVOLT_MAX_RANK
#define CV_MAX_ELEMENTS (INT64_C(1) << 36)

typedef enum {
    CV_FLOAT32 = CONVOLT_FLOAT32,
    CV_FLOAT16 = CONVOLT_FLOAT16,
    CV_FLOAT64 = CONVOLT_FLOAT64,
    CV_INT64 = CONVOLT_INT64,
    CV_INT32 = CONVOLT_INT32,
    CV_INT8 = CONVOLT_INT8,
    CV_UINT8 = CONVOLT_UINT8,
    CV_BOOL = CONVOLT_BOOL,
    CV_BFLOAT16 = CONVOLT_BFLOAT16, /* a value of this type is only ever cast, from or to a float */
    CV_INT16 = CONVOLT_INT16,
    CV_UINT16 = CONVOLT_UINT16,
    CV_UINT32 = CONVOLT_UINT32,
    CV_UINT64 = CONVOLT_UINT64,
    CV_INT4 = CONVOLT_INT4, /* these two are stored as int8 and uint8 are */
    CV_UINT4 = CONVOLT_UINT4,
    /* E4M3. It is the type of constants, and the storage of floats that were rounded to it. No
     * input or output of a model has it. */
    CV_FLOAT8,
} cv_type;

#define CV_TYPE_COUNT (CV_FLOAT8 + 1)

size_t cv_type_size(cv_type type);
const char *cv_type_name(cv_type type);
bool cv_type_is_float(cv_type type);
/* The bits that an element needs: 4 for int4, and 1 for bool. */
int cv_type_bits(cv_type type);
/* The range of an integer type, or of bool. */
int64_t cv_type_least(cv_type type);
uint64_t cv_type_greatest(cv_type type);

/* Arithmetic on float16 is done in float32. Only casts, and memory of that type, round it. */
static inline cv_type cv_unrounded_type(cv_type type) {
    return type == CV_FLOAT16 ? CV_FLOAT32 : type;
}

#define CV_LARGEST_HALF 65504.0

float cv_half_to_float(uint16_t half);
/* Rounds once, to nearest even. */
uint16_t cv_half_from_double(double value);

#define CV_LARGEST_FLOAT8 448.0

float cv_float8_to_float(uint8_t float8);
/* Rounds to nearest even. What is larger than the largest, infinity too, becomes that. */
uint8_t cv_float8_from_double(double value);

typedef struct {
    int rank;
    int64_t dims[CV_MAX_RANK];
} cv_shape;

#define cv_too_many_axes()                                                                         \
    cv_fail(CONVOLT_UNSUPPORTED, "a tensor of more than %d axes", CV_MAX_RANK)

/* For a shape that passed cv_shape_check. */
int64_t cv_shape_count(const cv_shape *shape);
/* Refuses a negative size, and more than CV_MAX_ELEMENTS. */
cv_status cv_shape_check(const cv_shape *shape);
bool cv_shape_equal(const cv_shape *a, const cv_shape *b);
/* Row-major strides, in elements. */
void cv_shape_strides(const cv_shape *shape, int64_t strides[CV_MAX_RANK]);

typedef struct {
    char chars[CV_MAX_RANK * 21 + 8];
} cv_shape_text;

/* For messages: `cv_shape_print(&shape).chars` is "1x3x224x224", or "scalar". */
cv_shape_text cv_shape_print(const cv_shape *shape);

/* A tensor on the stack, with only type, shape and data set, serves to describe borrowed memory. */
typedef struct cv_tensor {
    cv_type type;
    cv_shape shape;
    void *data;
    uint64_t id; /* names the data, which reshaped tensors share; never reused */
    struct cv_tensor *data_owner;
    atomic_int references;
} cv_tensor;

/* The elements are left unset. The caller holds one reference. */
cv_status cv_tensor_create(cv_type type, const cv_shape *shape, cv_tensor **tensor);
/* Shares the data of `source`. */
cv_status cv_tensor_reshape(cv_tensor *source, const cv_shape *shape, cv_tensor **tensor);
cv_tensor *cv_tensor_retain(cv_tensor *tensor);
void cv_tensor_release(cv_tensor *tensor);
size_t cv_tensor_bytes(const cv_tensor *tensor);

/* Elements of any type, converted as Cast does. Floats out of an integer's range saturate to
 * int64 and then wrap; NaN gives 0. As an integer, a uint64 is its bits. */
double cv_tensor_real(const cv_tensor *tensor, int64_t index);
int64_t cv_tensor_integer(const cv_tensor *tensor, int64_t index);
void cv_tensor_set_real(cv_tensor *tensor, int64_t index, double value);
void cv_tensor_set_integer(cv_tensor *tensor, int64_t index, int64_t value);
/* The first `count` elements at once, which is quicker. */
void cv_tensor_reals(const cv_tensor *tensor, int64_t count, double *values);
void cv_tensor_set_reals(cv_tensor *tensor, int64_t count, const double *values);
