#include "ops/conv.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/plain.h"

static cv_status infer_transposed_sizes(cv_conv_attrs *attrs, cv_shape *shape) {
    cv_window *window = &attrs->window;
    for (int axis = 0; axis < shape->rank - 2; axis++) {
        int64_t size = shape->dims[2 + axis], wanted = attrs->output_size[axis];
        int64_t extra = attrs->output_padding[axis];
        CV_REQUIRE(extra >= 0 && extra <= CV_MAX_WINDOW && wanted >= 0 && wanted <= CV_MAX_ELEMENTS,
                   "the output padding or size of axis %d is out of range", 2 + axis);
        int64_t full = (size - 1) * window->stride[axis] + cv_window_extent(window, axis) + extra;
        if (!wanted && window->auto_pad != CV_PAD_EXPLICIT)
            wanted = size * window->stride[axis];
        if (wanted)
            cv_window_share_padding(window, axis, full - wanted);
        attrs->output_size[axis] = 0;
        shape->dims[2 + axis] = full - window->pad_begin[axis] - window->pad_end[axis];
        CV_REQUIRE(shape->dims[2 + axis] > 0, "axis %d would be empty", 2 + axis);
    }
    window->auto_pad = CV_PAD_EXPLICIT;
    return cv_window_check(window, shape);
}

cv_status cv_conv_take_kernel(cv_conv_attrs *attrs, const cv_shape *weights) {
    for (int axis = 0; axis < cv_min(weights->rank - 2, CV_MAX_SPATIAL); axis++) {
        CV_REQUIRE(!attrs->states_kernel || attrs->window.kernel[axis] == weights->dims[2 + axis],
                   "weights of shape %s do not have the stated kernel",
                   cv_shape_print(weights).chars);
        attrs->window.kernel[axis] = weights->dims[2 + axis];
    }
    return CONVOLT_OK;
}

static cv_status infer_channels(const cv_conv_attrs *attrs, const cv_shape *weights,
                                cv_shape *shape) {
    int64_t groups = attrs->groups, channels = shape->dims[1];
    CV_REQUIRE(groups >= 1 && weights->dims[0] % groups == 0 && cv_shape_count(weights) > 0,
               "weights of shape %s do not make %" PRId64 " groups", cv_shape_print(weights).chars,
               groups);
    int64_t across_groups = weights->dims[1] * groups;
    int64_t wanted = attrs->transposed ? weights->dims[0] : across_groups;
    CV_REQUIRE(channels == wanted,
               "the input has %" PRId64 " channels, but the weights take %" PRId64, channels,
               wanted);
    shape->dims[1] = attrs->transposed ? across_groups : weights->dims[0];
    return CONVOLT_OK;
}

static cv_status infer(cv_node *node) {
    cv_conv_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0], *weights = node->inputs[1], *bias = cv_node_input(node, 2);
    cv_shape shape = x->shape;
    CV_TRY(cv_require_float(x, "the input"));
    CV_TRY(cv_require_weights(weights, x->type, "the weights"));
    CV_TRY(cv_require_type(bias, x->type, "the bias"));
    CV_TRY(cv_require_rank(x, weights->shape.rank, weights->shape.rank, "the input"));
    CV_TRY(cv_conv_take_kernel(attrs, &weights->shape));
    CV_TRY(cv_window_check(&attrs->window, &shape));
    CV_TRY(infer_channels(attrs, &weights->shape, &shape));
    CV_TRY(cv_require_shape(bias, CV_SHAPE(shape.dims[1]), "the bias"));
    CV_TRY(attrs->transposed ? infer_transposed_sizes(attrs, &shape)
                             : cv_window_slide(&attrs->window, false, &shape));
    return cv_set_output(node, 0, x->type, &shape);
}

static int64_t volume(const int64_t sizes[CV_MAX_SPATIAL]) {
    return sizes[CV_DEPTH] * sizes[CV_HEIGHT] * sizes[CV_WIDTH];
}

/* Lists, for each tap of the window that stands at `pixel` of `anchors`, the cell of `cells` under
 * it, or -1. Windows stand on the output of a convolution, and on the input of a transposed one. */
static void locate_taps(const cv_window *window, const int64_t *anchors, int64_t pixel,
                        const int64_t *cells, int64_t *taps) {
    int64_t origin[CV_MAX_SPATIAL];
    for (int axis = CV_WIDTH; axis >= 0; pixel /= anchors[axis--])
        origin[axis] = pixel % anchors[axis] * window->stride[axis] - window->pad_begin[axis];
    for (int64_t i = 0; i < window->kernel[CV_DEPTH]; i++) {
        for (int64_t j = 0; j < window->kernel[CV_HEIGHT]; j++) {
            for (int64_t k = 0; k < window->kernel[CV_WIDTH]; k++) {
                int64_t z = origin[CV_DEPTH] + i * window->dilation[CV_DEPTH];
                int64_t y = origin[CV_HEIGHT] + j * window->dilation[CV_HEIGHT];
                int64_t x = origin[CV_WIDTH] + k * window->dilation[CV_WIDTH];
                bool inside = z >= 0 && z < cells[CV_DEPTH] && y >= 0 && y < cells[CV_HEIGHT] &&
                              x >= 0 && x < cells[CV_WIDTH];
                *taps++ = inside ? (z * cells[CV_HEIGHT] + y) * cells[CV_WIDTH] + x : -1;
            }
        }
    }
}

/* A run of up to CV_LANES windows in one group of one image. */
typedef struct {
    int64_t inputs, outputs; /* channels in a group */
    int64_t in_plane, out_plane, tap_count;
    int64_t first, width; /* the windows */
    int64_t *taps;        /* [CV_LANES][tap_count] */
    cv_lanes *terms;      /* [inputs][tap_count] */
} window_run;

static void convolve(const window_run *run, const double *x, const double *weights, double *sums) {
    for (int64_t c = 0; c < run->inputs; c++) {
        for (int64_t tap = 0; tap < run->tap_count; tap++) {
            for (int64_t i = 0; i < run->width; i++) {
                int64_t cell = run->taps[i * run->tap_count + tap];
                run->terms[c * run->tap_count + tap].lane[i] =
                    cell < 0 ? 0 : x[c * run->in_plane + cell];
            }
        }
    }
    int64_t depth = run->inputs * run->tap_count;
    for (int64_t m = 0; m < run->outputs; m++) {
        cv_lanes dots = cv_lanes_dot(weights + m * depth, 1, run->terms, depth);
        for (int64_t i = 0; i < run->width; i++)
            sums[m * run->out_plane + run->first + i] = dots.lane[i];
    }
}

static void spread(const window_run *run, const double *x, const double *weights, double *sums) {
    for (int64_t c = 0; c < run->inputs; c++)
        for (int64_t i = 0; i < run->width; i++)
            run->terms[c].lane[i] = x[c * run->in_plane + run->first + i];
    for (int64_t m = 0; m < run->outputs; m++) {
        for (int64_t tap = 0; tap < run->tap_count; tap++) {
            cv_lanes dots = cv_lanes_dot(weights + m * run->tap_count + tap,
                                         run->outputs * run->tap_count, run->terms, run->inputs);
            for (int64_t i = 0; i < run->width; i++) {
                int64_t cell = run->taps[i * run->tap_count + tap];
                if (cell >= 0)
                    sums[m * run->out_plane + cell] += dots.lane[i];
            }
        }
    }
}

static void sum_products(const cv_conv_attrs *attrs, const cv_geometry *geometry, window_run *run,
                         const double *x, const double *weights, double *sums) {
    const int64_t *anchors = attrs->transposed ? geometry->in : geometry->out;
    const int64_t *cells = attrs->transposed ? geometry->out : geometry->in;
    int64_t group_weights = run->inputs * run->outputs * run->tap_count;
    for (run->first = 0; run->first < volume(anchors); run->first += CV_LANES) {
        run->width = cv_min(CV_LANES, volume(anchors) - run->first);
        for (int64_t i = 0; i < run->width; i++)
            locate_taps(&geometry->window, anchors, run->first + i, cells,
                        run->taps + i * run->tap_count);
        for (int64_t group = 0; group < geometry->batch * attrs->groups; group++)
            (attrs->transposed ? spread : convolve)(run, x + group * run->inputs * run->in_plane,
                                                    weights + group % attrs->groups * group_weights,
                                                    sums + group * run->outputs * run->out_plane);
    }
}

static void store_with_bias(const double *sums, const cv_tensor *bias, cv_tensor *y) {
    int64_t channels = y->shape.dims[1], plane = cv_shape_span(&y->shape, 2, y->shape.rank);
    for (int64_t row = 0; row < y->shape.dims[0] * channels; row++) {
        double shift = bias ? cv_tensor_real(bias, row % channels) : 0;
        for (int64_t i = row * plane; i < (row + 1) * plane; i++)
            cv_tensor_set_real(y, i, sums[i] + shift);
    }
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_conv_attrs *attrs = node->attrs;
    cv_geometry geometry = cv_window_geometry(&attrs->window, node);
    window_run run = {
        .inputs = geometry.in_channels / attrs->groups,
        .outputs = geometry.out_channels / attrs->groups,
        .in_plane = volume(geometry.in),
        .out_plane = volume(geometry.out),
        .tap_count = volume(geometry.window.kernel),
    };
    run.taps = cv_alloc((size_t)(CV_LANES * run.tap_count), sizeof *run.taps);
    run.terms = cv_alloc((size_t)(run.inputs * run.tap_count), sizeof *run.terms);
    double *x = cv_doubles(inputs[0]), *weights = cv_doubles(inputs[1]);
    double *sums = cv_alloc((size_t)cv_shape_count(&outputs[0]->shape), sizeof *sums);
    bool allocated = run.taps && run.terms && x && weights && sums;
    if (allocated) {
        sum_products(attrs, &geometry, &run, x, weights, sums);
        store_with_bias(sums, cv_node_input(node, 2) ? inputs[2] : NULL, outputs[0]);
    }
    cv_free(run.taps);
    cv_free(run.terms);
    cv_free(x);
    cv_free(weights);
    cv_free(sums);
    return allocated ? CONVOLT_OK : CONVOLT_OUT_OF_MEMORY;
}

static double arithmetic(const cv_node *node) {
    const cv_conv_attrs *attrs = node->attrs;
    const cv_shape *weights = &node->inputs[1]->shape;
    const cv_value *anchors = attrs->transposed ? node->inputs[0] : node->outputs[0];
    return 2.0 * (double)cv_shape_count(&anchors->shape) *
           (double)cv_shape_span(weights, 1, weights->rank);
}

const cv_op cv_conv_op = {
    .name = "conv",
    .attrs_size = sizeof(cv_conv_attrs),
    .required_inputs = 2,
    .infer = infer,
    .carries_axis = cv_carries_images,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};
