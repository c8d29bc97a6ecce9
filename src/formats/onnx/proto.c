#include "formats/onnx/proto.h"

#include <string.h>

static bool give_up(cv_bytes *bytes) {
    *bytes->damaged = true;
    bytes->size = 0;
    return false;
}

static bool take(cv_bytes *bytes, uint64_t size, cv_bytes *taken) {
    if (size > bytes->size)
        return give_up(bytes);
    *taken = (cv_bytes){bytes->at, size, bytes->damaged};
    bytes->at += size;
    bytes->size -= size;
    return true;
}

static bool take_varint(cv_bytes *bytes, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && bytes->size > 0; shift += 7) {
        uint8_t byte = *bytes->at++;
        bytes->size--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return give_up(bytes);
}

static bool take_number(cv_bytes *bytes, cv_wire wire, uint64_t *value) {
    if (wire == CV_WIRE_VARINT)
        return take_varint(bytes, value);
    if (wire != CV_WIRE_32 && wire != CV_WIRE_64)
        return give_up(bytes);
    cv_bytes fixed;
    if (!take(bytes, wire == CV_WIRE_32 ? 4 : 8, &fixed))
        return false;
    *value = 0;
    memcpy(value, fixed.at, fixed.size);
    return true;
}

static cv_field absent_field(const cv_bytes *message) {
    return (cv_field){.bytes = {message->at, 0, message->damaged}};
}

bool cv_proto_next(cv_bytes *message, int number, cv_field *field) {
    uint64_t key, size;
    while (message->size > 0 && take_varint(message, &key)) {
        if (key >> 3 == 0)
            return give_up(message);
        *field = absent_field(message);
        field->wire = (cv_wire)(key & 7);
        field->present = field->wire == CV_WIRE_BYTES
                             ? take_varint(message, &size) && take(message, size, &field->bytes)
                             : take_number(message, field->wire, &field->value);
        if (field->present && key >> 3 == (uint64_t)number)
            return true;
    }
    return false;
}

cv_field cv_proto_find(cv_bytes message, int number) {
    cv_field last = absent_field(&message), field;
    while (cv_proto_next(&message, number, &field))
        last = field;
    return last;
}

size_t cv_proto_count(cv_bytes message, int number) {
    size_t count = 0;
    for (cv_field field; cv_proto_next(&message, number, &field);)
        count++;
    return count;
}

cv_numbers cv_proto_numbers(cv_bytes message, int number, cv_wire wire) {
    return (cv_numbers){.message = message, .number = number, .wire = wire};
}

bool cv_numbers_next(cv_numbers *numbers, uint64_t *value) {
    while (numbers->packed.size == 0) {
        cv_field field;
        if (!cv_proto_next(&numbers->message, numbers->number, &field))
            return false;
        if (field.wire == numbers->wire) {
            *value = field.value;
            return true;
        }
        if (field.wire != CV_WIRE_BYTES)
            return give_up(&numbers->message);
        numbers->packed = field.bytes;
    }
    return take_number(&numbers->packed, numbers->wire, value);
}

size_t cv_numbers_count(cv_numbers numbers) {
    size_t count = 0;
    for (uint64_t value; cv_numbers_next(&numbers, &value);)
        count++;
    return count;
}

float cv_proto_float(uint64_t bits) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
    return value;
}

bool cv_bytes_equal(cv_bytes bytes, const char *text) {
    return bytes.size == strlen(text) && memcmp(bytes.at, text, bytes.size) == 0;
}

int cv_bytes_compare(cv_bytes a, cv_bytes b) {
    return a.size != b.size ? (a.size > b.size) - (a.size < b.size) : memcmp(a.at, b.at, a.size);
}
