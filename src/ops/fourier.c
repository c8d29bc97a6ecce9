#include "ops/fourier.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gemm.h"
#include "ops/pad.h"
#include "ops/rearrange.h"
#include "ops/view.h"

/* Up to this length, one product beats two smaller ones and the copies between them. */
enum { LONGEST_DIRECT = 256 };

typedef struct {
    int64_t length;
    int64_t bins, parts; /* of the result: the first of each are kept */
    double sign;         /* of the exponent */
} transform;

/* The cosine or sine of `steps` turns over the length. Quarter turns are exact. */
static double root(transform job, int64_t steps, bool sine) {
    steps %= job.length;
    double angle = job.sign * 2 * M_PI * (double)steps / (double)job.length;
    double part = sine ? sin(angle) : cos(angle);
    return 4 * steps % job.length == 0 ? round(part) : part;
}

static cv_value *build_table(cv_builder *builder, cv_type type, const cv_shape *shape) {
    cv_status status = cv_shape_check(shape);
    if (status == CONVOLT_OK)
        status = cv_builder_spend(builder, cv_shape_count(shape));
    return status == CONVOLT_OK ? cv_build_blank(builder, type, shape)
                                : cv_build_failure(builder, status);
}

/* Here and below, x is [signals, samples, parts]. */
static cv_value *multiply_out(cv_builder *builder, cv_value *x, transform job) {
    int64_t signals = x->shape.dims[0], samples = x->shape.dims[1], parts = x->shape.dims[2];
    int64_t rows = samples * parts, columns = job.bins * job.parts;
    cv_value *matrix = build_table(builder, x->type, CV_SHAPE(rows, columns));
    for (int64_t i = 0; matrix->constant && i < rows * columns; i++) {
        int64_t row = i / columns, column = i % columns, from = row % parts,
                to = column % job.parts;
        double entry = root(job, row / parts * (column / job.parts), from != to);
        cv_tensor_set_real(matrix->constant, i, from > to ? -entry : entry);
    }
    x = cv_build_matmul(builder, cv_build_reshape(builder, x, CV_SHAPE(signals, rows)), matrix,
                        false);
    return cv_build_reshape(builder, x, CV_SHAPE(signals, job.bins, job.parts));
}

/* Turns element [j, k] of each complex matrix by j * k steps. */
static cv_value *twiddle(cv_builder *builder, cv_value *x, transform job) {
    int64_t columns = x->shape.dims[2];
    cv_value *terms[2];
    cv_view_attrs swap = cv_view_of(&x->shape);
    swap.start[3] = 1;
    swap.step[3] = -1;
    for (int sine = 0; sine < 2; sine++) {
        cv_value *table = build_table(builder, x->type, CV_SHAPE(x->shape.dims[1], columns, 2));
        for (int64_t i = 0; table->constant && i < 2 * job.length; i++) {
            double entry = root(job, i / 2 / columns * (i / 2 % columns), sine);
            cv_tensor_set_real(table->constant, i, sine && i % 2 == 0 ? -entry : entry);
        }
        terms[sine] =
            cv_build_binary(builder, CV_FN_MUL, sine ? cv_build_view(builder, x, &swap) : x, table);
    }
    return cv_build_binary(builder, CV_FN_ADD, terms[0], terms[1]);
}

static cv_value *build_transform(cv_builder *builder, cv_value *x, transform job);

/* Transforms the columns of matrices [signals, rows, columns, parts], and gives them as rows. */
static cv_value *transform_columns(cv_builder *builder, cv_value *x, double sign) {
    if (builder->status != CONVOLT_OK)
        return x;
    const int64_t *dims = x->shape.dims;
    x = cv_build_reshape(builder, cv_build_move_axis(builder, x, 2, 1),
                         CV_SHAPE(dims[0] * dims[2], dims[1], dims[3]));
    x = build_transform(builder, x, (transform){dims[1], dims[1], 2, sign});
    return cv_build_reshape(builder, x, CV_SHAPE(dims[0], dims[2], dims[1], 2));
}

/* A long transform is split in two, as Cooley and Tukey split it. */
static cv_value *build_transform(cv_builder *builder, cv_value *x, transform job) {
    if (builder->status != CONVOLT_OK)
        return x;
    int64_t rows = (int64_t)sqrt((double)job.length), signals = x->shape.dims[0];
    while (job.length % rows != 0)
        rows--;
    if (job.length <= LONGEST_DIRECT || rows == 1)
        return multiply_out(builder, x, job);
    x = cv_build_reshape(builder, cv_build_lengthened(builder, x, 1, job.length, 0),
                         CV_SHAPE(signals, rows, job.length / rows, x->shape.dims[2]));
    x = twiddle(builder, transform_columns(builder, x, job.sign), job);
    x = cv_build_move_axis(builder, transform_columns(builder, x, job.sign), 2, 1);
    x = cv_build_reshape(builder, x, CV_SHAPE(signals, job.length, 2));
    return cv_build_slice(builder, cv_build_slice(builder, x, 1, 0, job.bins), 2, 0, job.parts);
}

/* A bin of half a spectrum also stands for its mirror image, unless it is its own. */
static cv_value *weigh_bins(cv_builder *builder, cv_value *x, int64_t length) {
    cv_value *weights = build_table(builder, x->type, CV_SHAPE(x->shape.dims[1], 1));
    for (int64_t bin = 0; weights->constant && bin < x->shape.dims[1]; bin++)
        cv_tensor_set_real(weights->constant, bin, 2 * bin % length != 0 ? 2 : 1);
    return cv_build_binary(builder, CV_FN_MUL, x, weights);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_fourier_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    int last = x->shape.rank - 1, axis;
    int64_t given_axis = -2;
    CV_TRY(cv_require_float(x, "the input"));
    if (cv_node_input(node, 2))
        CV_TRY(cv_read_integer(node->inputs[2], &given_axis));
    CV_TRY(cv_resolve_axis(given_axis, x->shape.rank, &axis));
    int64_t parts = x->shape.dims[last], samples = x->shape.dims[axis];
    CV_REQUIRE(axis != last && (parts == 1 || parts == 2),
               "the last axis of %s must hold a real or a complex number, and no signal",
               cv_shape_print(&x->shape).chars);
    bool to_real = attrs->inverse && attrs->one_sided;
    int64_t length = to_real ? 2 * (samples - 1) : samples;
    if (cv_node_input(node, 1))
        CV_TRY(cv_read_integer(node->inputs[1], &length));
    CV_REQUIRE(length > 0 && length <= INT32_MAX, "length %" PRId64 " is out of range", length);
    transform job = {length, attrs->one_sided && !to_real ? length / 2 + 1 : length,
                     to_real ? 1 : 2, attrs->inverse ? 1 : -1};

    samples = cv_min(samples, to_real ? length / 2 + 1 : length);
    x = cv_build_slice(builder, cv_build_widened(builder, x), axis, 0, samples);
    x = cv_build_move_axis(builder, x, axis, last - 1);
    cv_shape shape = x->shape;
    x = cv_build_reshape(builder, x, CV_SHAPE(cv_shape_span(&shape, 0, last - 1), samples, parts));
    x = build_transform(builder, to_real ? weigh_bins(builder, x, length) : x, job);
    if (attrs->inverse)
        x = cv_build_with_scalar(builder, CV_FN_DIV, x, (double)length);
    shape.dims[last - 1] = job.bins;
    shape.dims[last] = job.parts;
    x = cv_build_move_axis(builder, cv_build_reshape(builder, x, &shape), last - 1, axis);
    results[0] = cv_build_cast(builder, x, node->inputs[0]->type);
    return builder->status;
}

const cv_op cv_fourier_op = {
    .name = "fourier",
    .attrs_size = sizeof(cv_fourier_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2),
    .lower = lower,
};
