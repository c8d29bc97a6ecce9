#include "backends/gpu/operators/portable/portable.h"

#include <stdio.h>

enum { NAME_BYTES = 48 };

void cv_define_result_type(cv_kernel *kernel, cv_type type) {
    cv_kernel_print(kernel, "typedef %s Result;\n", cv_computed_type(type));
}

void cv_define_image_input(cv_kernel *kernel, const cv_value *input, int width) {
    static const char *const names[] = {"STEP_DEPTH", "STEP_HEIGHT", "STEP_WIDTH"};
    cv_space space = cv_space_of(input, 1, width);
    cv_define_tensor(kernel, "Input", &space, input);
    cv_define_size(kernel, "IMAGE_STEP", input->layout.strides[0]);
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        int axis = input->shape.rank - CV_MAX_SPATIAL + i;
        if (axis >= 2)
            cv_define_size(kernel, names[i], input->layout.strides[axis]);
        else
            cv_define(kernel, names[i], 0);
    }
}

void cv_define_strided(cv_kernel *kernel, const char *name, const cv_value *value) {
    cv_define_pointer(kernel, name, cv_address_of(value), value->layout.buffer->storage);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        char step[NAME_BYTES];
        snprintf(step, sizeof step, "%s_STEP_%d", name, axis);
        cv_define_size(kernel, step, value->layout.strides[axis]);
    }
}

void cv_define_lines(cv_kernel *kernel, const char *name, const cv_value *value, int axis) {
    char member[NAME_BYTES];
    cv_define_pointer(kernel, name, cv_address_of(value), value->layout.buffer->storage);
    snprintf(member, sizeof member, "%s_STEP", name);
    cv_define_size(kernel, member, value->layout.strides[axis]);
    snprintf(member, sizeof member, "%s_line", name);
    cv_define_offset(kernel, member, &value->shape, ~(1U << axis), value->layout.strides);
}
