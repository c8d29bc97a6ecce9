/* Pooling. MNN counts windows, and the cells of an average, by rules of its own. */
#include "base/numbers.h"
#include "formats/mnn/importer.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/reduction.h"

/* Of each pair, the width comes first. */
enum { PADS = 0, IS_GLOBAL = 2, KERNELS, STRIDES = 5, IS_AVERAGE = 7, PAD_MODE };
enum { CEIL_MODE = 10, EACH_PAD, COUNTING };
enum { IS_AVERAGE_3D = 3, IS_GLOBAL_3D = 5 };
enum { COUNT_BY_DEFAULT, COUNT_PADDING };

typedef struct {
    cv_pool_attrs pool; /* with the pads that decide the count of windows */
    int mode;
    int64_t first_pad[2]; /* where the windows start, in explicit mode */
} stored_attrs;

/* Sets the pads so that the windows fill the padded axis exactly, and returns their count. */
static int64_t place_windows(const stored_attrs *stored, int axis, int64_t size,
                             cv_window *window) {
    int64_t kernel = window->kernel[axis], stride = window->stride[axis];
    int64_t padded = cv_max(size + window->pad_begin[axis] + window->pad_end[axis], 1);
    int64_t room = cv_max(padded - kernel, 0), count = room / stride + 1, before = 0;
    if (stored->mode == CV_MNN_SAME) {
        count = cv_ceil_div(padded, stride);
        before = cv_max((count - 1) * stride + kernel - size, 0) / 2;
    } else if (stored->mode == CV_MNN_EXPLICIT) {
        count = stored->pool.ceil_mode ? cv_ceil_div(room, stride) + 1 : count;
        before = stored->first_pad[axis];
    }
    window->pad_begin[axis] = before;
    window->pad_end[axis] = (count - 1) * stride + kernel - size - before;
    return count;
}

/* A window that lies wholly in the padding reads the nearest edge. */
static cv_value *extend_edges(cv_builder *builder, cv_value *x, cv_window *window) {
    cv_pad_attrs pad = {.mode = CV_PAD_EDGE};
    bool needed = false;
    for (int axis = 0; axis < 2; axis++) {
        int64_t most = window->kernel[axis] - 1;
        window->pad_begin[axis] -= pad.begin[2 + axis] = cv_max(window->pad_begin[axis] - most, 0);
        window->pad_end[axis] -= pad.end[2 + axis] = cv_max(window->pad_end[axis] - most, 0);
        needed |= pad.begin[2 + axis] || pad.end[2 + axis];
    }
    return needed ? CV_BUILD(builder, &cv_pad_op, &pad, x) : x;
}

/* MNN's divisor counts as many cells after the input as it has pads before it, and no more. */
static cv_value *drop_overhang(cv_builder *builder, cv_value *means, const cv_window *window,
                               int axis, int64_t count) {
    int64_t overhang = window->pad_end[axis] - window->pad_begin[axis];
    if (overhang <= 0)
        return means;
    cv_value *factors =
        cv_build_blank(builder, CV_FLOAT32, CV_SHAPE(axis ? 1 : count, axis ? count : 1));
    for (int64_t i = 0; factors->constant && i < count; i++) {
        int64_t beyond = cv_max(overhang - (count - 1 - i) * window->stride[axis], 0);
        int64_t counted = window->kernel[axis] - beyond;
        cv_tensor_set_real(factors->constant, i,
                           counted > 0 ? (double)window->kernel[axis] / (double)counted : 0);
    }
    return cv_build_binary(builder, CV_FN_MUL, means, factors);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const stored_attrs *stored = node->attrs;
    cv_pool_attrs attrs = stored->pool;
    cv_value *x = node->inputs[0];
    CV_TRY(cv_require_rank(x, 4, 4, "the input"));
    CV_TRY(cv_window_check(&attrs.window, &x->shape));
    int64_t counts[2];
    for (int axis = 0; axis < 2; axis++)
        counts[axis] = place_windows(stored, axis, x->shape.dims[2 + axis], &attrs.window);
    attrs.ceil_mode = false;
    if (attrs.kind == CV_POOL_MAX)
        x = extend_edges(builder, x, &attrs.window);
    cv_window window = attrs.window;
    for (int axis = 0; axis < 2; axis++) /* the usual spelling of cells that no window reaches */
        if (window.pad_end[axis] < 0 && window.pad_end[axis] > -window.stride[axis])
            attrs.window.pad_end[axis] = 0;
    results[0] = CV_BUILD(builder, &cv_pool_op, &attrs, x);
    for (int axis = 0; attrs.count_padding && axis < 2; axis++)
        results[0] = drop_overhang(builder, results[0], &window, axis, counts[axis]);
    return CONVOLT_OK;
}

static const cv_op pool_op = {
    .name = "pool",
    .attrs_size = sizeof(stored_attrs),
    .required_inputs = 1,
    .lower = lower,
};

static cv_value *pool_globally(cv_mnn_op *op, bool average) {
    CV_MNN_TRY(op, cv_mnn_check_channels_first(op));
    cv_reduce_attrs attrs = {.kind = average ? CV_REDUCE_MEAN : CV_REDUCE_MAX};
    return CV_BUILD(op->builder, &cv_global_pool_op, &attrs, op->inputs[0]);
}

cv_value *cv_mnn_pool(cv_mnn_op *op) {
    bool average = cv_flat_byte(op->params, IS_AVERAGE, 0);
    if (cv_flat_byte(op->params, IS_GLOBAL, 0))
        return pool_globally(op, average);
    cv_integers pads;
    CV_MNN_TRY(op, cv_mnn_check_channels_first(op));
    CV_MNN_TRY(op, cv_mnn_read_integers(op->params, EACH_PAD, &pads));
    stored_attrs attrs = {.mode = cv_flat_byte(op->params, PAD_MODE, CV_MNN_EXPLICIT)};
    int counting = cv_flat_byte(op->params, COUNTING, COUNT_BY_DEFAULT);
    if (counting == COUNT_BY_DEFAULT && attrs.mode == CV_MNN_EXPLICIT && pads.count == 0)
        counting = COUNT_PADDING;
    attrs.pool = (cv_pool_attrs){
        .window = cv_window_default(),
        .kind = average ? CV_POOL_AVERAGE : CV_POOL_MAX,
        .ceil_mode = cv_flat_byte(op->params, CEIL_MODE, 1),
        .count_padding = average && counting == COUNT_PADDING,
    };
    for (int axis = 0, field = 1; axis < 2; axis++, field--) {
        cv_window *window = &attrs.pool.window;
        window->kernel[axis] = cv_flat_int(op->params, KERNELS + field, 0);
        window->stride[axis] = cv_flat_int(op->params, STRIDES + field, 0);
        int64_t before = cv_flat_int(op->params, PADS + field, 0), after = before;
        attrs.first_pad[axis] = pads.count == 4 ? pads.values[axis] : before;
        if (pads.count == 4 || pads.count == 2) { /* two pads are both the height's */
            before = pads.values[pads.count == 4 ? axis : 2 * axis];
            after = pads.values[pads.count == 4 ? 2 + axis : 2 * axis + 1];
        }
        window->pad_begin[axis] = before;
        window->pad_end[axis] = after;
    }
    return CV_BUILD(op->builder, &pool_op, &attrs, op->inputs[0]);
}

cv_value *cv_mnn_pool_3d(cv_mnn_op *op) {
    if (!cv_flat_byte(op->params, IS_GLOBAL_3D, 0))
        return cv_mnn_refuse(op, "only its global form is supported");
    return pool_globally(op, cv_flat_byte(op->params, IS_AVERAGE_3D, 0));
}
