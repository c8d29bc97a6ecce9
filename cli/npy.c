#include "npy.h"

#include <ctype.h>
#include <inttypes.h>

#include "tensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are written as little-endian");

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, LENGTH_OFFSET = 8, HEADER_ALIGNMENT = 64 };

/* NumPy lacks the last three. They are saved in a wider type, which reads back as itself. */
static const char *const type_codes[] = {
    [CONVOLT_FLOAT32] = "f4",  [CONVOLT_FLOAT16] = "f2", [CONVOLT_FLOAT64] = "f8",
    [CONVOLT_INT64] = "i8",    [CONVOLT_INT32] = "i4",   [CONVOLT_INT8] = "i1",
    [CONVOLT_UINT8] = "u1",    [CONVOLT_BOOL] = "b1",    [CONVOLT_INT16] = "i2",
    [CONVOLT_UINT16] = "u2",   [CONVOLT_UINT32] = "u4",  [CONVOLT_UINT64] = "u8",
    [CONVOLT_BFLOAT16] = "f4", [CONVOLT_INT4] = "i1",    [CONVOLT_UINT4] = "u1",
};

typedef struct {
    bool big_endian, fortran_order;
} npy_layout;

bool is_npy(const file_content *content) {
    return content->size >= MAGIC_BYTES && memcmp(content->bytes, magic, MAGIC_BYTES) == 0;
}

/* The header is a Python dictionary. Returns the start of a key's value, or "". */
static const char *find_value(const char *header, const char *key) {
    const char *found = strstr(header, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static bool parse_type(const char *value, convolt_tensor *tensor, npy_layout *layout) {
    char order, code[16];
    if (sscanf(value, "%*1['\"]%c%15[^'\"]", &order, code) != 2)
        return fail("the .npy file does not hold a plain array of numbers");
    layout->big_endian = order == '>';
    for (size_t type = 0; type < COUNT(type_codes); type++)
        if (strcmp(code, type_codes[type]) == 0) {
            tensor->type = (convolt_type)type;
            return true;
        }
    return fail("the array's type, %c%s, is not one that Convolt takes", order, code);
}

static bool parse_shape(const char *value, convolt_tensor *tensor) {
    if (*value++ != '(')
        return fail("the .npy header has no shape");
    for (value += strspn(value, " "); isdigit((unsigned char)*value);) {
        if (tensor->rank == CONVOLT_MAX_RANK)
            return fail("the array has more than %d axes", CONVOLT_MAX_RANK);
        char *end;
        tensor->dims[tensor->rank++] = strtoll(value, &end, 10);
        value = end + strspn(end, "L, ");
    }
    return *value == ')' || fail("the shape in the .npy header is damaged");
}

static bool parse_header(const char *header, convolt_tensor *tensor, npy_layout *layout) {
    const char *order = find_value(header, "fortran_order");
    layout->fortran_order = strncmp(order, "True", 4) == 0;
    if (!layout->fortran_order && strncmp(order, "False", 5) != 0)
        return fail("the .npy header is damaged");
    return parse_type(find_value(header, "descr"), tensor, layout) &&
           parse_shape(find_value(header, "shape"), tensor);
}

static bool check_size(const convolt_tensor *tensor, size_t available) {
    size_t bytes = convolt_type_size(tensor->type);
    bool overflows = false;
    for (int axis = 0; axis < tensor->rank; axis++)
        overflows |= __builtin_mul_overflow(bytes, tensor->dims[axis], &bytes);
    return (!overflows && bytes <= available) ||
           fail("the file is cut short: %zu bytes cannot hold %s %s", available,
                dims_text(tensor->dims, tensor->rank).chars, convolt_type_name(tensor->type));
}

static size_t fortran_position(const convolt_tensor *tensor, size_t index) {
    size_t position = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        size_t size = (size_t)tensor->dims[axis];
        position = position * size + index % size;
        index /= size;
    }
    return position;
}

static void copy_elements(const uint8_t *source, npy_layout layout, convolt_tensor *tensor) {
    size_t count = element_count(tensor), size = convolt_type_size(tensor->type);
    uint8_t *target = tensor->data;
    if (count && !layout.big_endian && !layout.fortran_order) {
        memcpy(target, source, count * size);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        size_t position = layout.fortran_order ? fortran_position(tensor, i) : i;
        for (size_t byte = 0; byte < size; byte++)
            *target++ = source[position * size + (layout.big_endian ? size - 1 - byte : byte)];
    }
}

bool npy_decode(convolt_session *session, const file_content *content, convolt_tensor *tensor) {
    size_t length_bytes = content->bytes[MAGIC_BYTES] == 1 ? 2 : 4;
    size_t start = LENGTH_OFFSET + length_bytes, length = 0;
    if (content->size >= start)
        memcpy(&length, content->bytes + LENGTH_OFFSET, length_bytes);
    if (start + length > content->size || length > UINT16_MAX)
        return fail("the .npy header is damaged or cut short");

    *tensor = (convolt_tensor){0};
    npy_layout layout;
    char *header = format_text("%.*s", (int)length, content->bytes + start);
    bool parsed = parse_header(header, tensor, &layout);
    free(header);
    if (!parsed || !check_size(tensor, content->size - start - length) ||
        !check(convolt_tensor_allocate(session, tensor, NULL)))
        return false;
    copy_elements(content->bytes + start + length, layout, tensor);
    return true;
}

void npy_write(FILE *file, const convolt_tensor *tensor) {
    char header[512];
    int used = sprintf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': (",
                       type_codes[tensor->type]);
    for (int axis = 0; axis < tensor->rank; axis++)
        used += sprintf(header + used, "%" PRId64 ", ", tensor->dims[axis]);
    used += sprintf(header + used, ")}");

    int start = LENGTH_OFFSET + 2;
    int length = ((start + used) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - start;
    fprintf(file, "%s%c%c%c%c%-*s\n", magic, 1, 0, length & 255, length >> 8, length - 1, header);
    size_t count = element_count(tensor);
    if (tensor->type == CONVOLT_BFLOAT16)
        for (size_t i = 0; i < count; i++)
            fwrite(&(float){(float)element_at(tensor, i)}, sizeof(float), 1, file);
    else if (count)
        fwrite(tensor->data, 1, tensor_bytes(tensor), file);
}
