#include "backends/gpu/source/access.h"

#include <stdio.h>

#include "backends/gpu/source/indirect.h"
#include "base/numbers.h"
#include "ops/quantized.h"

enum { VECTOR_BYTES = 16 };

cv_space cv_space_of(const cv_value *value, int axis, int width) {
    cv_space space = {value->shape, axis, width, value->shape};
    if (space.shape.rank == 0)
        space.shape = (cv_shape){1, {1}};
    return space;
}

int cv_vector_width(int64_t channels, cv_type storage) {
    int width = 1;
    while (width < channels && width * cv_type_size(storage) < VECTOR_BYTES)
        width *= 2;
    return width;
}

/* Vectors may reach into `spare` elements of padding after the channels. */
static cv_space widened(const cv_value *value, int axis, int64_t spare) {
    cv_space space = cv_space_of(value, axis, 1);
    space.width = cv_vector_width(cv_space_channels(&space) + spare, value->layout.buffer->storage);
    return space;
}

cv_space cv_natural_space(const cv_value *value) {
    int axis = (int)cv_max(value->shape.rank - 1, 0);
    for (int other = 0; other < value->shape.rank; other++)
        if (value->shape.dims[other] > 1 && value->layout.strides[other] == 1)
            axis = other;
    cv_space scalars = cv_space_of(value, axis, 1);
    return widened(value, axis, cv_layout_spare(&value->layout, &scalars.shape, axis));
}

cv_space cv_channel_space(const cv_value *value) {
    return widened(value, 1, 0);
}

int64_t cv_space_channels(const cv_space *space) {
    return space->shape.dims[space->axis];
}

int64_t cv_space_rows(const cv_space *space) {
    return cv_shape_count(&space->shape) / cv_space_channels(space);
}

void cv_space_row_strides(const cv_space *space, int64_t *strides) {
    cv_shape rows = space->shape;
    rows.dims[space->axis] = 1;
    cv_shape_strides(&rows, strides);
}

bool cv_space_layout(const cv_space *space, const cv_value *value, cv_layout *layout) {
    *layout = cv_layout_broadcast(&value->layout, &value->shape, &space->logical);
    return cv_shape_equal(&space->logical, &space->shape) ||
           cv_layout_reshape(layout, &space->logical, &space->shape, layout);
}

bool cv_space_suits(const cv_space *space, const cv_node *node) {
    cv_layout layout;
    for (int i = 0; i < node->input_count; i++)
        if (!cv_space_layout(space, node->inputs[i], &layout))
            return false;
    return cv_space_layout(space, node->outputs[0], &layout);
}

void cv_define_space(cv_kernel *kernel, const cv_space *space) {
    cv_define(kernel, "WIDTH", space->width);
    cv_define_size(kernel, "CHANNELS", cv_space_channels(space));
    cv_define_size(kernel, "ROWS", cv_space_rows(space));
    cv_define_divisor(kernel, "VECTORS", cv_ceil_div(cv_space_channels(space), space->width));
}

void cv_define_window(cv_kernel *kernel, const char *prefix, const cv_geometry *geometry) {
    static const char *const axes[] = {"DEPTH", "HEIGHT", "WIDTH"};
    static const char *const names[] = {"KERNEL", "STRIDE", "DILATION", "IN", "PAD", "OUT"};
    const cv_window *window = &geometry->window;
    bool sizes_are_arguments = kernel->sizes_are_arguments;
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++) {
        /* Flat images should not pay for a depth. */
        bool flat = axis == CV_DEPTH && geometry->in[axis] == 1 && geometry->out[axis] == 1;
        kernel->sizes_are_arguments = sizes_are_arguments && !flat;
        char name[CV_COUNT(names)][48];
        for (int i = 0; i < CV_COUNT(names); i++)
            snprintf(name[i], sizeof name[i], "%s%s_%s", prefix, names[i], axes[axis]);
        cv_define(kernel, name[0], window->kernel[axis]);
        cv_define(kernel, name[1], window->stride[axis]);
        cv_define(kernel, name[2], window->dilation[axis]);
        cv_define_size(kernel, name[3], geometry->in[axis]);
        cv_define_size(kernel, name[4], window->pad_begin[axis]);
        cv_define_divisor(kernel, name[5], geometry->out[axis]);
    }
    kernel->sizes_are_arguments = sizes_are_arguments;
}

void cv_define_rows_input(cv_kernel *kernel, const cv_value *input, int axis) {
    cv_type storage = input->layout.buffer->storage;
    cv_kernel_print(kernel, "typedef %s Stored;\n", cv_stored_type(storage));
    cv_define_pointer(kernel, "INPUT", cv_address_of(input), storage);
    cv_define_size(kernel, "IN_PITCH", cv_layout_pitch(&input->layout, &input->shape, axis));
}

void cv_define_input_zero(cv_kernel *kernel, const char *name, const cv_node *node) {
    const cv_value *fed = cv_node_input(node, CV_QUANTIZED_X_ZERO);
    int zero =
        cv_makes_quantized_sums(node) ? ((const cv_quantized_attrs *)node->attrs)->input.zero : 0;
    cv_kernel_print(kernel, "#define %s ((unsigned)%s", name, fed ? "*" : "");
    if (fed)
        cv_print_pointer(kernel, cv_address_of(fed), CV_UINT8);
    else if (zero != 0)
        cv_print_integer_argument(kernel, zero);
    else
        cv_kernel_print(kernel, "0");
    cv_kernel_print(kernel, ")\n");
}

/* Axes that are contiguous with each other are merged, to save divisions. */
static void print_offset_body(cv_kernel *kernel, const cv_shape *shape, unsigned axes,
                              const int64_t *strides) {
    int64_t sizes[CV_MAX_RANK], steps[CV_MAX_RANK];
    int count = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (!(axes >> axis & 1) || shape->dims[axis] == 1)
            continue;
        if (count > 0 && strides[axis] == steps[count - 1] * sizes[count - 1]) {
            sizes[count - 1] *= shape->dims[axis];
        } else {
            sizes[count] = shape->dims[axis];
            steps[count++] = strides[axis];
        }
    }
    cv_kernel_print(kernel, "(const Arguments &args, Index index) {\n    Index offset = 0;\n");
    for (int i = 0; i < count; i++) {
        cv_kernel_print(kernel, "    offset += ");
        if (i + 1 < count) {
            cv_kernel_print(kernel, "take_coordinate(index, ");
            cv_print_divisor(kernel, sizes[i]);
        }
        cv_kernel_print(kernel, i + 1 < count ? ") * " : "index * ");
        if (steps[i] == 0)
            cv_kernel_print(kernel, "0");
        else
            cv_print_size(kernel, steps[i]);
        cv_kernel_print(kernel, ";\n");
    }
    cv_kernel_print(kernel, "    return offset;\n}\n");
}

void cv_define_offset(cv_kernel *kernel, const char *name, const cv_shape *shape, unsigned axes,
                      const int64_t *strides) {
    cv_kernel_print(kernel, "DEVICE Index %s", name);
    print_offset_body(kernel, shape, axes, strides);
}

int cv_aligned_run(const cv_space *space, const cv_layout *layout) {
    if (layout->strides[space->axis] != 1)
        return 1;
    int64_t multiples = layout->offset | space->width |
                        VECTOR_BYTES / (int64_t)cv_type_size(layout->buffer->storage);
    for (int axis = 0; axis < space->shape.rank; axis++)
        if (axis != space->axis && space->shape.dims[axis] > 1)
            multiples |= layout->strides[axis];
    return 1 << __builtin_ctzll((unsigned long long)multiples);
}

static void print_access(cv_kernel *kernel, const cv_space *space, const cv_layout *layout,
                         const char *function, const char *last_arguments) {
    cv_kernel_print(kernel,
                    "    return %s<%d, %d>(data(args) + offset + channel * stride(args), "
                    "stride(args), %s);\n}\n",
                    function, space->width, cv_aligned_run(space, layout), last_arguments);
}

void cv_define_tensor(cv_kernel *kernel, const char *name, const cv_space *space,
                      const cv_value *value) {
    if (value->through || value->layout.buffer->remainders_at) {
        cv_define_indirect_tensor(kernel, name, space, value);
        return;
    }
    cv_layout layout;
    cv_space_layout(space, value, &layout);
    cv_type storage = layout.buffer->storage;
    const char *stored = cv_stored_type(storage);
    int64_t channels = cv_space_channels(space), stride = layout.strides[space->axis];

    cv_kernel_print(kernel, "struct %s {\ntypedef Vector<%s, %d> Loaded;\n", name, stored,
                    space->width);
    cv_kernel_print(kernel, "static DEVICE %s *data(const Arguments &args) { return ", stored);
    cv_print_pointer(kernel, cv_address_of(value), storage);
    cv_kernel_print(kernel, "; }\nstatic DEVICE Index stride(const Arguments &args) { return ");
    if (stride == 0 || stride == 1)
        cv_kernel_print(kernel, "%d", (int)stride);
    else
        cv_print_size(kernel, stride);
    cv_kernel_print(kernel, "; }\nstatic DEVICE Index lanes(const Arguments &args, Index channel) {"
                            " return ");
    if (channels % space->width == 0) {
        cv_kernel_print(kernel, "%d", space->width);
    } else {
        cv_print_size(kernel, channels);
        cv_kernel_print(kernel, " - channel");
    }
    cv_kernel_print(kernel, "; }\nstatic DEVICE Index row_offset");
    print_offset_body(kernel, &space->shape, ~(1U << space->axis), layout.strides);

    /* Our own memory has room after its end for the rest of a vector. */
    bool may_overrun = layout.buffer->home == CV_IN_ARENA || layout.buffer->home == CV_IN_CONSTANT;
    cv_kernel_print(kernel, "static DEVICE Loaded load_at(const Arguments &args, Index offset, "
                            "Index channel) {\n");
    print_access(kernel, space, &layout,
                 stride == 0 || (may_overrun && stride == 1) ? "load_whole" : "load_lanes",
                 "lanes(args, channel)");
    cv_kernel_print(kernel,
                    "static DEVICE Loaded load(const Arguments &args, Index row, Index channel) {\n"
                    "    return load_at(args, row_offset(args, row), channel);\n}\n"
                    "static DEVICE void store(const Arguments &args, Index row, Index channel, "
                    "const Loaded &vector) {\n    Index offset = row_offset(args, row);\n");
    /* Part of a vector is slower to write than all of it. */
    if (cv_round_up(channels, space->width) <=
        channels + cv_layout_spare(&layout, &space->shape, space->axis))
        print_access(kernel, space, &layout, "store_whole", "vector");
    else
        print_access(kernel, space, &layout, "store_lanes", "lanes(args, channel), vector");
    cv_kernel_print(kernel,
                    "template <class Computed>\nstatic DEVICE void store(const Arguments &args, "
                    "Index row, Index channel, const Computed (&values)[%d]) {\n"
                    "    store(args, row, channel, Loaded::from(values));\n}\n};\n",
                    space->width);
}
