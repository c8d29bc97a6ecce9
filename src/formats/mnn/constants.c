/* Enumerations, short lists and constant tensors, from the model or its side file. */
#include <string.h>

#include "base/paths.h"
#include "base/text.h"
#include "formats/mnn/importer.h"

enum { FLOAT = 1, DOUBLE, INT32, UINT8, INT8 = 6, INT64 = 9, BOOL, BFLOAT16 = 14, HALF = 19 };
enum { BLOB_DIMS, BLOB_LAYOUT, BLOB_TYPE, BLOB_UINT8S, BLOB_INT8S, BLOB_INT32S };
enum { BLOB_FLOATS = 7, BLOB_EXTERNAL = 9 };

cv_status cv_mnn_read_type(int code, cv_type *type) {
    switch (code) {
    case FLOAT:
    case DOUBLE:
    case BFLOAT16:
    case HALF: *type = CV_FLOAT32; return CONVOLT_OK;
    case INT32:
    case INT64:
    case BOOL: *type = CV_INT32; return CONVOLT_OK;
    case UINT8: *type = CV_UINT8; return CONVOLT_OK;
    case INT8: *type = CV_INT8; return CONVOLT_OK;
    default: return cv_fail(CONVOLT_UNSUPPORTED, "element type %d is not supported", code);
    }
}

bool cv_mnn_is_boolean(int code) {
    return code == BOOL;
}

cv_status cv_mnn_read_layout(int code, cv_mnn_layout *layout) {
    if (code > CV_MNN_PACKED)
        return cv_fail(CONVOLT_UNSUPPORTED, "data format %d is not supported", code);
    *layout = (cv_mnn_layout)code;
    return CONVOLT_OK;
}

cv_status cv_mnn_read_integers(cv_flat_table table, int slot, cv_integers *list) {
    cv_flat_vector vector = cv_flat_list(table, slot, 4);
    if (vector.count > CV_MAX_RANK)
        return cv_too_many_axes();
    *list = (cv_integers){.count = (int)vector.count};
    for (size_t i = 0; i < vector.count; i++)
        list->values[i] = cv_flat_int_at(vector, i);
    return CONVOLT_OK;
}

cv_status cv_mnn_read_axis(const cv_value *input, int64_t *axis) {
    if (input && !input->constant)
        return cv_fail(CONVOLT_UNSUPPORTED, "an axis that is computed is not supported");
    return input ? cv_read_integer(input, axis) : CONVOLT_OK;
}

cv_value *cv_mnn_axis(cv_mnn_op *op, int slot) {
    return cv_build_integers(op->builder, &(int64_t){cv_flat_int(op->params, slot, 0)}, 1);
}

static cv_value *copy_constant(cv_mnn_op *op, cv_type type, const cv_shape *shape,
                               const uint8_t *bytes) {
    cv_value *value = cv_build_blank(op->builder, type, shape);
    if (value->constant)
        memcpy(value->constant->data, bytes, cv_tensor_bytes(value->constant));
    return value;
}

cv_value *cv_mnn_vector(cv_mnn_op *op, cv_type type, cv_flat_vector vector) {
    if (vector.count == 0)
        return NULL;
    return copy_constant(op, type, CV_SHAPE((int64_t)vector.count), vector.bytes);
}

cv_value *cv_mnn_integers(cv_mnn_op *op, int slot) {
    return cv_mnn_vector(op, CV_INT32, cv_flat_list(op->params, slot, 4));
}

static cv_status open_side_file(cv_mnn_file *file) {
    if (file->weights.bytes)
        return CONVOLT_OK;
    const char *path = file->source->path ? file->source->path : "";
    cv_text name = {0};
    cv_text_add(&name, "%s.weight", path + cv_folder_length(path));
    cv_status status = name.status;
    if (status == CONVOLT_OK)
        status = cv_external_open(file->source, name.chars, &file->weights);
    cv_text_free(&name);
    file->flat.allowance += CV_MNN_READS_PER_BYTE * file->weights.size;
    return status;
}

cv_status cv_mnn_read_external(cv_mnn_file *file, cv_flat_vector external, size_t piece,
                               size_t element_size, cv_flat_vector *vector) {
    if (external.count < piece + 2)
        return CONVOLT_OK;
    CV_TRY(open_side_file(file));
    size_t start = 0, length = 0;
    for (size_t i = 0; i < piece + 2; i++) {
        start += length;
        length = (size_t)cv_flat_long_at(external, i);
        if (length > file->weights.size - start)
            return cv_fail(CONVOLT_INVALID_MODEL, "its data lies beyond the end of the side file");
    }
    if (!cv_flat_spend(&file->flat, length))
        return CONVOLT_INVALID_MODEL;
    if (length > 0)
        *vector = (cv_flat_vector){&file->flat, file->weights.bytes + start, length / element_size};
    return CONVOLT_OK;
}

cv_value *cv_mnn_floats(cv_mnn_op *op, int slot, int external_slot, size_t piece) {
    cv_flat_vector floats = cv_flat_list(op->params, slot, sizeof(float));
    cv_flat_vector external = cv_flat_list(op->params, external_slot, sizeof(int64_t));
    CV_MNN_TRY(op, cv_mnn_read_external(op->file, external, piece, sizeof(float), &floats));
    return cv_mnn_vector(op, CV_FLOAT32, floats);
}

void cv_mnn_widen(const uint8_t *halves, bool bfloat16, cv_tensor *floats) {
    float *values = floats->data;
    for (int64_t i = 0, count = cv_shape_count(&floats->shape); i < count; i++) {
        uint32_t bits = halves[2 * i] | (uint32_t)halves[2 * i + 1] << 8;
        if (bfloat16)
            memcpy(&values[i], &(uint32_t){bits << 16}, sizeof(float));
        else
            values[i] = cv_half_to_float((uint16_t)bits);
    }
}

static cv_status read_shape(cv_flat_table blob, cv_shape *shape) {
    cv_integers dims;
    CV_TRY(cv_mnn_read_integers(blob, BLOB_DIMS, &dims));
    *shape = (cv_shape){.rank = dims.count};
    for (int i = 0; i < dims.count; i++)
        shape->dims[i] = dims.values[i];
    return cv_shape_check(shape);
}

cv_value *cv_mnn_blob(cv_mnn_op *op, cv_flat_table blob) {
    int code = cv_flat_int(blob, BLOB_TYPE, FLOAT);
    cv_type type;
    cv_shape shape;
    CV_MNN_TRY(op, cv_mnn_read_type(code, &type));
    CV_MNN_TRY(op, read_shape(blob, &shape));

    bool is_half = code == HALF || code == BFLOAT16;
    int slot = is_half || code == UINT8 ? BLOB_UINT8S
               : code == INT8           ? BLOB_INT8S
               : type == CV_INT32       ? BLOB_INT32S
                                        : BLOB_FLOATS;
    size_t stored_size = is_half ? 1 : cv_type_size(type);
    cv_flat_vector data = cv_flat_list(blob, slot, stored_size);
    cv_flat_vector external = cv_flat_list(blob, BLOB_EXTERNAL, sizeof(int64_t));
    CV_MNN_TRY(op, cv_mnn_read_external(op->file, external, 0, stored_size, &data));
    size_t count = is_half ? data.count / 2 : data.count;
    if (count < (size_t)cv_shape_count(&shape))
        return cv_mnn_invalid(op, "%zu values do not fill the shape %s", count,
                              cv_shape_print(&shape).chars);
    if (!is_half)
        return copy_constant(op, type, &shape, data.bytes);
    cv_value *value = cv_build_blank(op->builder, type, &shape);
    if (value->constant)
        cv_mnn_widen(data.bytes, code == BFLOAT16, value->constant);
    return value;
}

cv_value *cv_mnn_constant(cv_mnn_op *op) {
    cv_mnn_tag *tag = op->output_tags;
    CV_MNN_TRY(op, cv_mnn_read_layout(cv_flat_byte(op->params, BLOB_LAYOUT, 0), &tag->layout));
    cv_value *value = cv_mnn_blob(op, op->params);
    tag->type = value->type;
    return value;
}
