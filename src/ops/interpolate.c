#include "ops/interpolate.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/pad.h"
#include "ops/resize.h"
#include "ops/view.h"

#define MAX_RESIZED_AXIS (1 << 24)

/* What is asked of one axis. The scale is kept as a fraction, so that coordinates that should be
 * whole are. */
typedef struct {
    double input, output;
    double numerator, denominator;
    double start, end; /* the region */
} axis_request;

/* A float32 scale such as 0.6 stands for the simple fraction that rounds to it. */
static void set_scale(axis_request *request, float scale) {
    request->output = floorf((float)request->input * scale);
    request->numerator = scale;
    request->denominator = 1;
    for (int i = 0; i <= 100; i++) {
        double denominator = i ? i : request->input, numerator = round(scale * denominator);
        if (denominator > 0 && (float)(numerator / denominator) == scale) {
            request->numerator = numerator;
            request->denominator = denominator;
            return;
        }
    }
}

static void keep_aspect(cv_aspect_policy policy, const cv_integers *axes, axis_request *requests) {
    axis_request chosen = requests[axes->values[0]];
    for (int i = 1; i < axes->count; i++) {
        const axis_request *next = &requests[axes->values[i]];
        bool smaller = next->numerator * chosen.denominator < chosen.numerator * next->denominator;
        if (smaller == (policy == CV_ASPECT_NOT_LARGER))
            chosen = *next;
    }
    for (int i = 0; i < axes->count; i++) {
        axis_request *request = &requests[axes->values[i]];
        request->numerator = chosen.numerator;
        request->denominator = chosen.denominator;
        request->output = round(request->input * chosen.numerator / chosen.denominator);
    }
}

/* An empty input counts as an absent one. */
static const cv_value *given(const cv_node *node, int index) {
    const cv_value *value = cv_node_input(node, index);
    return value && cv_shape_count(&value->shape) > 0 ? value : NULL;
}

static cv_status read_requests(const cv_node *node, axis_request *requests) {
    const cv_interpolate_attrs *attrs = node->attrs;
    const cv_shape *shape = &node->inputs[0]->shape;
    const cv_value *region = attrs->coordinates == CV_CROP_AND_RESIZE ? given(node, 1) : NULL;
    const cv_value *scales = given(node, 2), *sizes = given(node, 3);
    cv_integers axes = attrs->axes.count ? attrs->axes : cv_first_axes(shape->rank);
    CV_TRY(cv_resolve_axes(&axes, shape->rank, NULL));
    CV_REQUIRE(!scales != !sizes, "exactly one of scales and sizes must be given");
    CV_TRY(cv_require_count(scales, axes.count, "the scales"));
    CV_TRY(cv_require_count(sizes, axes.count, "the sizes"));
    CV_TRY(cv_require_count(region, 2 * (int64_t)axes.count, "the region"));

    for (int axis = 0; axis < shape->rank; axis++) {
        double size = (double)shape->dims[axis];
        requests[axis] = (axis_request){size, size, .numerator = 1, .denominator = 1, .end = 1};
    }
    for (int i = 0; i < axes.count; i++) {
        axis_request *request = &requests[axes.values[i]];
        double amount = cv_tensor_real((scales ? scales : sizes)->constant, i);
        CV_REQUIRE((scales ? amount > 0 : amount >= 0) && amount <= MAX_RESIZED_AXIS,
                   "%s %g is out of range", scales ? "scale" : "size", amount);
        if (scales) {
            set_scale(request, (float)amount);
        } else {
            request->output = request->numerator = amount;
            request->denominator = request->input;
        }
        if (region) {
            request->start = cv_tensor_real(region->constant, i);
            request->end = cv_tensor_real(region->constant, axes.count + i);
        }
    }
    if (sizes && attrs->aspect != CV_ASPECT_STRETCH)
        keep_aspect(attrs->aspect, &axes, requests);
    return CONVOLT_OK;
}

static bool changes(const axis_request *request) {
    return request->numerator != request->denominator || request->start != 0 || request->end != 1;
}

static cv_resize_axis unchanged_axis(int64_t size) {
    return (cv_resize_axis){size, .multiplier = 1, .divisor = 1, .stretch = 1};
}

static cv_resize_axis map_axis(const cv_interpolate_attrs *attrs, const axis_request *request) {
    double n = request->numerator, d = request->denominator;
    double last_in = request->input - 1, last_out = request->output - 1;
    cv_resize_axis axis = {(int64_t)request->output, 2 * d, d - n, 2 * n, .stretch = 1};
    switch (attrs->coordinates) {
    case CV_HALF_PIXEL: break;
    case CV_HALF_PIXEL_SYMMETRIC: axis.offset += request->input * n - request->output * d; break;
    case CV_PYTORCH_HALF_PIXEL: axis.offset = last_out > 0 ? axis.offset : 0; break;
    case CV_ASYMMETRIC: axis.offset = 0; break;
    case CV_TF_HALF_PIXEL: axis.offset = d; break;
    case CV_ALIGN_CORNERS:
    case CV_CROP_AND_RESIZE:
        axis.multiplier = (request->end - request->start) * last_in;
        axis.divisor = fmax(last_out, 1);
        axis.offset = request->start * last_in * axis.divisor;
        if (attrs->coordinates == CV_CROP_AND_RESIZE && last_out == 0)
            axis.offset += axis.multiplier / 2;
        break;
    }
    if (attrs->antialias && attrs->sampling != CV_SAMPLE_NEAREST && n > 0)
        axis.stretch = fmax(d / n, 1);
    return axis;
}

/* Narrows `axis` to the cells that stand inside the input, and returns how many came before. */
static int64_t drop_outside(cv_resize_axis *axis, double input_size) {
    int64_t first = 0, count = 0;
    for (int64_t cell = 0; cell < axis->size; cell++) {
        /* A region is float32, so one that ends on the last cell may overshoot by a rounding. */
        float p = (float)cv_resize_coordinate(axis, cell);
        if (p >= 0 && p <= input_size - 1 && count++ == 0)
            first = cell;
    }
    axis->offset += (double)first * axis->multiplier;
    axis->size = count;
    return first;
}

/* Chooses the primitive's kind, and moves the coordinates so that it rounds as asked. */
static cv_resize_kind choose_kind(const cv_interpolate_attrs *attrs, const axis_request *request,
                                  cv_resize_axis *axis) {
    if (attrs->sampling != CV_SAMPLE_NEAREST)
        return attrs->sampling == CV_SAMPLE_CUBIC ? CV_RESIZE_CUBIC : CV_RESIZE_LINEAR;
    switch (attrs->rounding) {
    case CV_ROUND_HALF_DOWN: axis->offset -= axis->divisor / 2; return CV_RESIZE_CEIL;
    case CV_ROUND_HALF_UP: axis->offset += axis->divisor / 2; return CV_RESIZE_FLOOR;
    case CV_ROUND_DOWN: return CV_RESIZE_FLOOR;
    case CV_ROUND_UP: return CV_RESIZE_CEIL;
    default: return request->numerator < request->denominator ? CV_RESIZE_CEIL : CV_RESIZE_FLOOR;
    }
}

/* Resizes `axis` by `resize`, and with `both` the axis after it too. */
static cv_value *build_pass(cv_builder *builder, cv_value *x, int axis, cv_resize_attrs resize,
                            bool both) {
    cv_shape shape = x->shape;
    int64_t before = cv_shape_span(&shape, 0, axis), size = shape.dims[axis];
    int64_t after = cv_shape_span(&shape, axis + 1, shape.rank);
    shape.dims[axis] = resize.axes[0].size;
    if (both)
        shape.dims[axis + 1] = resize.axes[1].size;
    else
        resize.axes[1] = unchanged_axis(after);
    if (shape.rank == 4 && axis == 3) {
        resize.axes[1] = resize.axes[0];
        resize.axes[0] = unchanged_axis(shape.dims[2]);
    } else if (shape.rank != 4 || axis != 2) {
        int64_t batch = axis > 0 ? shape.dims[0] : 1;
        x = cv_build_reshape(builder, x, CV_SHAPE(batch, batch ? before / batch : 0, size, after));
    }
    return cv_build_reshape(builder, CV_BUILD(builder, &cv_resize_op, &resize, x), &shape);
}

/* Sampling is separable: the last two axes go in one pass, and each other axis in its own. */
static cv_value *build_passes(cv_builder *builder, const cv_interpolate_attrs *attrs,
                              const axis_request *requests, cv_value *x, cv_pad_attrs *outside) {
    int rank = x->shape.rank;
    cv_resize_axis maps[CV_MAX_RANK];
    cv_resize_kind kinds[CV_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        maps[axis] = map_axis(attrs, &requests[axis]);
        if (attrs->coordinates == CV_CROP_AND_RESIZE && changes(&requests[axis])) {
            outside->begin[axis] = drop_outside(&maps[axis], requests[axis].input);
            outside->end[axis] =
                (int64_t)requests[axis].output - outside->begin[axis] - maps[axis].size;
        }
        kinds[axis] = choose_kind(attrs, &requests[axis], &maps[axis]);
    }
    for (int axis = 0; axis < rank && builder->status == CONVOLT_OK; axis++) {
        if (!changes(&requests[axis]))
            continue;
        cv_resize_attrs resize = {
            kinds[axis], {maps[axis]}, attrs->cubic_a, attrs->exclude_outside};
        bool both =
            axis == rank - 2 && changes(&requests[axis + 1]) && kinds[axis + 1] == resize.kind;
        if (both)
            resize.axes[1] = maps[axis + 1];
        x = build_pass(builder, x, axis, resize, both);
        axis += both;
    }
    return x;
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_interpolate_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    axis_request requests[CV_MAX_RANK] = {0};
    CV_TRY(read_requests(node, requests));
    for (int axis = 0; axis < x->shape.rank; axis++)
        CV_REQUIRE(requests[axis].output <= MAX_RESIZED_AXIS,
                   "axis %d would have %g cells, and the limit is %d", axis, requests[axis].output,
                   MAX_RESIZED_AXIS);

    bool rounds = attrs->sampling != CV_SAMPLE_NEAREST && !cv_type_is_float(x->type);
    cv_pad_attrs outside = {.value = attrs->outside_value};
    cv_value *y =
        build_passes(builder, attrs, requests, rounds ? cv_build_widened(builder, x) : x, &outside);
    if (attrs->coordinates == CV_CROP_AND_RESIZE)
        y = CV_BUILD(builder, &cv_pad_op, &outside, y);
    if (rounds)
        y = cv_build_saturated(builder, cv_build_unary(builder, CV_FN_ROUND, y), x->type);
    results[0] = y;
    return builder->status;
}

const cv_op cv_interpolate_op = {
    .name = "resize",
    .attrs_size = sizeof(cv_interpolate_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2) | CV_INPUT_BIT(3),
    .sizing_inputs = CV_INPUT_BIT(3),
    .lower = lower,
};
