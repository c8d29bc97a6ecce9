#include "backends/gpu/operators/followers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/numbers.h"
#include "ops/normalize.h"
#include "passes/passes.h"

enum { WIDTH = 8 };

/* Where a view lies in rows of channels: `runs` runs of `length` channels, `period` apart. */
typedef struct {
    int axis; /* of the view, along a run */
    int64_t length, runs, period;
    int64_t rows, pitch;
} row_part;

cv_followers cv_find_followers(cv_node *const *nodes, int count) {
    int first = count;
    while (first > 1 && cv_leader_of(nodes[first - 1]))
        first--;
    return (cv_followers){nodes + first, count - first};
}

double cv_followers_cycles(const cv_gpu_traits *traits, cv_followers followers) {
    double cycles = 0;
    for (int i = 0; i < followers.count; i++) {
        const cv_node *node = followers.nodes[i];
        double alone = cv_plain_cycles(traits, &node, 1) - traits->costs.launch;
        cycles += alone / (node->op == &cv_normalize_op ? 2 : 4);
    }
    return cycles;
}

/* Axes that `channel_axes` has no bit for must number evenly spaced rows. */
static bool find_part(const cv_value *value, unsigned channel_axes, row_part *part) {
    *part = (row_part){-1, .runs = 1, .rows = 1};
    for (int axis = value->shape.rank; axis-- > 0;) {
        int64_t size = value->shape.dims[axis], stride = value->layout.strides[axis];
        if (size == 1)
            continue;
        if (!(channel_axes >> axis & 1)) {
            part->pitch = part->rows == 1 ? stride : part->pitch;
            if (stride != part->rows * part->pitch)
                return false;
            part->rows *= size;
        } else if (stride == 1 && part->axis < 0) {
            part->axis = axis;
            part->length = size;
        } else if (part->runs == 1) {
            part->runs = size;
            part->period = stride;
        } else {
            return false;
        }
    }
    part->period = part->runs > 1 ? part->period : part->length;
    return part->axis >= 0 && part->period >= part->length;
}

static int64_t start_within(const cv_value *value, const cv_value *whole) {
    return value->layout.offset - whole->layout.offset;
}

/* False unless the value takes the same channels from each row of `whole`. */
static bool find_part_of(const cv_value *value, const cv_value *whole, int axis,
                         unsigned *channel_axes, row_part *part) {
    row_part all;
    if (value->layout.buffer != whole->layout.buffer || !find_part(whole, 1U << axis, &all))
        return false;
    *channel_axes = 0;
    for (int i = 0; i < value->shape.rank; i++)
        *channel_axes |= (unsigned)(value->layout.strides[i] < all.length) << i;
    int64_t start = start_within(value, whole);
    return find_part(value, *channel_axes, part) && part->rows == all.rows &&
           part->pitch == all.pitch && start >= 0 &&
           start + (part->runs - 1) * part->period + part->length <= all.length;
}

bool cv_has_same_rows(const cv_value *value, int axis, const cv_value *whole, int whole_axis) {
    unsigned channel_axes = 0;
    row_part part;
    return find_part_of(value, whole, whole_axis, &channel_axes, &part) && part.axis == axis &&
           part.length == whole->shape.dims[whole_axis];
}

typedef struct {
    row_part read, written;
} follower_rows;

/* A follower makes vectors of channels from vectors of channels. */
static bool describe(const cv_node *node, const cv_value *source, int axis, follower_rows *f) {
    const cv_value *input = node->inputs[0], *output = node->outputs[0];
    unsigned channel_axes = 0;
    if (!cv_is_single_variable(input) || !cv_shape_equal(&input->shape, &output->shape) ||
        !find_part_of(input, source, axis, &channel_axes, &f->read) ||
        !find_part(output, channel_axes, &f->written) || f->written.axis != f->read.axis ||
        f->written.period != f->written.length ||
        (f->written.pitch | output->layout.offset) % 4 != 0 ||
        !cv_has_only_channel_operands(node, f->read.axis) ||
        (f->read.runs > 1 && node->input_count > 1))
        return false;
    bool is_whole = f->read.length == source->shape.dims[axis];
    bool is_aligned = (start_within(input, source) | f->read.length | f->read.period) % WIDTH == 0;
    if (node->op != &cv_normalize_op)
        return is_whole || is_aligned;
    return is_whole && is_aligned &&
           ((const cv_normalize_attrs *)node->attrs)->axes == 1U << f->read.axis;
}

static bool is_stored_as_floats(const cv_value *value) {
    return value->layout.buffer->storage == CV_FLOAT16 ||
           value->layout.buffer->storage == CV_FLOAT32;
}

/* Counts the followers of `result`, and theirs, up to the first that cannot follow it. */
static int count_runnable(const cv_value *result, int axis, cv_followers followers) {
    int count = 0, norms = 0;
    for (int i = 0; i < followers.count && is_stored_as_floats(result); i++) {
        const cv_node *node = followers.nodes[i];
        follower_rows f;
        if (cv_leader_of(node) != result->producer)
            continue;
        bool is_norm = node->op == &cv_normalize_op;
        if (!describe(node, result, axis, &f) || (norms += is_norm) > 1)
            break;
        count += 1 + (is_norm ? count_runnable(node->outputs[0], f.read.axis, followers) : 0);
    }
    return count;
}

bool cv_can_follow(const cv_value *result, int axis, cv_followers followers) {
    return count_runnable(result, axis, followers) == followers.count;
}

bool cv_need_whole_rows(cv_followers followers) {
    for (int i = 0; i < followers.count; i++)
        if (followers.nodes[i]->op == &cv_normalize_op)
            return true;
    return false;
}

static void define_norm(cv_kernel *kernel, const char *name, const cv_node *norm, int axis,
                        cv_followers followers) {
    char steps[32], output[32];
    snprintf(steps, sizeof steps, "%sSteps", name);
    snprintf(output, sizeof output, "%sOutput", name);
    cv_space space = cv_space_of(norm->outputs[0], axis, WIDTH);
    cv_define_epilogue(kernel, steps, &space, norm, NULL);
    cv_define_result(kernel, output, &space, norm->outputs[0], followers);
    cv_kernel_print(kernel,
                    "struct %s {\ntypedef %s Steps;\ntypedef %s Output;\n"
                    "static constexpr int CHANNELS = %" PRId64 ";\n"
                    "static DEVICE float epsilon() { return ",
                    name, steps, output, cv_space_channels(&space));
    cv_print_real(kernel, ((const cv_normalize_attrs *)norm->attrs)->epsilon);
    cv_kernel_print(kernel, "; }\n};\n");
}

static void define_echo(cv_kernel *kernel, const char *name, const cv_node *node,
                        const cv_value *source, const follower_rows *f) {
    char steps[32], output[32];
    snprintf(steps, sizeof steps, "%sSteps", name);
    snprintf(output, sizeof output, "%sOutput", name);
    cv_value matrix = *node->outputs[0];
    cv_space space = cv_space_of(&matrix, f->read.axis, WIDTH);
    cv_define_steps_of_input(kernel, steps, &space, node);
    matrix.shape = (cv_shape){2, {f->written.rows, f->written.runs * f->written.length}};
    matrix.layout = (cv_layout){matrix.layout.buffer, matrix.layout.offset, {f->written.pitch, 1}};
    space = cv_space_of(&matrix, 1, WIDTH);
    cv_define_tensor(kernel, output, &space, &matrix);
    cv_kernel_print(
        kernel, "typedef Echo<%s, %s, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "> %s;\n",
        steps, output, start_within(node->inputs[0], source), f->read.length, f->read.period,
        f->read.runs, name);
}

void cv_define_result(cv_kernel *kernel, const char *name, const cv_space *space,
                      const cv_value *result, cv_followers followers) {
    if (followers.count == 0) {
        cv_define_tensor(kernel, name, space, result);
        return;
    }
    char inner[48], follower[20];
    snprintf(inner, sizeof inner, "%sAlone", name);
    cv_kernel_include(kernel, "common/followers.cuh");
    if (result->layout.buffer->home == CV_ON_CHIP)
        cv_define_absent(kernel, inner, "NoTensor");
    else
        cv_define_tensor(kernel, inner, space, result);
    for (int i = 0; i < followers.count; i++) {
        const cv_node *node = followers.nodes[i];
        follower_rows f;
        if (cv_leader_of(node) != result->producer || !describe(node, result, space->axis, &f))
            continue;
        snprintf(follower, sizeof follower, "Follower%d", i);
        if (node->op == &cv_normalize_op)
            define_norm(kernel, follower, node, f.read.axis, followers);
        else
            define_echo(kernel, follower, node, result, &f);
        cv_kernel_print(kernel, "typedef %s<%s, %s> With%s;\n",
                        node->op == &cv_normalize_op ? "Normed" : "Echoed", inner, follower,
                        follower);
        snprintf(inner, sizeof inner, "With%s", follower);
    }
    cv_kernel_print(kernel, "typedef %s %s;\n", inner, name);
}
