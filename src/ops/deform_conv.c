#include "ops/deform_conv.h"

#include "ops/checks.h"
#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/generate.h"
#include "ops/grid_sample.h"
#include "ops/view.h"

enum { X, WEIGHTS, OFFSETS, BIAS, FACTORS };

/* Each offset group of each image is sampled as an image of its own. */
typedef struct {
    cv_conv_attrs conv;
    int spatial;
    int64_t images, taps;
    cv_shape in, out; /* `out` has the input's channels */
} sampling;

static cv_shape with_leading(cv_shape shape, int64_t batch, int64_t channels) {
    shape.dims[0] = batch;
    shape.dims[1] = channels;
    return shape;
}

static cv_status measure(const cv_node *node, sampling *job) {
    const cv_deform_conv_attrs *attrs = node->attrs;
    const cv_shape *in = &node->inputs[X]->shape, *weights = &node->inputs[WEIGHTS]->shape;
    *job = (sampling){attrs->conv, in->rank - 2, .in = *in, .out = *in};
    CV_TRY(cv_require_float(node->inputs[X], "the input"));
    CV_TRY(cv_require_rank(node->inputs[WEIGHTS], in->rank, in->rank, "the weights"));
    CV_TRY(cv_conv_take_kernel(&job->conv, weights));
    CV_TRY(cv_window_check(&job->conv.window, in));
    CV_TRY(cv_window_require_cells(in));
    CV_TRY(cv_window_slide(&job->conv.window, false, &job->out));
    int64_t groups = attrs->offset_groups;
    CV_REQUIRE(groups > 0 && groups <= in->dims[1] && in->dims[1] % groups == 0,
               "%" PRId64 " channels do not make %" PRId64 " offset groups", in->dims[1], groups);
    job->images = in->dims[0] * groups;
    job->taps = cv_shape_span(weights, 2, weights->rank);
    cv_shape expected = with_leading(job->out, in->dims[0], cv_size_product(groups, job->taps));
    CV_TRY(cv_require_shape(cv_node_input(node, FACTORS), &expected, "the mask"));
    expected.dims[1] = cv_size_product(expected.dims[1], job->spatial);
    return cv_require_shape(node->inputs[OFFSETS], &expected, "the offsets");
}

/* Where each tap of each window stands along one axis, before it is moved: [taps, out...]. */
static cv_value *build_origins(cv_builder *builder, const sampling *job, int axis) {
    const cv_window *window = &job->conv.window;
    int rank = job->spatial + 1;
    int64_t later_taps = 1;
    for (int later = axis + 1; later < job->spatial; later++)
        later_taps *= window->kernel[later];
    cv_value *tap = cv_build_counter(builder, job->taps, 0, rank);
    tap = cv_build_with_scalar(builder, CV_FN_DIV, tap, (double)later_taps);
    tap = cv_build_with_scalar(builder, CV_FN_MOD, tap, (double)window->kernel[axis]);
    tap = cv_build_with_scalar(builder, CV_FN_MUL, tap, (double)window->dilation[axis]);
    tap = cv_build_with_scalar(builder, CV_FN_SUB, tap, (double)window->pad_begin[axis]);
    cv_value *start = cv_build_multiples(builder, job->out.dims[2 + axis], window->stride[axis]);
    return cv_build_binary(builder, CV_FN_ADD, tap,
                           cv_build_along_axis(builder, start, 1 + axis, rank));
}

/* The taps are stacked along the grid's first spatial axis. */
static cv_value *build_grid(cv_builder *builder, const sampling *job, cv_value *offsets) {
    int64_t windows = cv_shape_span(&job->out, 2, job->out.rank);
    cv_shape each = with_leading(job->out, job->images, job->taps),
             points = {job->out.rank, {job->images}};
    for (int axis = 0; axis < job->spatial; axis++)
        points.dims[1 + axis] = job->out.dims[2 + axis] * (axis ? 1 : job->taps);
    points.dims[1 + job->spatial] = 1;
    offsets = cv_build_reshape(builder, cv_build_widened(builder, offsets),
                               CV_SHAPE(job->images * job->taps, job->spatial, windows));
    cv_value *coordinates[CV_MAX_SPATIAL];
    for (int axis = 0; axis < job->spatial; axis++) {
        double size = (double)job->in.dims[2 + axis];
        cv_value *origins =
            cv_build_cast(builder, build_origins(builder, job, axis), offsets->type);
        origins = cv_build_with_scalar(builder, CV_FN_SUB, origins, (size - 1) / 2);
        cv_value *p =
            cv_build_reshape(builder, cv_build_slice(builder, offsets, 1, axis, 1), &each);
        p = cv_build_with_scalar(builder, CV_FN_MUL,
                                 cv_build_binary(builder, CV_FN_ADD, p, origins), 2 / size);
        coordinates[job->spatial - 1 - axis] = cv_build_reshape(builder, p, &points);
    }
    return cv_build_list(builder, &cv_concat_op, &(cv_concat_attrs){-1}, coordinates, job->spatial);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    sampling job;
    CV_TRY(measure(node, &job));
    int64_t batch = job.in.dims[0], channels = job.in.dims[1];
    int64_t groups = ((const cv_deform_conv_attrs *)node->attrs)->offset_groups;
    cv_shape shape = with_leading(job.in, job.images, channels / groups);
    cv_value *x = cv_build_reshape(builder, node->inputs[X], &shape);
    cv_value *grid = build_grid(builder, &job, node->inputs[OFFSETS]);
    x = CV_BUILD(builder, &cv_grid_sample_op, &(cv_grid_sample_attrs){.sampling = CV_SAMPLE_LINEAR},
                 x, grid);
    cv_value *factors = cv_node_input(node, FACTORS);
    if (factors) {
        shape = with_leading(x->shape, job.images, 1);
        x = cv_build_binary(builder, CV_FN_MUL, x, cv_build_reshape(builder, factors, &shape));
    }

    cv_value *weights = node->inputs[WEIGHTS];
    cv_shape pointwise = {job.in.rank,
                          {weights->shape.dims[0], weights->shape.dims[1] * job.taps, 1, 1, 1}};
    cv_conv_attrs conv = {.window = cv_window_default(), .groups = job.conv.groups};
    shape = with_leading(job.out, batch, cv_size_product(channels, job.taps));
    x = cv_build_reshape(builder, x, &shape);
    weights = cv_build_reshape(builder, weights, &pointwise);
    results[0] = CV_BUILD(builder, &cv_conv_op, &conv, x, weights, cv_node_input(node, BIAS));
    return builder->status;
}

const cv_op cv_deform_conv_op = {
    .name = "deform_conv",
    .attrs_size = sizeof(cv_deform_conv_attrs),
    .required_inputs = 3,
    .lower = lower,
};
