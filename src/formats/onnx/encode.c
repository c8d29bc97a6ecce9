#include "formats/onnx/encode.h"

#include <string.h>

#include "base/memory.h"

enum { LONGEST_VARINT = 10, FIELD_NUMBERS = 32 };

void cv_encoder_free(cv_encoder *out) {
    cv_free(out->bytes);
    *out = (cv_encoder){0};
}

static void append(cv_encoder *out, const void *bytes, size_t size) {
    if (out->status != CONVOLT_OK || size == 0)
        return;
    if (size > out->capacity - out->size) {
        size_t capacity = 2 * (out->size + size);
        uint8_t *larger = cv_resize(out->bytes, capacity);
        if (!larger) {
            out->status = CONVOLT_OUT_OF_MEMORY;
            return;
        }
        out->bytes = larger;
        out->capacity = capacity;
    }
    memcpy(out->bytes + out->size, bytes, size);
    out->size += size;
}

static size_t spell_varint(uint64_t value, uint8_t bytes[LONGEST_VARINT]) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    return size;
}

static void append_varint(cv_encoder *out, uint64_t value) {
    uint8_t bytes[LONGEST_VARINT];
    append(out, bytes, spell_varint(value, bytes));
}

static void append_key(cv_encoder *out, int number, cv_wire wire) {
    append_varint(out, (uint64_t)number << 3 | wire);
}

void cv_encode_int(cv_encoder *out, int number, int64_t value) {
    append_key(out, number, CV_WIRE_VARINT);
    append_varint(out, (uint64_t)value);
}

void cv_encode_bytes(cv_encoder *out, int number, const void *bytes, size_t size) {
    append_key(out, number, CV_WIRE_BYTES);
    append_varint(out, size);
    append(out, bytes, size);
}

void cv_encode_string(cv_encoder *out, int number, const char *text) {
    cv_encode_bytes(out, number, text, strlen(text));
}

size_t cv_encode_open(cv_encoder *out, int number) {
    append_key(out, number, CV_WIRE_BYTES);
    return out->size;
}

void cv_encode_close(cv_encoder *out, size_t opened) {
    uint8_t length[LONGEST_VARINT];
    size_t size = out->size - opened, length_size = spell_varint(size, length);
    append(out, length, length_size);
    if (out->status != CONVOLT_OK)
        return;
    memmove(out->bytes + opened + length_size, out->bytes + opened, size);
    memcpy(out->bytes + opened, length, length_size);
}

static void copy_field(cv_encoder *out, int number, const cv_field *field) {
    if (field->wire == CV_WIRE_BYTES) {
        cv_encode_bytes(out, number, field->bytes.at, field->bytes.size);
    } else if (field->wire == CV_WIRE_VARINT) {
        cv_encode_int(out, number, (int64_t)field->value);
    } else {
        append_key(out, number, field->wire);
        append(out, &field->value, field->wire == CV_WIRE_32 ? 4 : 8);
    }
}

void cv_encode_copy(cv_encoder *out, cv_bytes message, unsigned omitted) {
    for (int number = 1; number < FIELD_NUMBERS; number++) {
        cv_bytes rest = message;
        cv_field field;
        while (!(omitted & CV_FIELD_BIT(number)) && cv_proto_next(&rest, number, &field))
            copy_field(out, number, &field);
    }
}

void cv_encode_tensor(cv_encoder *out, int number, const char *name, const cv_tensor *tensor) {
    static const int codes[] = {[CV_FLOAT32] = 1, [CV_UINT8] = 2, [CV_INT8] = 3,
                                [CV_INT32] = 6,   [CV_INT64] = 7, [CV_FLOAT8] = 17};
    size_t opened = cv_encode_open(out, number);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        cv_encode_int(out, TENSOR_DIMS, tensor->shape.dims[axis]);
    cv_encode_int(out, TENSOR_TYPE, codes[tensor->type]);
    cv_encode_string(out, TENSOR_NAME, name);
    cv_encode_bytes(out, TENSOR_RAW, tensor->data, cv_tensor_bytes(tensor));
    cv_encode_close(out, opened);
}

size_t cv_encode_node(cv_encoder *out, const char *operation, const char *const *inputs,
                      const char *output) {
    size_t opened = cv_encode_open(out, GRAPH_NODE);
    for (; *inputs; inputs++)
        cv_encode_string(out, NODE_INPUT, *inputs);
    cv_encode_string(out, NODE_OUTPUT, output);
    cv_encode_string(out, NODE_OPERATOR, operation);
    return opened;
}

size_t cv_encode_attribute(cv_encoder *out, const char *name, cv_onnx_kind kind) {
    size_t opened = cv_encode_open(out, NODE_ATTRIBUTE);
    cv_encode_string(out, ATTRIBUTE_NAME, name);
    cv_encode_int(out, ATTRIBUTE_KIND, kind);
    return opened;
}

void cv_encode_int_attribute(cv_encoder *out, const char *name, int64_t value) {
    size_t opened = cv_encode_attribute(out, name, KIND_INT);
    cv_encode_int(out, KIND_INT + 1, value);
    cv_encode_close(out, opened);
}

void cv_encode_ints_attribute(cv_encoder *out, const char *name, const int64_t *values, int count) {
    size_t opened = cv_encode_attribute(out, name, KIND_INTS);
    for (int i = 0; i < count; i++)
        cv_encode_int(out, KIND_INTS + 1, values[i]);
    cv_encode_close(out, opened);
}

void cv_encode_string_attribute(cv_encoder *out, const char *name, const char *value) {
    size_t opened = cv_encode_attribute(out, name, KIND_STRING);
    cv_encode_string(out, KIND_STRING + 1, value);
    cv_encode_close(out, opened);
}
