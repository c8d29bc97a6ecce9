/* The many ways that a convolution's weights are stored. Each becomes float32, unless the
 * convolution runs on int8. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/mnn/importer.h"

enum { CONV_WEIGHTS = 1, CONV_BIAS, CONV_COMPRESSION, CONV_INT8, CONV_EXTERNAL = 6 };
enum { INT8_WEIGHTS, INT8_BIAS, INT8_SCALES, INT8_INPUT_ZERO = 6, INT8_OUTPUT_ZERO };
enum { BUFFER, SCALES, ENCODING, COMMON_SCALE = 4, LEAST = 8, ASYMMETRIC, SCALE_IS_APPLIED };
enum { WIDE_DIMS = 11, SPARSE_COUNT, SPARSE_POSITIONS, HALF_SCALES, SCALES_ARE_HALVES };
enum { DENSE = 1, SPARSE, HALVES, BYTES, FLOATS = 8 };

/* Sparse weights may outnumber the bytes that store them, but by no more than this. */
enum { MOST_WEIGHTS_PER_BYTE = 64 };

typedef struct {
    cv_flat_table table;
    int encoding;
    cv_flat_vector buffer, scales, positions;
    bool half_scales;
    size_t integer_filters; /* if set, integers with one scale for each of these are kept */
} compressed;

/* Most significant bit first. Past the end it gives zeros, and marks the file as damaged. */
typedef struct {
    cv_flat_vector bytes;
    size_t next;
    uint64_t held;
    int held_bits;
} bit_reader;

static uint32_t read_bits(bit_reader *reader, int bits) {
    for (; reader->held_bits < bits; reader->held_bits += 8, reader->next++) {
        bool inside = reader->next < reader->bytes.count;
        reader->bytes.file->damaged |= !inside;
        reader->held = reader->held << 8 | (inside ? reader->bytes.bytes[reader->next] : 0);
    }
    reader->held_bits -= bits;
    return (uint32_t)(reader->held >> reader->held_bits & ((UINT64_C(1) << bits) - 1));
}

/* A little-endian number, from the start of the next byte. */
static uint32_t read_number(bit_reader *reader, int bytes) {
    uint32_t number = 0;
    reader->held_bits = 0;
    for (int i = 0; i < bytes; i++)
        number |= read_bits(reader, 8) << 8 * i;
    return number;
}

typedef struct {
    int8_t values[256];
    int bits;
} value_table;

static int compare_bytes(const void *a, const void *b) {
    return *(const int8_t *)a - *(const int8_t *)b;
}

static value_table read_value_table(bit_reader *reader) {
    value_table table = {.bits = 1};
    size_t count = read_number(reader, 1);
    count = count ? count : 256;
    for (size_t i = 0; i < count; i++)
        table.values[i] = (int8_t)read_number(reader, 1);
    qsort(table.values, count, 1, compare_bytes);
    while ((size_t)1 << table.bits < count)
        table.bits++;
    return table;
}

static cv_status create_vector(size_t count, cv_tensor **vector) {
    return cv_tensor_create(CV_FLOAT32, CV_SHAPE((int64_t)count), vector);
}

/* For a count that the file claims, and does not back with as many stored values. */
static cv_status create_zeros(cv_flat_file *file, int64_t count, cv_tensor **vector) {
    if (!cv_flat_spend(file, (size_t)count / MOST_WEIGHTS_PER_BYTE))
        return CONVOLT_INVALID_MODEL;
    CV_TRY(create_vector((size_t)count, vector));
    memset((*vector)->data, 0, cv_tensor_bytes(*vector));
    return CONVOLT_OK;
}

static cv_status copy_floats(const uint8_t *bytes, size_t count, cv_tensor **vector) {
    CV_TRY(create_vector(count, vector));
    memcpy((*vector)->data, bytes, count * sizeof(float));
    return CONVOLT_OK;
}

static cv_status copy_bytes(cv_flat_vector bytes, cv_tensor **vector) {
    CV_TRY(create_vector(bytes.count, vector));
    for (size_t i = 0; i < bytes.count; i++)
        ((float *)(*vector)->data)[i] = (int8_t)bytes.bytes[i];
    return CONVOLT_OK;
}

static float scale_at(const compressed *source, size_t index) {
    if (!source->half_scales)
        return cv_flat_float_at(source->scales, index);
    uint16_t half;
    memcpy(&half, source->scales.bytes + 2 * index, sizeof half);
    return cv_half_to_float(half);
}

/* With a pair of scales for each row, the gaps hold the integer that stands for zero. */
static void fill_gaps(const compressed *source, size_t rows, int bits, float *values,
                      size_t count) {
    if (source->scales.count != 2 * rows)
        return;
    for (size_t i = 0; i < count; i++) {
        size_t row = i / (count / rows);
        float low = scale_at(source, 2 * row), step = scale_at(source, 2 * row + 1);
        values[i] = (step > 1e-6f ? roundf(-low / step) : 0) - (float)(1 << (bits - 1));
    }
}

static cv_status unpack_sparse(const compressed *source, bit_reader reader, size_t rows,
                               float *values, size_t count) {
    size_t stored = read_number(&reader, 4), gap_bits = read_number(&reader, 1);
    if (gap_bits > 32 || stored > 8 * reader.bytes.count)
        return cv_fail(CONVOLT_INVALID_MODEL, "its sparse weights are damaged");
    bit_reader gaps = reader;
    reader.next += (stored * gap_bits + 7) / 8;
    value_table table = read_value_table(&reader);
    fill_gaps(source, rows, table.bits, values, count);
    for (size_t i = 0, position = 0; i < stored; i++) {
        position += read_bits(&gaps, (int)gap_bits);
        if (position >= count)
            return cv_fail(CONVOLT_INVALID_MODEL, "a sparse weight lies outside its tensor");
        values[position] = table.values[read_bits(&reader, table.bits)];
    }
    return CONVOLT_OK;
}

static cv_status unpack_integers(const compressed *source, cv_tensor **weights) {
    bit_reader reader = {.bytes = source->buffer};
    int dim_bytes = cv_flat_byte(source->table, WIDE_DIMS, 0) ? 4 : 2;
    int64_t rows = 0, count = 1;
    for (uint32_t i = 0, rank = read_number(&reader, 1); i < rank; i++) {
        int64_t size = read_number(&reader, dim_bytes);
        rows = i == 0 ? size : rows;
        count = cv_size_product(count, size);
    }
    if (rows == 0 || count == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "its packed weights are empty");
    CV_TRY(create_zeros(source->table.file, count, weights));
    float *values = (*weights)->data;
    if (source->encoding == SPARSE)
        return unpack_sparse(source, reader, (size_t)rows, values, (size_t)count);
    value_table table = read_value_table(&reader);
    for (int64_t i = 0; i < count; i++)
        values[i] = table.values[read_bits(&reader, table.bits)];
    return CONVOLT_OK;
}

static cv_status narrow_to_bytes(cv_tensor **weights) {
    cv_tensor *bytes = NULL;
    CV_TRY(cv_tensor_create(CV_INT8, &(*weights)->shape, &bytes));
    for (int64_t i = 0; i < bytes->shape.dims[0]; i++)
        ((int8_t *)bytes->data)[i] =
            (int8_t)fminf(fmaxf(((float *)(*weights)->data)[i], INT8_MIN), INT8_MAX);
    cv_tensor_release(*weights);
    *weights = bytes;
    return CONVOLT_OK;
}

/* Equal runs of weights each have a step, or a lowest value and a step. */
static cv_status apply_scales(const compressed *source, cv_mnn_filters *filters) {
    cv_tensor *weights = filters->weights;
    float common = cv_flat_float(source->table, COMMON_SCALE, 0);
    int least = cv_flat_int(source->table, LEAST, 0);
    bool legacy = source->encoding == BYTES && least == 0 && fabsf(common) < 1e-6f;
    bool paired = legacy || cv_flat_int(source->table, ASYMMETRIC, 0);
    if (legacy || cv_flat_byte(source->table, SCALE_IS_APPLIED, 0))
        common = 1;
    float origin = !paired || least > 0 ? 0 : least ? (float)least : INT8_MIN;

    size_t count = (size_t)weights->shape.dims[0], runs = source->scales.count / (paired ? 2 : 1);
    if (runs == 0 || count % runs)
        return cv_fail(CONVOLT_INVALID_MODEL, "%zu scales do not fit %zu weights", runs, count);
    if (!paired && runs == source->integer_filters) {
        CV_TRY(create_vector(runs, &filters->scales));
        for (size_t run = 0; run < runs; run++)
            ((float *)filters->scales->data)[run] = scale_at(source, run) * common;
        return narrow_to_bytes(&filters->weights);
    }
    float *value = weights->data;
    for (size_t run = 0; run < runs; run++) {
        float low = paired ? scale_at(source, 2 * run) : 0;
        float step = scale_at(source, paired ? 2 * run + 1 : run);
        for (const float *end = value + count / runs; value < end; value++)
            *value = ((*value - origin) * step + low) * common;
    }
    return CONVOLT_OK;
}

static cv_status scatter_floats(const compressed *source, cv_tensor **weights) {
    uint32_t count = (uint32_t)cv_flat_int(source->table, SPARSE_COUNT, 0);
    CV_TRY(create_zeros(source->table.file, count, weights));
    for (size_t i = 0; i < source->positions.count; i++) {
        uint32_t position = (uint32_t)cv_flat_int_at(source->positions, i);
        if (position >= count || i >= source->scales.count)
            return cv_fail(CONVOLT_INVALID_MODEL, "a sparse weight lies outside its tensor");
        ((float *)(*weights)->data)[position] = scale_at(source, i);
    }
    return CONVOLT_OK;
}

static cv_status decompress(const compressed *source, cv_mnn_filters *filters) {
    cv_tensor **weights = &filters->weights;
    if (source->positions.count)
        return scatter_floats(source, weights);
    switch (source->encoding) {
    case FLOATS:
        return copy_floats(source->buffer.bytes, source->buffer.count / sizeof(float), weights);
    case HALVES:
        CV_TRY(create_vector(source->buffer.count / 2, weights));
        cv_mnn_widen(source->buffer.bytes, false, *weights);
        return CONVOLT_OK;
    case BYTES: CV_TRY(copy_bytes(source->buffer, weights)); return apply_scales(source, filters);
    case DENSE:
    case SPARSE: CV_TRY(unpack_integers(source, weights)); return apply_scales(source, filters);
    default:
        return cv_fail(CONVOLT_UNSUPPORTED, "weight encoding %d is not supported",
                       source->encoding);
    }
}

static cv_status read_compressed(cv_mnn_file *file, cv_flat_table table, cv_flat_vector external,
                                 size_t integer_filters, cv_mnn_filters *filters) {
    bool half_scales = cv_flat_byte(table, SCALES_ARE_HALVES, 0);
    size_t scale_size = half_scales ? sizeof(uint16_t) : sizeof(float);
    compressed source = {
        .table = table,
        .encoding = cv_flat_int(table, ENCODING, 0),
        .buffer = cv_flat_list(table, BUFFER, 1),
        .scales = cv_flat_list(table, half_scales ? HALF_SCALES : SCALES, scale_size),
        .positions = cv_flat_list(table, SPARSE_POSITIONS, sizeof(uint32_t)),
        .half_scales = half_scales,
        .integer_filters = integer_filters,
    };
    CV_TRY(cv_mnn_read_external(file, external, 0, 1, &source.buffer));
    CV_TRY(cv_mnn_read_external(file, external, 1, scale_size, &source.scales));
    CV_TRY(cv_mnn_read_external(file, external, 3, sizeof(uint32_t), &source.positions));
    return decompress(&source, filters);
}

cv_status cv_mnn_read_weights(cv_mnn_op *op, bool keeps_integers, cv_mnn_filters *filters) {
    cv_flat_vector external = cv_flat_list(op->params, CONV_EXTERNAL, sizeof(int64_t));
    cv_flat_table compression = cv_flat_child(op->params, CONV_COMPRESSION);
    cv_flat_vector floats = cv_flat_list(op->params, CONV_BIAS, sizeof(float));
    size_t bias_piece = compression.position ? 2 : 1;
    CV_TRY(cv_mnn_read_external(op->file, external, bias_piece, sizeof(float), &floats));
    CV_TRY(copy_floats(floats.bytes, floats.count, &filters->bias));
    if (compression.position)
        return read_compressed(op->file, compression, external, keeps_integers ? floats.count : 0,
                               filters);
    floats = cv_flat_list(op->params, CONV_WEIGHTS, sizeof(float));
    CV_TRY(cv_mnn_read_external(op->file, external, 0, sizeof(float), &floats));
    return copy_floats(floats.bytes, floats.count, &filters->weights);
}

cv_status cv_mnn_check_zero_points(cv_flat_table quantisation) {
    if (cv_flat_byte(quantisation, INT8_INPUT_ZERO, 0) ||
        cv_flat_byte(quantisation, INT8_OUTPUT_ZERO, 0))
        return cv_fail(CONVOLT_UNSUPPORTED, "int8 operators with zero points are not supported");
    return CONVOLT_OK;
}

cv_status cv_mnn_read_int8_weights(cv_mnn_op *op, cv_mnn_filters *result) {
    cv_flat_table table = cv_flat_child(op->params, CONV_INT8);
    CV_TRY(cv_mnn_check_zero_points(table));
    cv_flat_vector integers = cv_flat_list(table, INT8_WEIGHTS, 1);
    cv_flat_vector sums = cv_flat_list(table, INT8_BIAS, sizeof(int32_t));
    cv_flat_vector scales = cv_flat_list(table, INT8_SCALES, sizeof(float));
    size_t filters = sums.count;
    if (!integers.count || !filters || integers.count % filters ||
        (scales.count != filters && scales.count != 1))
        return cv_fail(CONVOLT_UNSUPPORTED, "it needs int8 weights, int32 biases and their scales");
    CV_TRY(cv_tensor_create(CV_INT8, CV_SHAPE((int64_t)integers.count), &result->weights));
    memcpy(result->weights->data, integers.bytes, integers.count);
    CV_TRY(copy_floats(scales.bytes, scales.count, &result->scales));
    CV_TRY(create_vector(filters, &result->bias));
    for (size_t filter = 0; filter < filters; filter++)
        ((float *)result->bias->data)[filter] =
            (float)cv_flat_int_at(sums, filter) * cv_flat_float_at(scales, filter % scales.count);
    return CONVOLT_OK;
}
