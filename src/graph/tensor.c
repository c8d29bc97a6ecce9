#include "graph/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

static const struct {
    const char *name;
    int bits;
    enum { REAL, SIGNED, UNSIGNED } kind;
} types[CV_TYPE_COUNT] = {
    [CV_FLOAT32] = {"float32", 32, REAL}, [CV_FLOAT16] = {"float16", 16, REAL},
    [CV_FLOAT64] = {"float64", 64, REAL}, [CV_BFLOAT16] = {"bfloat16", 16, REAL},
    [CV_INT64] = {"int64", 64, SIGNED},   [CV_UINT64] = {"uint64", 64, UNSIGNED},
    [CV_INT32] = {"int32", 32, SIGNED},   [CV_UINT32] = {"uint32", 32, UNSIGNED},
    [CV_INT16] = {"int16", 16, SIGNED},   [CV_UINT16] = {"uint16", 16, UNSIGNED},
    [CV_INT8] = {"int8", 8, SIGNED},      [CV_UINT8] = {"uint8", 8, UNSIGNED},
    [CV_INT4] = {"int4", 4, SIGNED},      [CV_UINT4] = {"uint4", 4, UNSIGNED},
    [CV_BOOL] = {"bool", 1, UNSIGNED},    [CV_FLOAT8] = {"float8e4m3fn", 8, REAL},
};

size_t cv_type_size(cv_type type) {
    return (size_t)(types[type].bits + 7) / 8;
}

const char *cv_type_name(cv_type type) {
    return types[type].name;
}

bool cv_type_is_float(cv_type type) {
    return types[type].kind == REAL;
}

int cv_type_bits(cv_type type) {
    return types[type].bits;
}

int64_t cv_type_least(cv_type type) {
    return types[type].kind == SIGNED ? -(int64_t)cv_type_greatest(type) - 1 : 0;
}

uint64_t cv_type_greatest(cv_type type) {
    return UINT64_MAX >> (64 - types[type].bits + (types[type].kind == SIGNED));
}

const char *convolt_type_name(convolt_type type) {
    return (unsigned)type < CV_TYPE_COUNT ? types[type].name : "unknown";
}

size_t convolt_type_size(convolt_type type) {
    return (unsigned)type < CV_TYPE_COUNT ? cv_type_size((cv_type)type) : 0;
}

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float cv_half_to_float(uint16_t half) {
    uint32_t magnitude = half & 0x7fffU;
    float value;
    if (magnitude < 0x400)
        value = (float)magnitude * 0x1p-24F;
    else if (magnitude < 0x7c00)
        value = float_from_bits((magnitude << 13) + ((127U - 15U) << 23));
    else
        value = float_from_bits(magnitude << 13 | 0x7f800000U);
    return half & 0x8000U ? -value : value;
}

uint16_t cv_half_from_double(double value) {
    unsigned sign = signbit(value) ? 0x8000U : 0;
    double magnitude = fabs(value);
    if (isnan(value))
        return 0x7e00;
    if (magnitude >= 65520)
        return (uint16_t)(sign | 0x7c00U);
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    /* The leading one, and any carry from rounding, add into the exponent field. */
    unsigned significand = (unsigned)nearbyint(ldexp(magnitude, 10 - exponent));
    return (uint16_t)(sign | (((unsigned)(exponent + 14) << 10) + significand));
}

float cv_float8_to_float(uint8_t float8) {
    uint32_t magnitude = float8 & 0x7fU;
    float value = magnitude < 8      ? (float)magnitude * 0x1p-9F
                  : magnitude < 0x7f ? float_from_bits((magnitude << 20) + ((127U - 7U) << 23))
                                     : NAN;
    return copysignf(value, float8 & 0x80U ? -1 : 1);
}

uint8_t cv_float8_from_double(double value) {
    enum { DROPPED_BITS = 52 - 3 };
    unsigned sign = signbit(value) ? 0x80U : 0;
    double magnitude = fabs(value) > CV_LARGEST_FLOAT8 ? CV_LARGEST_FLOAT8 : fabs(value);
    if (isnan(value))
        return 0x7f;
    if (magnitude < 0x1p-6)
        return (uint8_t)(sign | (unsigned)nearbyint(magnitude * 0x1p9));
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits += (UINT64_C(1) << (DROPPED_BITS - 1)) - 1 + (bits >> DROPPED_BITS & 1);
    return (uint8_t)(sign | ((bits >> DROPPED_BITS) - ((1023U - 7U) << 3)));
}

static uint16_t bfloat_from_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

int64_t cv_shape_count(const cv_shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= shape->dims[axis];
    return count;
}

cv_status cv_shape_check(const cv_shape *shape) {
    if (shape->rank < 0 || shape->rank > CV_MAX_RANK)
        return cv_fail(CONVOLT_UNSUPPORTED, "rank %d is outside the limits of 0 to %d", shape->rank,
                       CV_MAX_RANK);
    /* Empty axes count as 1, so that the strides of an empty tensor cannot overflow either. */
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return cv_fail(CONVOLT_INVALID_ARGUMENT, "shape %s has a negative size",
                           cv_shape_print(shape).chars);
        if (__builtin_mul_overflow(count, cv_max(shape->dims[axis], 1), &count) ||
            count > CV_MAX_ELEMENTS)
            return cv_fail(CONVOLT_UNSUPPORTED,
                           "shape %s is past the limit of %" PRId64 " elements",
                           cv_shape_print(shape).chars, CV_MAX_ELEMENTS);
    }
    return CONVOLT_OK;
}

bool cv_shape_equal(const cv_shape *a, const cv_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0;
}

void cv_shape_strides(const cv_shape *shape, int64_t strides[CV_MAX_RANK]) {
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape->dims[axis];
    }
}

cv_shape_text cv_shape_print(const cv_shape *shape) {
    cv_shape_text text = {"scalar"};
    size_t used = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        used += (size_t)snprintf(text.chars + used, sizeof text.chars - used, "%s%" PRId64,
                                 axis ? "x" : "", shape->dims[axis]);
    return text;
}

static cv_status create_header(cv_type type, const cv_shape *shape, cv_tensor **tensor) {
    *tensor = NULL;
    CV_TRY(cv_shape_check(shape));
    CV_TRY_ALLOC(*tensor = cv_alloc(1, sizeof **tensor));
    (*tensor)->type = type;
    (*tensor)->shape = *shape;
    atomic_init(&(*tensor)->references, 1);
    return CONVOLT_OK;
}

cv_status cv_tensor_create(cv_type type, const cv_shape *shape, cv_tensor **tensor) {
    static atomic_uint_fast64_t last_id;
    CV_TRY(create_header(type, shape, tensor));
    (*tensor)->id = ++last_id;
    (*tensor)->data = cv_alloc_data(cv_tensor_bytes(*tensor));
    if ((*tensor)->data)
        return CONVOLT_OK;
    cv_free(*tensor);
    *tensor = NULL;
    return CONVOLT_OUT_OF_MEMORY;
}

cv_status cv_tensor_reshape(cv_tensor *source, const cv_shape *shape, cv_tensor **tensor) {
    CV_TRY(create_header(source->type, shape, tensor));
    (*tensor)->id = source->id;
    (*tensor)->data = source->data;
    (*tensor)->data_owner = cv_tensor_retain(source->data_owner ? source->data_owner : source);
    return CONVOLT_OK;
}

cv_tensor *cv_tensor_retain(cv_tensor *tensor) {
    tensor->references++;
    return tensor;
}

void cv_tensor_release(cv_tensor *tensor) {
    while (tensor && --tensor->references == 0) {
        cv_tensor *owner = tensor->data_owner;
        if (!owner)
            cv_free(tensor->data);
        cv_free(tensor);
        tensor = owner;
    }
}

size_t cv_tensor_bytes(const cv_tensor *tensor) {
    return (size_t)cv_shape_count(&tensor->shape) * cv_type_size(tensor->type);
}

static int64_t saturate(double value) {
    if (isnan(value))
        return 0;
    if (fabs(value) >= 0x1p63)
        return value < 0 ? INT64_MIN : INT64_MAX;
    return (int64_t)value;
}

static double read_float(const cv_tensor *tensor, int64_t index) {
    switch (tensor->type) {
    case CV_FLOAT32: return ((const float *)tensor->data)[index];
    case CV_FLOAT64: return ((const double *)tensor->data)[index];
    case CV_FLOAT16: return cv_half_to_float(((const uint16_t *)tensor->data)[index]);
    case CV_FLOAT8: return cv_float8_to_float(((const uint8_t *)tensor->data)[index]);
    default: return float_from_bits((uint32_t)((const uint16_t *)tensor->data)[index] << 16);
    }
}

static int64_t read_integer(const cv_tensor *tensor, int64_t index) {
    switch (tensor->type) {
    case CV_UINT64:
    case CV_INT64: return ((const int64_t *)tensor->data)[index];
    case CV_INT32: return ((const int32_t *)tensor->data)[index];
    case CV_UINT32: return ((const uint32_t *)tensor->data)[index];
    case CV_INT16: return ((const int16_t *)tensor->data)[index];
    case CV_UINT16: return ((const uint16_t *)tensor->data)[index];
    case CV_INT4:
    case CV_INT8: return ((const int8_t *)tensor->data)[index];
    case CV_UINT4:
    case CV_UINT8: return ((const uint8_t *)tensor->data)[index];
    default: return ((const uint8_t *)tensor->data)[index] != 0;
    }
}

static void write_float(cv_tensor *tensor, int64_t index, double value) {
    switch (tensor->type) {
    case CV_FLOAT32: ((float *)tensor->data)[index] = (float)value; break;
    case CV_FLOAT64: ((double *)tensor->data)[index] = value; break;
    case CV_FLOAT16: ((uint16_t *)tensor->data)[index] = cv_half_from_double(value); break;
    case CV_FLOAT8: ((uint8_t *)tensor->data)[index] = cv_float8_from_double(value); break;
    default: ((uint16_t *)tensor->data)[index] = bfloat_from_float((float)value);
    }
}

static void write_integer(cv_tensor *tensor, int64_t index, int64_t value) {
    switch (tensor->type) {
    case CV_UINT64:
    case CV_INT64: ((int64_t *)tensor->data)[index] = value; break;
    case CV_UINT32:
    case CV_INT32: ((uint32_t *)tensor->data)[index] = (uint32_t)value; break;
    case CV_UINT16:
    case CV_INT16: ((uint16_t *)tensor->data)[index] = (uint16_t)value; break;
    case CV_INT4: ((int8_t *)tensor->data)[index] = (int8_t)(((value & 15) ^ 8) - 8); break;
    case CV_UINT4: ((uint8_t *)tensor->data)[index] = (uint8_t)(value & 15); break;
    case CV_BOOL: ((uint8_t *)tensor->data)[index] = value != 0; break;
    default: ((uint8_t *)tensor->data)[index] = (uint8_t)value;
    }
}

double cv_tensor_real(const cv_tensor *tensor, int64_t index) {
    if (tensor->type == CV_UINT64)
        return (double)(uint64_t)read_integer(tensor, index);
    return cv_type_is_float(tensor->type) ? read_float(tensor, index)
                                          : (double)read_integer(tensor, index);
}

int64_t cv_tensor_integer(const cv_tensor *tensor, int64_t index) {
    return cv_type_is_float(tensor->type) ? saturate(read_float(tensor, index))
                                          : read_integer(tensor, index);
}

void cv_tensor_set_real(cv_tensor *tensor, int64_t index, double value) {
    if (cv_type_is_float(tensor->type))
        write_float(tensor, index, value);
    else if (tensor->type == CV_UINT64 && value >= 0x1p63)
        write_integer(tensor, index, value < 0x1p64 ? (int64_t)(uint64_t)value : -1);
    else
        write_integer(tensor, index, tensor->type == CV_BOOL ? value != 0 : saturate(value));
}

void cv_tensor_set_integer(cv_tensor *tensor, int64_t index, int64_t value) {
    if (cv_type_is_float(tensor->type))
        write_float(tensor, index, (double)value);
    else
        write_integer(tensor, index, value);
}

void cv_tensor_reals(const cv_tensor *tensor, int64_t count, double *values) {
    if (tensor->type == CV_FLOAT32)
        for (int64_t i = 0; i < count; i++)
            values[i] = ((const float *)tensor->data)[i];
    else
        for (int64_t i = 0; i < count; i++)
            values[i] = cv_tensor_real(tensor, i);
}

void cv_tensor_set_reals(cv_tensor *tensor, int64_t count, const double *values) {
    if (tensor->type == CV_FLOAT32)
        for (int64_t i = 0; i < count; i++)
            ((float *)tensor->data)[i] = (float)values[i];
    else
        for (int64_t i = 0; i < count; i++)
            cv_tensor_set_real(tensor, i, values[i]);
}
