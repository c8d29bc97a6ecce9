#include "formats/mnn/flatbuffer.h"

#include <string.h>

static bool holds(cv_flat_file *file, size_t position, size_t bytes) {
    bool inside = position <= file->size && bytes <= file->size - position;
    file->damaged |= !inside;
    return inside;
}

static uint32_t read_unsigned(cv_flat_file *file, size_t position, size_t bytes) {
    uint32_t value = 0;
    if (holds(file, position, bytes))
        memcpy(&value, file->bytes + position, bytes);
    return value;
}

static size_t follow(cv_flat_file *file, size_t position) {
    return position + read_unsigned(file, position, 4);
}

/* 0 if the field is absent. */
static size_t find_field(cv_flat_table table, int slot) {
    if (!table.position)
        return 0;
    int32_t distance = (int32_t)read_unsigned(table.file, table.position, 4);
    size_t slots = table.position - (size_t)(int64_t)distance;
    size_t entry = 4 + 2 * (size_t)slot;
    if (entry >= read_unsigned(table.file, slots, 2))
        return 0;
    size_t offset = read_unsigned(table.file, slots + entry, 2);
    return offset ? table.position + offset : 0;
}

static cv_flat_vector vector_at(cv_flat_file *file, size_t position, size_t element_size) {
    size_t count = read_unsigned(file, position, 4);
    if (!holds(file, position + 4, count * element_size) ||
        !cv_flat_spend(file, count * element_size))
        return (cv_flat_vector){file, file->bytes, 0};
    return (cv_flat_vector){file, file->bytes + position + 4, count};
}

bool cv_flat_spend(cv_flat_file *file, size_t bytes) {
    if (bytes > file->allowance) {
        file->damaged = true;
        return false;
    }
    file->allowance -= bytes;
    return true;
}

cv_flat_table cv_flat_root(cv_flat_file *file) {
    return (cv_flat_table){file, follow(file, 0)};
}

int cv_flat_byte(cv_flat_table table, int slot, int otherwise) {
    size_t field = find_field(table, slot);
    return field ? (int)read_unsigned(table.file, field, 1) : otherwise;
}

int32_t cv_flat_int(cv_flat_table table, int slot, int32_t otherwise) {
    size_t field = find_field(table, slot);
    return field ? (int32_t)read_unsigned(table.file, field, 4) : otherwise;
}

float cv_flat_float(cv_flat_table table, int slot, float otherwise) {
    size_t field = find_field(table, slot);
    if (field && holds(table.file, field, sizeof otherwise))
        memcpy(&otherwise, table.file->bytes + field, sizeof otherwise);
    return otherwise;
}

cv_flat_table cv_flat_child(cv_flat_table table, int slot) {
    size_t field = find_field(table, slot);
    return (cv_flat_table){table.file, field ? follow(table.file, field) : 0};
}

cv_flat_vector cv_flat_list(cv_flat_table table, int slot, size_t element_size) {
    size_t field = find_field(table, slot);
    if (!field)
        return (cv_flat_vector){table.file, table.file->bytes, 0};
    return vector_at(table.file, follow(table.file, field), element_size);
}

int32_t cv_flat_int_at(cv_flat_vector vector, size_t index) {
    int32_t value;
    memcpy(&value, vector.bytes + index * sizeof value, sizeof value);
    return value;
}

int64_t cv_flat_long_at(cv_flat_vector vector, size_t index) {
    int64_t value;
    memcpy(&value, vector.bytes + index * sizeof value, sizeof value);
    return value;
}

float cv_flat_float_at(cv_flat_vector vector, size_t index) {
    float value;
    memcpy(&value, vector.bytes + index * sizeof value, sizeof value);
    return value;
}

static size_t follow_element(cv_flat_vector vector, size_t index) {
    return follow(vector.file, (size_t)(vector.bytes - vector.file->bytes) + 4 * index);
}

cv_flat_table cv_flat_table_at(cv_flat_vector vector, size_t index) {
    return (cv_flat_table){vector.file, follow_element(vector, index)};
}

cv_flat_vector cv_flat_string_at(cv_flat_vector vector, size_t index) {
    return vector_at(vector.file, follow_element(vector, index), 1);
}
