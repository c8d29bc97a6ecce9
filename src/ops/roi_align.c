#include "ops/roi_align.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/checks.h"

static cv_status infer(cv_node *node) {
    const cv_roi_align_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0], *boxes = node->inputs[1], *images = node->inputs[2];
    CV_TRY(cv_require_float(x, "the input"));
    CV_TRY(cv_require_type(boxes, x->type, "the boxes"));
    CV_TRY(cv_require_index(images, "the image numbers"));
    CV_TRY(cv_require_rank(x, 4, 4, "the input"));
    CV_TRY(cv_require_rank(images, 1, 1, "the image numbers"));
    int64_t count = images->shape.dims[0];
    CV_TRY(cv_require_shape(boxes, CV_SHAPE(count, 4), "the boxes"));
    CV_REQUIRE(count == 0 || cv_shape_count(&x->shape) > 0, "the input is empty");
    CV_REQUIRE(attrs->height > 0 && attrs->width > 0 && attrs->samples >= 0 &&
                   attrs->samples <= CV_MAX_ROI_SAMPLES,
               "the output size or the number of samples is out of range");
    return cv_set_output(node, 0, x->type,
                         CV_SHAPE(count, x->shape.dims[1], attrs->height, attrs->width));
}

/* One axis of a box, in cells of the input. */
typedef struct {
    double start, bin;
    int64_t samples, size;
} box_axis;

static box_axis measure(const cv_roi_align_attrs *attrs, double from, double to, int64_t bins,
                        int64_t size) {
    double extent = (to - from) * attrs->scale;
    box_axis axis = {
        .start = from * attrs->scale - (attrs->half_pixel ? 0.5 : 0),
        .bin = (attrs->half_pixel ? extent : fmax(extent, 1)) / (double)bins,
        .samples = attrs->samples,
        .size = size,
    };
    if (axis.samples == 0)
        axis.samples = (int64_t)fmin(fmax(ceil(axis.bin), 0), CV_MAX_ROI_SAMPLES);
    return axis;
}

typedef struct {
    int64_t cells[2];
    double weights[2];
    bool inside;
} sample;

static sample locate(const box_axis *axis, int64_t bin, int64_t part) {
    double p =
        axis->start + axis->bin * ((double)bin + ((double)part + 0.5) / (double)axis->samples);
    if (!(p >= -1 && p <= (double)axis->size))
        return (sample){.inside = false};
    p = fmin(fmax(p, 0), (double)axis->size - 1);
    int64_t low = (int64_t)p;
    double fraction = p - (double)low;
    return (sample){{low, cv_min(low + 1, axis->size - 1)}, {1 - fraction, fraction}, true};
}

typedef struct {
    int64_t first, count;
} part_range;

/* The parts of a bin that can touch the image, and two more at each end to stand for the zeros of
 * the rest. A box far larger than the image then costs no more than one that covers it. */
static part_range parts_near_image(const box_axis *axis, int64_t bin) {
    double samples = (double)axis->samples, spacing = axis->bin / samples;
    double start = axis->start + axis->bin * (double)bin;
    if (axis->samples == 0 || spacing <= 0)
        return (part_range){0, axis->samples};
    double first = fmin(fmax(floor((-1 - start) / spacing) - 2, 0), samples - 1);
    double end = fmin(fmax(ceil(((double)axis->size - start) / spacing) + 2, first + 1), samples);
    return (part_range){(int64_t)first, (int64_t)(end - first)};
}

int64_t cv_roi_align_taps(const cv_node *node, const float *box, int axis, int64_t bin,
                          cv_resize_tap *taps) {
    box_axis along =
        measure(node->attrs, box[1 - axis], box[3 - axis], node->outputs[0]->shape.dims[2 + axis],
                node->inputs[0]->shape.dims[2 + axis]);
    part_range parts = parts_near_image(&along, bin);
    int64_t count = 0;
    for (int64_t part = parts.first; part < parts.first + parts.count; part++) {
        sample point = locate(&along, bin, part);
        for (int side = 0; point.inside && side < 2; side++) {
            int64_t i = count - 1;
            while (i >= 0 && taps[i].index != point.cells[side])
                i--;
            if (i < 0)
                taps[i = count++] = (cv_resize_tap){point.cells[side], 0};
            taps[i].weight += point.weights[side] / (double)along.samples;
        }
    }
    return count;
}

static double pool_bin(const cv_tensor *x, int64_t plane, const box_axis *axes, int64_t row,
                       int64_t column, bool maximum) {
    int64_t count = axes[0].samples * axes[1].samples;
    part_range rows = parts_near_image(&axes[0], row), columns = parts_near_image(&axes[1], column);
    double sum = 0, largest = -INFINITY;
    for (int64_t i = 0; i < rows.count * columns.count; i++) {
        sample down = locate(&axes[0], row, rows.first + i / columns.count);
        sample across = locate(&axes[1], column, columns.first + i % columns.count);
        for (int corner = 0; corner < 4; corner++) {
            int64_t cell = down.cells[corner / 2] * axes[1].size + across.cells[corner % 2];
            double weight = down.weights[corner / 2] * across.weights[corner % 2];
            double term =
                down.inside && across.inside ? weight * cv_tensor_real(x, plane + cell) : 0;
            sum += term;
            largest = fmax(largest, term);
        }
    }
    if (count == 0)
        return 0;
    return maximum ? largest : sum / (double)count;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_roi_align_attrs *attrs = node->attrs;
    const cv_tensor *x = inputs[0], *boxes = inputs[1];
    const int64_t *dims = x->shape.dims;
    int64_t written = 0;
    for (int64_t box = 0; box < boxes->shape.dims[0]; box++) {
        int64_t image = cv_tensor_integer(inputs[2], box);
        CV_REQUIRE(image >= 0 && image < dims[0],
                   "box %" PRId64 " names image %" PRId64 " of %" PRId64, box, image, dims[0]);
        box_axis axes[] = {
            measure(attrs, cv_tensor_real(boxes, 4 * box + 1), cv_tensor_real(boxes, 4 * box + 3),
                    attrs->height, dims[2]),
            measure(attrs, cv_tensor_real(boxes, 4 * box), cv_tensor_real(boxes, 4 * box + 2),
                    attrs->width, dims[3]),
        };
        for (int64_t c = 0; c < dims[1]; c++) {
            int64_t plane = (image * dims[1] + c) * dims[2] * dims[3];
            for (int64_t bin = 0; bin < attrs->height * attrs->width; bin++)
                cv_tensor_set_real(outputs[0], written++,
                                   pool_bin(x, plane, axes, bin / attrs->width, bin % attrs->width,
                                            attrs->maximum));
        }
    }
    return CONVOLT_OK;
}

/* Where the boxes decide the samples, as if each covered the image. */
static double arithmetic(const cv_node *node) {
    const cv_roi_align_attrs *attrs = node->attrs;
    const int64_t *dims = node->inputs[0]->shape.dims;
    int64_t down = attrs->samples ? attrs->samples : cv_ceil_div(dims[2], attrs->height);
    int64_t across = attrs->samples ? attrs->samples : cv_ceil_div(dims[3], attrs->width);
    return 8.0 * (double)cv_shape_count(&node->outputs[0]->shape) * (double)down * (double)across;
}

const cv_op cv_roi_align_op = {
    .name = "roi_align",
    .attrs_size = sizeof(cv_roi_align_attrs),
    .required_inputs = 3,
    .infer = infer,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};
