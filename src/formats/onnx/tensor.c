/* Element types, constants, and the types of ports. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/external.h"
#include "formats/onnx/importer.h"

cv_status cv_onnx_type(int64_t code, cv_type *type) {
    static const char *const names[] = {
        "undefined",      "float32",  "uint8",        "int8",           "uint16",
        "int16",          "int32",    "int64",        "string",         "bool",
        "float16",        "float64",  "uint32",       "uint64",         "complex64",
        "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
        "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
        "uint2",          "int2",     "float6e2m3",   "float6e3m2",
    };
    if (code < 0 || code >= CV_COUNT(names))
        return cv_fail(CONVOLT_UNSUPPORTED, "type number %" PRId64, code);
    for (*type = CV_FLOAT32; *type < CV_TYPE_COUNT; ++*type)
        if (strcmp(cv_type_name(*type), names[code]) == 0)
            return CONVOLT_OK;
    *type = CV_FLOAT32;
    return cv_fail(CONVOLT_UNSUPPORTED, "type %s", names[code]);
}

cv_type cv_onnx_held_type(cv_type type) {
    return type == CV_BFLOAT16 ? CV_FLOAT32 : type;
}

/* The constant's elements are left unset. */
static cv_status add_constant(cv_onnx_scope *scope, cv_type type, const cv_shape *shape,
                              cv_value **value) {
    *value = cv_build_blank(&scope->builder, type, shape);
    CV_TRY(scope->builder.status);
    scope->importer->model->info.weight_bytes += cv_tensor_bytes((*value)->constant);
    return CONVOLT_OK;
}

static cv_status wrong_size(cv_type type, const cv_shape *shape) {
    return cv_fail(CONVOLT_INVALID_MODEL, "the data does not match its type %s and shape %s",
                   cv_type_name(type), cv_shape_print(shape).chars);
}

cv_status cv_onnx_constant_from(cv_onnx_scope *scope, cv_numbers numbers, cv_type type,
                                const cv_shape *shape, cv_value **value) {
    if (cv_numbers_count(numbers) != (size_t)cv_shape_count(shape))
        return wrong_size(type, shape);
    CV_TRY(add_constant(scope, type, shape, value));
    /* Whatever the type, an element is the low bytes of its number. */
    size_t size = cv_type_size(type);
    char *element = (*value)->constant->data;
    for (uint64_t bits; cv_numbers_next(&numbers, &bits); element += size)
        memcpy(element, &(uint64_t){type == CV_BOOL ? bits != 0 : bits}, size);
    return CONVOLT_OK;
}

static cv_numbers listed_elements(cv_bytes message, cv_type type) {
    switch (type) {
    case CV_FLOAT32: return cv_proto_numbers(message, TENSOR_FLOATS, CV_WIRE_32);
    case CV_FLOAT64: return cv_proto_numbers(message, TENSOR_DOUBLES, CV_WIRE_64);
    case CV_INT64: return cv_proto_numbers(message, TENSOR_INT64S, CV_WIRE_VARINT);
    case CV_UINT32:
    case CV_UINT64: return cv_proto_numbers(message, TENSOR_UINT64S, CV_WIRE_VARINT);
    default: return cv_proto_numbers(message, TENSOR_INT32S, CV_WIRE_VARINT);
    }
}

static uint64_t bytes_of(cv_type type, const cv_shape *shape) {
    return (uint64_t)cv_shape_count(shape) * cv_type_size(type);
}

static cv_status copy_raw(cv_onnx_scope *scope, const uint8_t *bytes, bool mapped, cv_type type,
                          const cv_shape *shape, cv_value **value) {
    CV_TRY(add_constant(scope, type, shape, value));
    uint8_t *data = (*value)->constant->data;
    size_t size = bytes_of(type, shape);
    if (size > 0 && mapped)
        cv_mapped_copy(data, bytes, size);
    else if (size > 0)
        memcpy(data, bytes, size);
    for (size_t i = 0; type == CV_BOOL && i < size; i++)
        data[i] = data[i] != 0;
    return CONVOLT_OK;
}

typedef struct {
    const char *location;
    uint64_t offset, length;
} external_range;

static cv_status parse_size(const char *text, uint64_t *size) {
    char *end;
    errno = 0;
    *size = strtoull(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || *end || errno)
        return cv_fail(CONVOLT_INVALID_MODEL, "'%.40s' is not an offset or a length", text);
    return CONVOLT_OK;
}

static cv_status read_range(cv_region *scratch, cv_bytes message, external_range *range) {
    for (cv_field entry; cv_proto_next(&message, TENSOR_EXTERNAL_ENTRY, &entry);) {
        cv_bytes key = cv_proto_find(entry.bytes, ENTRY_KEY).bytes;
        cv_bytes value = cv_proto_find(entry.bytes, ENTRY_VALUE).bytes;
        const char *text = cv_region_string(scratch, (const char *)value.at, value.size);
        CV_TRY_ALLOC(text);
        if (cv_bytes_equal(key, "location"))
            range->location = text;
        else if (cv_bytes_equal(key, "offset"))
            CV_TRY(parse_size(text, &range->offset));
        else if (cv_bytes_equal(key, "length"))
            CV_TRY(parse_size(text, &range->length));
    }
    if (!range->location || !range->location[0])
        return cv_fail(CONVOLT_INVALID_MODEL, "its external data has no location");
    return CONVOLT_OK;
}

static cv_status read_external(cv_onnx_scope *scope, cv_bytes message, cv_type type,
                               const cv_shape *shape, cv_value **value) {
    external_range range = {.length = bytes_of(type, shape)};
    CV_TRY(read_range(&scope->importer->scratch, message, &range));
    if (range.length != bytes_of(type, shape))
        return wrong_size(type, shape);
    cv_mapped_file file;
    CV_TRY(cv_external_open(scope->importer->source, range.location, &file));
    cv_status status =
        range.offset <= file.size && range.length <= file.size - range.offset
            ? copy_raw(scope, file.bytes + range.offset, true, type, shape, value)
            : cv_fail(CONVOLT_INVALID_MODEL, "external data '%s' is cut short", range.location);
    cv_mapped_file_close(&file);
    return status;
}

static cv_status read_elements(cv_onnx_scope *scope, cv_bytes message, cv_type type,
                               const cv_shape *shape, cv_value **value) {
    if (cv_proto_find(message, TENSOR_IS_EXTERNAL).value)
        return read_external(scope, message, type, shape, value);
    cv_bytes raw = cv_proto_find(message, TENSOR_RAW).bytes;
    if (raw.size == 0)
        return cv_onnx_constant_from(scope, listed_elements(message, type), type, shape, value);
    if (raw.size != bytes_of(type, shape))
        return wrong_size(type, shape);
    return copy_raw(scope, raw.at, scope->importer->source->path != NULL, type, shape, value);
}

/* From bfloat16, or from bytes that each hold two elements, the first in the low bits. */
static cv_status widen(cv_value *value, cv_type type, const cv_shape *shape) {
    const cv_tensor *stored = value->constant;
    cv_tensor *wide = NULL;
    CV_TRY(cv_tensor_create(type, shape, &wide));
    for (int64_t i = 0, count = cv_shape_count(shape); i < count; i++) {
        if (stored->type == CV_BFLOAT16)
            cv_tensor_set_real(wide, i, cv_tensor_real(stored, i));
        else
            cv_tensor_set_integer(wide, i, cv_tensor_integer(stored, i / 2) >> (i % 2 * 4));
    }
    cv_value_set_constant(value, wide);
    cv_tensor_release(wide);
    return CONVOLT_OK;
}

static cv_status read_stored(cv_onnx_scope *scope, cv_bytes message, cv_type *type, cv_shape *shape,
                             cv_value **value) {
    CV_TRY(cv_onnx_type((int64_t)cv_proto_find(message, TENSOR_TYPE).value, type));
    *shape = (cv_shape){0};
    cv_numbers dims = cv_proto_numbers(message, TENSOR_DIMS, CV_WIRE_VARINT);
    for (uint64_t size; cv_numbers_next(&dims, &size);) {
        if (shape->rank == CV_MAX_RANK)
            return cv_too_many_axes();
        shape->dims[shape->rank++] = (int64_t)size;
    }
    if (cv_shape_check(shape) != CONVOLT_OK)
        return CONVOLT_INVALID_MODEL;
    cv_shape pairs = {1, {(cv_shape_count(shape) + 1) / 2}};
    return cv_type_bits(*type) == 4 ? read_elements(scope, message, CV_UINT8, &pairs, value)
                                    : read_elements(scope, message, *type, shape, value);
}

cv_status cv_onnx_stored_constant(cv_onnx_scope *scope, cv_bytes message, cv_value **value) {
    return read_stored(scope, message, &(cv_type){CV_FLOAT32}, &(cv_shape){0}, value);
}

cv_status cv_onnx_constant(cv_onnx_scope *scope, cv_bytes message, cv_value **value) {
    cv_type type;
    cv_shape shape;
    CV_TRY(read_stored(scope, message, &type, &shape, value));
    return cv_type_bits(type) == 4 || type == CV_BFLOAT16
               ? widen(*value, cv_onnx_held_type(type), &shape)
               : CONVOLT_OK;
}

static cv_field tensor_type_of(cv_bytes port) {
    return cv_proto_find(cv_proto_find(port, PORT_TYPE).bytes, TYPE_TENSOR);
}

cv_status cv_onnx_denotations(cv_onnx_importer *importer, cv_bytes message,
                              const char **denotations) {
    cv_bytes shape = cv_proto_find(tensor_type_of(message).bytes, TYPE_SHAPE).bytes;
    cv_field dim;
    for (int axis = 0; axis < CV_MAX_RANK && cv_proto_next(&shape, SHAPE_DIM, &dim); axis++) {
        cv_bytes text = cv_proto_find(dim.bytes, DIM_DENOTATION).bytes;
        if (text.size > 0)
            CV_TRY_ALLOC(denotations[axis] = cv_onnx_string(importer, text));
    }
    return CONVOLT_OK;
}

static cv_status read_dims(cv_onnx_importer *importer, cv_bytes shape, convolt_port *port) {
    port->rank = 0;
    for (cv_field dim; cv_proto_next(&shape, SHAPE_DIM, &dim); port->rank++) {
        if (port->rank == CV_MAX_RANK)
            return cv_too_many_axes();
        cv_field size = cv_proto_find(dim.bytes, DIM_SIZE);
        cv_bytes name = cv_proto_find(dim.bytes, DIM_NAME).bytes;
        port->dims[port->rank] =
            size.present && (int64_t)size.value >= 0 ? (int64_t)size.value : -1;
        if (name.size > 0 && !size.present)
            CV_TRY_ALLOC(port->dim_names[port->rank] = cv_onnx_string(importer, name));
    }
    return CONVOLT_OK;
}

cv_status cv_onnx_port(cv_onnx_importer *importer, cv_bytes message, convolt_port *port) {
    *port = (convolt_port){.rank = -1};
    CV_TRY_ALLOC(port->name = cv_onnx_string(importer, cv_proto_find(message, PORT_NAME).bytes));
    if (cv_proto_find(message, PORT_TYPE).bytes.size == 0)
        return CONVOLT_OK;
    cv_field tensor = tensor_type_of(message);
    if (!tensor.present)
        return cv_fail(CONVOLT_UNSUPPORTED, "a sequence, map, optional or sparse input or output");
    cv_type type;
    CV_TRY(cv_onnx_type((int64_t)cv_proto_find(tensor.bytes, TYPE_ELEMENT).value, &type));
    if (type == CV_FLOAT8)
        return cv_fail(CONVOLT_UNSUPPORTED, "type %s at an input or output", cv_type_name(type));
    port->type = (convolt_type)type;
    cv_field shape = cv_proto_find(tensor.bytes, TYPE_SHAPE);
    return shape.present ? read_dims(importer, shape.bytes, port) : CONVOLT_OK;
}
