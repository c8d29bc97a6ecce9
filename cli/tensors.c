#include "tensors.h"

#include <inttypes.h>
#include <math.h>

size_t element_count(const convolt_tensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)tensor->dims[axis];
    return count;
}

size_t tensor_bytes(const convolt_tensor *tensor) {
    return element_count(tensor) * convolt_type_size(tensor->type);
}

bool are_alike(const convolt_tensor *a, const convolt_tensor *b) {
    return a->type == b->type && a->memory == b->memory && a->rank == b->rank &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static double bfloat_value(uint16_t bits) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits << 16}, sizeof value);
    return value;
}

double element_at(const convolt_tensor *tensor, size_t index) {
    switch (tensor->type) {
    case CONVOLT_FLOAT32: return ((const float *)tensor->data)[index];
    case CONVOLT_FLOAT16: return half_value(((const uint16_t *)tensor->data)[index]);
    case CONVOLT_BFLOAT16: return bfloat_value(((const uint16_t *)tensor->data)[index]);
    case CONVOLT_FLOAT64: return ((const double *)tensor->data)[index];
    case CONVOLT_INT64: return (double)((const int64_t *)tensor->data)[index];
    case CONVOLT_INT32: return ((const int32_t *)tensor->data)[index];
    case CONVOLT_INT16: return ((const int16_t *)tensor->data)[index];
    case CONVOLT_UINT64: return (double)((const uint64_t *)tensor->data)[index];
    case CONVOLT_UINT32: return ((const uint32_t *)tensor->data)[index];
    case CONVOLT_UINT16: return ((const uint16_t *)tensor->data)[index];
    case CONVOLT_INT4:
    case CONVOLT_INT8: return ((const int8_t *)tensor->data)[index];
    default: return ((const uint8_t *)tensor->data)[index];
    }
}

short_text element_text(const convolt_tensor *tensor, size_t index) {
    short_text text;
    if (tensor->type == CONVOLT_INT64)
        sprintf(text.chars, "%" PRId64, ((const int64_t *)tensor->data)[index]);
    else if (tensor->type == CONVOLT_UINT64)
        sprintf(text.chars, "%" PRIu64, ((const uint64_t *)tensor->data)[index]);
    else
        sprintf(text.chars, "%g", element_at(tensor, index));
    return text;
}

convolt_tensor tensor_row(const convolt_tensor *tensor, size_t index) {
    convolt_tensor row = *tensor;
    row.dims[0] = 1;
    row.capacity = tensor_bytes(&row);
    row.data = (uint8_t *)tensor->data + index * row.capacity;
    return row;
}

void free_tensors(convolt_session *session, convolt_tensor *tensors, size_t count) {
    for (size_t i = 0; tensors && i < count; i++)
        convolt_tensor_free(session, &tensors[i], NULL);
    free(tensors);
}

bool needs_shape(const convolt_port *port) {
    bool open = port->rank < 0;
    for (int axis = 1; axis < port->rank; axis++)
        open |= port->dims[axis] < 0;
    return open;
}
