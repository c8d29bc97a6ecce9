/* Operators that take parts of their input. */
#include "base/numbers.h"
#include "formats/mnn/importer.h"
#include "ops/checks.h"
#include "ops/reshape.h"
#include "ops/slice.h"
#include "ops/view.h"

/* The size of piece `index`, or -1 if it takes what the others leave. */
static int64_t piece_size(const cv_node *node, int index, int64_t whole) {
    const cv_mnn_split_attrs *attrs = node->attrs;
    const cv_value *points = node->inputs[1];
    bool is_last = index == node->output_count - 1;
    if (!points)
        return is_last             ? -1
               : attrs->piece_size ? attrs->piece_size
                                   : cv_ceil_div(whole, node->output_count);
    if (index >= cv_shape_count(&points->shape) || (attrs->cuts && is_last))
        return -1;
    int64_t point = cv_tensor_integer(points->constant, index);
    return attrs->cuts && index ? point - cv_tensor_integer(points->constant, index - 1) : point;
}

static cv_status lower_split(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_mnn_split_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    int axis;
    CV_TRY(cv_resolve_axis(attrs->axis, x->shape.rank, &axis));
    CV_TRY(cv_require_type(node->inputs[1], CV_INT32, "the sizes"));
    int64_t whole = x->shape.dims[axis], rest = whole, start = 0;
    for (int i = 0; i < node->output_count; i++)
        rest -= cv_max(piece_size(node, i, whole), 0);
    for (int i = 0; i < node->output_count; i++) {
        int64_t size = piece_size(node, i, whole);
        size = size == -1 ? rest : size;
        CV_REQUIRE(size >= 0 && size <= whole - start, "the pieces do not fit %" PRId64 " cells",
                   whole);
        results[i] = cv_build_slice(builder, x, axis, start, size);
        start += size;
    }
    return CONVOLT_OK;
}

const cv_op cv_mnn_split_op = {
    .name = "split",
    .attrs_size = sizeof(cv_mnn_split_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower_split,
};

cv_value *cv_mnn_split(cv_mnn_op *op) {
    enum { AXIS, POINTS, SOURCE };
    enum { CAFFE = 0, TORCH = 4 };
    int source = cv_flat_byte(op->params, SOURCE, CAFFE);
    cv_flat_vector points = cv_flat_list(op->params, POINTS, 4);
    cv_mnn_split_attrs attrs = {.axis = cv_flat_int(op->params, AXIS, 0), .cuts = source == CAFFE};
    cv_value *inputs[] = {op->inputs[0], op->inputs[1]};
    if (attrs.cuts || (!inputs[1] && points.count > 1))
        inputs[1] = cv_mnn_vector(op, CV_INT32, points);
    else if (source == TORCH && points.count == 1)
        attrs.piece_size = cv_flat_int_at(points, 0);
    cv_build_node(op->builder, &cv_mnn_split_op, &attrs, inputs, 2, op->outputs, op->output_count);
    return op->outputs[0];
}

cv_value *cv_mnn_unpack(cv_mnn_op *op) {
    cv_mnn_split_attrs attrs = {.axis = cv_flat_int(op->params, 0, 0)};
    cv_value *inputs[] = {op->inputs[0], NULL}, *axis = cv_mnn_axis(op, 0);
    cv_build_node(op->builder, &cv_mnn_split_op, &attrs, inputs, 2, op->outputs, op->output_count);
    for (int i = 0; i < op->output_count; i++)
        op->outputs[i] = CV_BUILD(op->builder, &cv_squeeze_op, NULL, op->outputs[i], axis);
    return op->outputs[0];
}

/* Inputs: x, where each axis starts, and its size, or -1 for the rest. */
static cv_status lower_box(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_integers starts, sizes;
    CV_TRY(cv_read_integers(node->inputs[1], &starts));
    CV_TRY(cv_read_integers(node->inputs[2], &sizes));
    cv_shape shape = node->inputs[0]->shape;
    CV_REQUIRE(starts.count == shape.rank && sizes.count == shape.rank,
               "it needs a start and a size for each axis");
    results[0] = node->inputs[0];
    for (int axis = 0; axis < shape.rank && builder->status == CONVOLT_OK; axis++) {
        int64_t whole = shape.dims[axis], start = starts.values[axis];
        start += start < 0 ? whole : 0;
        int64_t size = sizes.values[axis] < 0 ? whole - start : sizes.values[axis];
        CV_REQUIRE(start >= 0 && size >= 0 && size <= whole - start,
                   "the slice lies outside axis %d of %s", axis, cv_shape_print(&shape).chars);
        results[0] = cv_build_slice(builder, results[0], axis, start, size);
    }
    return CONVOLT_OK;
}

static const cv_op box_op = {
    .name = "slice",
    .required_inputs = 3,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2),
    .lower = lower_box,
};

cv_value *cv_mnn_slice(cv_mnn_op *op) {
    return cv_build_list(op->builder, &box_op, NULL, op->inputs, 3);
}

typedef struct {
    int64_t axis;
    cv_integers offsets; /* none, one for all, or one for each axis from `axis` on */
} crop_attrs;

static cv_status lower_crop(cv_builder *builder, const cv_node *node, cv_value **results) {
    const crop_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    int rank = x->shape.rank, first;
    CV_TRY(cv_resolve_axis(attrs->axis, rank, &first));
    CV_TRY(cv_require_rank(node->inputs[1], rank, rank, "the pattern"));
    int64_t starts[CV_MAX_RANK] = {0}, sizes[CV_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = node->inputs[axis >= first]->shape.dims[axis];
        if (axis >= first)
            starts[axis] = attrs->offsets.values[attrs->offsets.count > 1 ? axis - first : 0];
    }
    results[0] = CV_BUILD(builder, &box_op, NULL, x, cv_build_integers(builder, starts, rank),
                          cv_build_integers(builder, sizes, rank));
    return CONVOLT_OK;
}

static const cv_op crop_op = {
    .name = "crop",
    .attrs_size = sizeof(crop_attrs),
    .required_inputs = 2,
    .shape_only_inputs = CV_INPUT_BIT(1),
    .lower = lower_crop,
};

cv_value *cv_mnn_crop(cv_mnn_op *op) {
    crop_attrs attrs = {.axis = cv_flat_int(op->params, 0, 2)};
    CV_MNN_TRY(op, cv_mnn_read_integers(op->params, 1, &attrs.offsets));
    return cv_build_list(op->builder, &crop_op, &attrs, op->inputs, 2);
}

/* TensorFlow's masks, with a bit for each entry of the lists. */
enum { OPEN_START, OPEN_END, ELLIPSIS, NEW_AXIS, DROP_AXIS, MASKS };

typedef struct {
    unsigned bits[MASKS];
} strided_attrs;

static bool is_set(const strided_attrs *attrs, int mask, int entry) {
    return attrs->bits[mask] >> entry & 1;
}

static cv_value *slice_axis(cv_builder *builder, cv_value *x, int64_t axis, int64_t start,
                            int64_t end, int64_t step) {
    cv_value *inputs[5] = {x};
    int64_t numbers[] = {start, end, axis, step};
    for (int i = 0; i < 4; i++)
        inputs[1 + i] = cv_build_integers(builder, &numbers[i], 1);
    return cv_build_list(builder, &cv_slice_op, NULL, inputs, 5);
}

/* Inputs: x, starts, ends and optional steps. */
static cv_status lower_strided(cv_builder *builder, const cv_node *node, cv_value **results) {
    const strided_attrs *attrs = node->attrs;
    cv_integers starts, ends, steps;
    CV_TRY(cv_read_integers(node->inputs[1], &starts));
    CV_TRY(cv_read_integers(node->inputs[2], &ends));
    CV_TRY(cv_read_integers(node->inputs[3], &steps));
    cv_value *x = node->inputs[0];
    int64_t axis = 0;
    for (int i = 0; i < starts.count; i++) {
        int64_t start = starts.values[i], end = ends.values[i];
        int64_t step = i < steps.count ? steps.values[i] : 1;
        cv_value *here = cv_build_integers(builder, &axis, 1);
        if (is_set(attrs, ELLIPSIS, i)) {
            unsigned later = cv_axis_range(i + 1, starts.count) & ~attrs->bits[NEW_AXIS];
            axis = cv_max(x->shape.rank - __builtin_popcount(later), axis);
        } else if (is_set(attrs, NEW_AXIS, i)) {
            x = CV_BUILD(builder, &cv_unsqueeze_op, NULL, x, here);
            axis++;
        } else if (is_set(attrs, DROP_AXIS, i)) {
            x = slice_axis(builder, x, axis, start, start == -1 ? INT32_MAX : start + 1, 1);
            x = CV_BUILD(builder, &cv_squeeze_op, NULL, x, here);
        } else {
            start = !is_set(attrs, OPEN_START, i) ? start : step > 0 ? 0 : INT32_MAX;
            end = !is_set(attrs, OPEN_END, i) ? end : step > 0 ? INT32_MAX : INT32_MIN;
            x = slice_axis(builder, x, axis++, start, end, step);
        }
    }
    results[0] = x;
    return CONVOLT_OK;
}

static const cv_op strided_op = {
    .name = "slice",
    .attrs_size = sizeof(strided_attrs),
    .required_inputs = 3,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2) | CV_INPUT_BIT(3),
    .lower = lower_strided,
};

cv_value *cv_mnn_strided_slice(cv_mnn_op *op) {
    enum { FIRST_MASK = 2, FROM_ONNX = 7 };
    if (cv_flat_int(op->params, FROM_ONNX, 0))
        return cv_build_list(op->builder, &cv_slice_op, NULL, op->inputs, 5);
    if (op->inputs[4])
        return cv_mnn_refuse(op, "assignment to a slice is not supported");
    strided_attrs attrs;
    for (int mask = 0; mask < MASKS; mask++)
        attrs.bits[mask] = (unsigned)cv_flat_int(op->params, FIRST_MASK + mask, 0);
    return cv_build_list(op->builder, &strided_op, &attrs, op->inputs, 4);
}

cv_value *cv_mnn_reverse(cv_mnn_op *op) {
    int64_t axis;
    CV_MNN_TRY(op, cv_mnn_read_axis(op->inputs[1], &axis));
    return slice_axis(op->builder, op->inputs[0], axis, INT32_MAX, INT32_MIN, -1);
}
