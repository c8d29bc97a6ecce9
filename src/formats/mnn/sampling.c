/* Resizing, and sampling on a grid. */
#include "formats/mnn/importer.h"
#include "ops/checks.h"
#include "ops/grid_sample.h"
#include "ops/resize.h"

/* Of each pair, the width comes first. */
enum { SCALES = 0, SIZES = 2, METHOD = 4, ALIGNS_CORNERS, CENTRES_PIXELS, RULE = 10 };
enum { FLOOR = 1, LINEAR, CUBIC, ROUND };
enum { NOT_SET, ALIGN_CORNERS, HALF_PIXEL, PYTORCH_HALF_PIXEL, ASYMMETRIC, TF_HALF_PIXEL };
enum { GRID_SAMPLING, GRID_BORDER, GRID_ALIGNS_CORNERS, GRID_IS_GRADIENT };

typedef struct {
    int method, rule;
    int64_t sizes[2]; /* height and width, unless either is 0 */
    float scales[2];
} interp_attrs;

/* `factor` is the scale that the coordinates follow, or 0 if they follow the sizes. */
static cv_resize_axis place_samples(const interp_attrs *attrs, int64_t in, int64_t out,
                                    double factor) {
    cv_resize_axis axis = {
        .size = out, .multiplier = (double)in, .divisor = (double)out, .stretch = 1};
    if (attrs->rule == ALIGN_CORNERS) {
        axis.multiplier--;
        axis.divisor--;
    } else if (factor > 0) {
        axis.multiplier = 1;
        axis.divisor = factor;
    }
    if (out == 1 && (attrs->rule == ALIGN_CORNERS || attrs->rule == PYTORCH_HALF_PIXEL))
        return (cv_resize_axis){.size = 1, .divisor = 1, .stretch = 1};
    if (attrs->rule == HALF_PIXEL || attrs->rule == PYTORCH_HALF_PIXEL)
        axis.offset = (axis.multiplier - axis.divisor) / 2;
    if (attrs->rule == TF_HALF_PIXEL)
        axis.offset = axis.multiplier / 2;
    if (attrs->method == ROUND)
        axis.offset += 0.499 * axis.divisor;
    return axis;
}

/* Inputs: x, and optionally sizes or scales, for every axis or for the last two. */
static cv_status lower_interp(cv_builder *builder, const cv_node *node, cv_value **results) {
    const interp_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0], *request = cv_node_input(node, 1);
    int64_t listed = request ? cv_shape_count(&request->shape) : 0;
    if (x->shape.rank != 4 || (request && listed != 2 && listed != 4))
        return cv_fail(CONVOLT_UNSUPPORTED, "only images of rank 4 can be resized");
    cv_resize_attrs resize = {.kind = CV_RESIZE_FLOOR, .cubic_a = -0.75};
    if (attrs->method == LINEAR || attrs->method == CUBIC)
        resize.kind = attrs->method == LINEAR ? CV_RESIZE_LINEAR : CV_RESIZE_CUBIC;
    for (int i = 0; i < 2; i++) {
        int64_t in = x->shape.dims[2 + i];
        double asked = request ? cv_tensor_real(request->constant, listed - 2 + i) : 0;
        double factor = listed == 4 && cv_type_is_float(request->type) ? asked : 0;
        double out = factor > 0                           ? (float)in * (float)factor
                     : request                            ? asked
                     : attrs->sizes[0] && attrs->sizes[1] ? (double)attrs->sizes[i]
                                                          : (float)in * attrs->scales[i];
        CV_REQUIRE(out >= 1 && out <= INT32_MAX, "cannot resize an axis to %g cells", out);
        resize.axes[i] = place_samples(attrs, in, (int64_t)out, factor);
    }
    results[0] = CV_BUILD(builder, &cv_resize_op, &resize, x);
    return CONVOLT_OK;
}

static const cv_op interp_op = {
    .name = "resize",
    .attrs_size = sizeof(interp_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower_interp,
};

static cv_value *build_interp(cv_mnn_op *op, interp_attrs attrs) {
    CV_MNN_TRY(op, cv_mnn_check_channels_first(op));
    for (int axis = 0; axis < 2; axis++)
        attrs.scales[axis] = cv_flat_float(op->params, SCALES + 1 - axis, 0);
    return CV_BUILD(op->builder, &interp_op, &attrs, op->inputs[0], op->inputs[1]);
}

cv_value *cv_mnn_interp(cv_mnn_op *op) {
    interp_attrs attrs = {
        .method = cv_flat_int(op->params, METHOD, 0),
        .rule = cv_flat_byte(op->params, RULE, NOT_SET),
        .sizes = {cv_flat_int(op->params, SIZES + 1, 0), cv_flat_int(op->params, SIZES, 0)},
    };
    if (attrs.method < FLOOR || attrs.method > ROUND || attrs.rule > TF_HALF_PIXEL)
        return cv_mnn_refuse(op, "resize type %d with coordinate mode %d is not supported",
                             attrs.method, attrs.rule);
    if (attrs.rule == NOT_SET && attrs.method != FLOOR &&
        cv_flat_byte(op->params, CENTRES_PIXELS, 0))
        attrs.rule = HALF_PIXEL;
    else if (attrs.rule == NOT_SET)
        attrs.rule = cv_flat_byte(op->params, ALIGNS_CORNERS, 0) ? ALIGN_CORNERS : ASYMMETRIC;
    return build_interp(op, attrs);
}

cv_value *cv_mnn_resize(cv_mnn_op *op) {
    return build_interp(op, (interp_attrs){.method = LINEAR, .rule = ASYMMETRIC});
}

cv_value *cv_mnn_grid_sample(cv_mnn_op *op) {
    static const cv_sampling samplings[] = {CV_SAMPLE_LINEAR, CV_SAMPLE_NEAREST};
    static const cv_border borders[] = {CV_BORDER_ZEROS, CV_BORDER_EDGE, CV_BORDER_REFLECT};
    int sampling = cv_flat_byte(op->params, GRID_SAMPLING, 0);
    int border = cv_flat_byte(op->params, GRID_BORDER, 0);
    CV_MNN_TRY(op, cv_mnn_check_channels_first(op));
    if (sampling >= CV_COUNT(samplings) || border >= CV_COUNT(borders) ||
        cv_flat_byte(op->params, GRID_IS_GRADIENT, 0))
        return cv_mnn_refuse(op, "mode %d with padding mode %d is not supported", sampling, border);
    cv_grid_sample_attrs attrs = {samplings[sampling], borders[border],
                                  cv_flat_byte(op->params, GRID_ALIGNS_CORNERS, 0)};
    return CV_BUILD(op->builder, &cv_grid_sample_op, &attrs, op->inputs[0], op->inputs[1]);
}
