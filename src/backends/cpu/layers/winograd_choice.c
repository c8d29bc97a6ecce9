/* Where Winograd's method pays, and in which form. */
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/layers/winograd.h"
#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum {
    MIN_CHANNELS = 8,
    MAX_KEPT_BYTES = 5 * 1024 * 1024, /* for each plane of the window */
    MIN_TILES_TO_KEEP = 20,
    MIN_LINES_TO_KEEP = 32, /* of a group; shorter products are mostly overhead */
};

static const cv_winograd_method forms[] = {
    [CV_WINOGRAD_KEPT] = {CV_WINOGRAD_KEPT, CV_FLOAT_WORD, CV_WINOGRAD_SIDE, .product_cost = 20,
                          .line_cost = 72, .transform_cost = 80},
    [CV_WINOGRAD_LEAN] = {CV_WINOGRAD_LEAN, CV_FLOAT_WORD, CV_WINOGRAD_SIDE, .product_cost = 26,
                          .line_cost = 50, .transform_cost = 80},
    [CV_WINOGRAD_BF16] = {CV_WINOGRAD_BF16, CV_BF16_WORD, CV_WINOGRAD_SMALL_SIDE,
                          .product_cost = 4.5, .line_cost = 30, .transform_cost = 28},
    [CV_WINOGRAD_INT16] = {CV_WINOGRAD_INT16, CV_SHORT_WORD, CV_WINOGRAD_SIDE, .product_cost = 10,
                           .line_cost = 60, .transform_cost = 70},
};

bool cv_is_winograd_window(const cv_node *node) {
    const cv_conv_attrs *attrs = node->attrs;
    const cv_window *window = &attrs->window;
    const cv_shape *weights = &node->inputs[1]->shape;
    int y = weights->rank - 4, x = y + 1;
    if (node->op == &cv_pool_op || y < 0 || attrs->transposed || weights->dims[1] < MIN_CHANNELS ||
        (y > 0 && window->kernel[0] > CV_WINOGRAD_PLANES))
        return false;
    return window->kernel[y] == window->kernel[x] &&
           (window->kernel[x] == 3 || window->kernel[x] == 5) && window->stride[y] == 1 &&
           window->stride[x] == 1 && window->dilation[y] == 1 && window->dilation[x] == 1;
}

static int64_t window_side(const cv_node *node) {
    const cv_shape *weights = &node->inputs[1]->shape;
    return weights->dims[weights->rank - 1];
}

static int64_t group_count(const cv_node *node) {
    return ((const cv_conv_attrs *)node->attrs)->groups;
}

static int64_t group_vectors(const cv_cpu *cpu, const cv_node *node) {
    return cv_ceil_div(node->inputs[1]->shape.dims[0] / group_count(node), cpu->kernels->lanes);
}

/* Of one tap of one group. */
static int64_t weight_lines(const cv_cpu *cpu, const cv_node *node) {
    return group_vectors(cpu, node) * node->inputs[1]->shape.dims[1];
}

cv_winograd_method cv_describe_winograd(const cv_cpu *cpu, const cv_node *node,
                                        cv_winograd_form form) {
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    cv_winograd_method method = forms[form];
    method.outputs = method.side + 1 - window_side(node);
    method.tiles_across = cv_ceil_div(axes[CV_WIDTH].outputs, method.outputs);
    method.plane_tiles = cv_ceil_div(axes[CV_HEIGHT].outputs, method.outputs) * method.tiles_across;
    method.image_tiles = axes[CV_DEPTH].outputs * method.plane_tiles;
    method.planes = axes[CV_DEPTH].kernel;
    method.words = cv_ceil_div(node->inputs[1]->shape.dims[1], cv_word_channels(method.word));
    method.kept_bytes = group_count(node) * group_vectors(cpu, node) * cpu->kernels->lanes *
                        method.planes * method.words * method.side * method.side *
                        (int64_t)sizeof(float);
    return method;
}

static bool has_form(const cv_cpu *cpu, const cv_node *node, cv_winograd_form form) {
    if ((form == CV_WINOGRAD_INT16) != (node->op == &cv_quantized_conv_op))
        return false;
    if (form == CV_WINOGRAD_BF16)
        return node->types.operand == CV_BFLOAT16 && cpu->set.bf16_is_quick &&
               node->inputs[1]->constant && window_side(node) == 3;
    cv_winograd_method method = cv_describe_winograd(cpu, node, form);
    if (form == CV_WINOGRAD_INT16 && window_side(node) != 3)
        return false;
    if (form == CV_WINOGRAD_LEAN)
        return window_side(node) == 3 && method.planes == 1;
    return node->inputs[1]->constant && method.kept_bytes <= MAX_KEPT_BYTES * method.planes;
}

/* Threads beyond the number of panels share out the tiles, and each reads the weights for fewer. */
static cv_winograd_method in_fp32(const cv_cpu *cpu, const cv_node *node, int threads) {
    cv_winograd_method kept = cv_describe_winograd(cpu, node, CV_WINOGRAD_KEPT);
    bool can_keep = has_form(cpu, node, CV_WINOGRAD_KEPT);
    if (!has_form(cpu, node, CV_WINOGRAD_LEAN))
        return can_keep ? kept : forms[CV_NO_WINOGRAD];
    int64_t panels = cv_ceil_div(group_vectors(cpu, node), cpu->kernels->panel_vectors);
    int64_t tiles = node->outputs[0]->shape.dims[0] * kept.image_tiles;
    bool reused = tiles * cv_min(panels, threads) >= (int64_t)MIN_TILES_TO_KEEP * threads;
    return can_keep && reused && weight_lines(cpu, node) >= MIN_LINES_TO_KEEP
               ? kept
               : cv_describe_winograd(cpu, node, CV_WINOGRAD_LEAN);
}

/* For one group of one image. */
static double cost(const cv_cpu *cpu, const cv_node *node, const cv_winograd_method *method) {
    const cv_shape *weights = &node->inputs[1]->shape, *output = &node->outputs[0]->shape;
    double lines = (double)weight_lines(cpu, node);
    if (method->form == CV_NO_WINOGRAD)
        return (double)cv_shape_span(output, 2, output->rank) *
               (double)cv_shape_span(weights, 2, weights->rank) * lines * 0.5 /
               cv_gain_over_floats(cpu, node);
    lines *= (double)method->planes;
    double vectors = (double)(group_vectors(cpu, node) +
                              method->planes * cv_ceil_div(weights->dims[1], cpu->kernels->lanes));
    double tile = lines * method->product_cost + vectors * method->transform_cost;
    return (double)method->image_tiles * tile + lines * method->line_cost;
}

/* Whether the weights are integers of a byte's size, times a power of two. */
static bool is_on_grid(const cv_tensor *weights, int64_t first, int64_t count) {
    double largest = 0;
    for (int64_t i = first; i < first + count; i++)
        largest = fmax(largest, fabs(cv_tensor_real(weights, i)));
    int exponent = 0;
    frexp(largest, &exponent);
    for (int64_t i = first; i < first + count; i++) {
        double steps = ldexp(cv_tensor_real(weights, i), 8 - exponent);
        if (steps != floor(steps))
            return false;
    }
    return true;
}

/* Direct convolution sums such filters exactly over quantised inputs. Whatever rounds or compares
 * those sums then meets exact ties, which the transforms would break either way. */
static bool has_quantised_filters(const cv_node *node) {
    const cv_value *weights = node->inputs[1];
    if (!weights->constant) {
        const cv_node *source = weights->producer;
        return source && source->input_count > 0 && cv_type_size(source->inputs[0]->type) == 1;
    }
    int64_t filters = weights->shape.dims[0], size = cv_shape_count(&weights->shape) / filters;
    for (int64_t filter = 0; filter < filters; filter++)
        if (!is_on_grid(weights->constant, filter * size, size))
            return false;
    return true;
}

/* Whether the weights fit int8, and no input could take a sum past the bits that are exact. */
static bool has_small_sums(const cv_node *node) {
    const cv_tensor *weights = node->inputs[CV_QUANTIZED_WEIGHTS]->constant;
    const cv_value *zeros = node->inputs[CV_QUANTIZED_ZEROS];
    int64_t size = cv_shape_span(&weights->shape, 1, weights->shape.rank);
    int64_t limit = (INT64_C(1) << (CV_WINOGRAD_SUM_BITS - 1)) / UINT8_MAX;
    int flip = weights->type == CV_INT8 ? 128 : 0;
    const uint8_t *next = weights->data;
    for (int64_t left = weights->shape.dims[0]; left > 0 && size * 128 >= limit; left--) {
        int sum = 0, sizes = 0;
        for (const uint8_t *end = next + size; next < end; next++) {
            sum += (*next ^ flip) - 128;
            sizes += abs((*next ^ flip) - 128);
        }
        if ((sizes + abs(sum)) / 2 >= limit) /* the positive weights' sum, or the negative ones' */
            return false;
    }
    return cv_has_narrow_weights(weights, zeros ? zeros->constant : NULL);
}

static bool suits_winograd(const cv_node *node) {
    return cv_is_winograd_window(node) && cv_has_adjacent_channels(node->inputs[0]);
}

/* It reads the weights, so it is asked last. */
static bool stays_exact(const cv_node *node) {
    return node->op == &cv_conv_op ? !has_quantised_filters(node) : has_small_sums(node);
}

bool cv_has_winograd_form(const cv_cpu *cpu, const cv_node *node, cv_winograd_form form) {
    return suits_winograd(node) && has_form(cpu, node, form) && stays_exact(node);
}

static cv_winograd_method quickest(const cv_cpu *cpu, const cv_node *node) {
    cv_winograd_method best = forms[CV_NO_WINOGRAD];
    if (node->op == &cv_quantized_conv_op) {
        cv_winograd_method method = cv_describe_winograd(cpu, node, CV_WINOGRAD_INT16);
        /* The quicker the direct product is, the more channels it takes to pay for transforms. */
        bool pays = (double)node->inputs[1]->shape.dims[1] >=
                        MIN_CHANNELS * cv_gain_over_floats(cpu, node) &&
                    cost(cpu, node, &method) < cost(cpu, node, &best);
        return pays && has_form(cpu, node, method.form) ? method : best;
    }
    cv_winograd_method method = in_fp32(cpu, node, 1);
    if (cost(cpu, node, &method) < cost(cpu, node, &best))
        best = method;
    if (has_form(cpu, node, CV_WINOGRAD_BF16) && weight_lines(cpu, node) >= 2 * MIN_LINES_TO_KEEP) {
        method = cv_describe_winograd(cpu, node, CV_WINOGRAD_BF16);
        if (cost(cpu, node, &method) < cost(cpu, node, &best))
            return method;
    }
    /* The two fp32 forms give the same bits, so only the choice between them heeds the threads. */
    return best.form ? in_fp32(cpu, node, cv_thread_pool_size(cpu->pool)) : best;
}

cv_winograd_method cv_choose_winograd(const cv_cpu *cpu, const cv_node *node) {
    cv_winograd_method method = suits_winograd(node) ? quickest(cpu, node) : forms[CV_NO_WINOGRAD];
    return method.form && stays_exact(node) ? method : forms[CV_NO_WINOGRAD];
}
