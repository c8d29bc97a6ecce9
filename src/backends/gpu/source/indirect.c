#include "backends/gpu/source/indirect.h"

#include <stdio.h>
#include <string.h>

#include "ops/normalize.h"
#include "ops/resize.h"

void cv_define_row_places(cv_kernel *kernel, const char *name, const cv_value *value) {
    cv_kernel_print(
        kernel, "struct %s {\nstatic DEVICE Index of(const Arguments &args, Index row) { return ",
        name);
    if (value->through) {
        const cv_value *table = value->through->inputs[1];
        cv_kernel_print(kernel, "load_constant(");
        cv_print_pointer(kernel, cv_address_of(table), table->type);
        cv_kernel_print(kernel, " + row)");
    } else {
        cv_kernel_print(kernel, "row");
    }
    cv_kernel_print(kernel, "; }\n};\n");
}

/* It changes with the input's shape, and so travels as a size. */
static void print_single(cv_kernel *kernel, double value) {
    float single = (float)value;
    int32_t bits;
    memcpy(&bits, &single, sizeof bits);
    cv_kernel_print(kernel, "__uint_as_float((unsigned)");
    cv_print_size(kernel, bits);
    cv_kernel_print(kernel, ")");
}

static void define_axis(cv_kernel *kernel, const char *name, const cv_node *resize, int axis) {
    const cv_resize_attrs *attrs = resize->attrs;
    const cv_resize_axis *cells = &attrs->axes[axis];
    int64_t source_size = resize->inputs[0]->shape.dims[2 + axis];
    cv_kernel_print(kernel,
                    "struct %s%c {\nstatic DEVICE auto size(const Arguments &args) { return ", name,
                    "YX"[axis]);
    cv_print_divisor(kernel, cells->size);
    cv_kernel_print(kernel,
                    "; }\nstatic DEVICE Index source_size(const Arguments &args) { return ");
    cv_print_size(kernel, source_size);
    cv_kernel_print(
        kernel, "; }\nstatic DEVICE auto coordinate(const Arguments &args, Index cell) { return ");
    if (attrs->kind == CV_RESIZE_LINEAR) {
        cv_kernel_print(kernel, "(float)cell * ");
        print_single(kernel, cells->multiplier / cells->divisor);
        cv_kernel_print(kernel, " + ");
        print_single(kernel, cells->offset / cells->divisor);
    } else {
        cv_kernel_print(kernel, "cell / ");
        cv_print_divisor(kernel, cells->size / source_size);
    }
    cv_kernel_print(kernel, "; }\n};\n");
}

static void define_resized(cv_kernel *kernel, const char *name, const cv_node *resize, int width) {
    define_axis(kernel, name, resize, 0);
    define_axis(kernel, name, resize, 1);
    if (((const cv_resize_attrs *)resize->attrs)->kind == CV_RESIZE_LINEAR)
        cv_kernel_print(kernel, "typedef Blended<%sDirect, %sY, %sX, %d> %s;\n", name, name, name,
                        width, name);
    else
        cv_kernel_print(kernel, "typedef MovedRows<%sDirect, ResizedPlaces<%sY, %sX>> %s;\n", name,
                        name, name, name);
}

static void define_refined(cv_kernel *kernel, const char *name, const cv_space *space,
                           const cv_value *value) {
    cv_buffer buffer = *value->layout.buffer;
    cv_value part = *value;
    part.layout.buffer = &buffer;
    buffer.remainders_at = 0;
    char names[2][64];
    snprintf(names[0], sizeof names[0], "%sHalves", name);
    cv_define_tensor(kernel, names[0], space, &part);
    buffer.storage = CV_UINT8;
    buffer.arena_offset += value->layout.buffer->remainders_at;
    snprintf(names[1], sizeof names[1], "%sRemainders", name);
    cv_define_tensor(kernel, names[1], space, &part);
    cv_kernel_print(kernel, "typedef Refined<%s, %s, %d> %s;\n", names[0], names[1], space->width,
                    name);
}

void cv_define_indirect_tensor(cv_kernel *kernel, const char *name, const cv_space *space,
                               const cv_value *value) {
    if (!value->through) {
        define_refined(kernel, name, space, value);
        return;
    }
    char part[64];
    snprintf(part, sizeof part, "%sDirect", name);
    if (value->through->op == &cv_resize_op) {
        const cv_value *source = value->through->inputs[0];
        cv_space source_space = cv_space_of(source, 1, space->width);
        cv_define_tensor(kernel, part, &source_space, source);
        define_resized(kernel, name, value->through, space->width);
        return;
    }
    cv_value direct = *value;
    direct.through = NULL;
    /* The kernel standardises it: see cv_define_steps. */
    if (value->through->op == &cv_normalize_op) {
        cv_define_tensor(kernel, name, space, &direct);
        return;
    }
    cv_define_tensor(kernel, part, space, &direct);
    snprintf(part, sizeof part, "%sPlaces", name);
    cv_define_row_places(kernel, part, value);
    cv_kernel_print(kernel, "typedef MovedRows<%sDirect, %s> %s;\n", name, part, name);
}
