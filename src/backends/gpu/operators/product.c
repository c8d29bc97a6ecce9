#include "backends/gpu/operators/product.h"

#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/matmul.h"

enum {
    LARGEST_SPLIT = 8,
    /* Channels, taps and lines are counted in 32 bits by the kernels. */
    LARGEST_DEPTH = 1 << 24,
};

int64_t cv_vector_lanes(const cv_product *product) {
    return 16 / (int64_t)cv_type_size(product->storage);
}

static bool describe_matmul(cv_product *product) {
    const cv_shape *a = &product->node->inputs[0]->shape, *b = &product->node->inputs[1]->shape;
    const cv_shape *out = &product->node->outputs[0]->shape;
    if (out->rank != a->rank ||
        cv_shape_count(out) / out->dims[out->rank - 1] != cv_shape_count(a) / a->dims[a->rank - 1])
        return false;
    if (cv_shape_count(b) != b->dims[b->rank - 2] * b->dims[b->rank - 1])
        product->matrices = cv_shape_count(a) / a->dims[a->rank - 1] / a->dims[a->rank - 2];
    /* Tiny matrices would be mostly padding. */
    if (product->matrices > 1 && cv_min(out->dims[out->rank - 2], out->dims[out->rank - 1]) < 16)
        return false;
    product->axis = a->rank - 1;
    product->geometry =
        (cv_geometry){.batch = cv_shape_count(a) / a->dims[product->axis] / product->matrices,
                      .in_channels = a->dims[product->axis],
                      .out_channels = out->dims[product->axis],
                      .in = {1, 1, 1},
                      .out = {1, 1, 1},
                      .window = cv_window_default()};
    return true;
}

/* Output o is phase (o + pad) % stride at position (o + pad) / stride, and its taps are those
 * that are a whole number of strides from its phase. */
static bool split_into_phases(cv_product *product) {
    cv_geometry *geometry = &product->geometry;
    cv_window *window = &geometry->window;
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++) {
        int64_t stride = window->stride[axis], pad = window->pad_begin[axis];
        if (window->dilation[axis] != 1 || pad < 0)
            return false;
        product->phases[axis] = stride;
        geometry->out[axis] = (geometry->out[axis] - 1 + pad) / stride - pad / stride + 1;
        window->kernel[axis] = cv_ceil_div(window->kernel[axis], stride);
        window->pad_begin[axis] = -(pad / stride);
        window->stride[axis] = 1;
    }
    return product->node->inputs[0]->shape.rank <= 4;
}

static bool is_stem(const cv_product *product) {
    const cv_window *window = &product->geometry.window;
    bool is_stem = product->storage == CV_FLOAT16 && product->geometry.in_channels <= 4 &&
                   product->node->inputs[0]->shape.rank == 4 && product->model_groups == 1 &&
                   !product->transposed && product->node->inputs[1]->constant &&
                   window->kernel[CV_WIDTH] > 1 && product->geometry.out_channels <= 256;
    for (int axis = CV_HEIGHT; axis <= CV_WIDTH; axis++)
        is_stem &=
            window->kernel[axis] <= 8 && window->stride[axis] <= 4 && window->dilation[axis] == 1;
    return is_stem;
}

int64_t cv_depth_taps(const cv_product *product, int axis) {
    int64_t taps = product->geometry.window.kernel[axis];
    return product->pairs_pixels && axis == CV_WIDTH ? cv_ceil_div(taps, 2) : taps;
}

static bool describe_conv(cv_product *product) {
    const cv_conv_attrs *conv = product->node->attrs;
    product->axis = 1;
    product->geometry = cv_window_geometry(&conv->window, product->node);
    product->model_groups = conv->groups;
    product->transposed = conv->transposed;
    product->pairs_pixels = is_stem(product);
    return !conv->transposed || split_into_phases(product);
}

static bool merge_groups(cv_product *product) {
    int64_t channels = product->geometry.in_channels / product->model_groups;
    int64_t outputs = product->geometry.out_channels / product->model_groups, merged = 1;
    while (merged < product->model_groups &&
           (merged * channels % cv_vector_lanes(product) != 0 || merged * outputs % 8 != 0))
        merged++;
    /* kernels/tensor/merged_groups.cuh, which keeps a NaN within its group, is for these only. */
    bool may_merge = product->storage == CV_FLOAT16 && !product->transposed;
    if (merged > 1 && !may_merge)
        return false;
    if (may_merge)
        merged *= cv_max(1, CV_GROUP_COLUMNS / (merged * outputs));
    product->merged_groups = merged = cv_min(merged, product->model_groups);
    product->groups = product->matrices * cv_ceil_div(product->model_groups, merged) *
                      product->phases[CV_HEIGHT] * product->phases[CV_WIDTH];
    product->group_channels = merged * channels;
    product->group_outputs = merged * outputs;
    return true;
}

static bool measure(cv_product *product) {
    const cv_geometry *geometry = &product->geometry;
    product->rows = geometry->batch;
    product->taps = 1;
    product->pointwise = !product->transposed && cv_is_pointwise(geometry);
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++) {
        product->rows *= geometry->out[axis];
        product->taps *= cv_depth_taps(product, axis);
    }
    int64_t vectors = cv_ceil_div(product->group_channels, cv_vector_lanes(product));
    product->run_vectors = vectors % 8 == 0 ? 8 : vectors % 4 == 0 ? 4 : vectors;
    if (product->taps == 1)
        product->run_vectors = 8;
    product->lines = cv_ceil_div(vectors * product->taps, 8);
    product->all_slabs = cv_ceil_div(vectors * product->taps, 4);
    product->slabs = vectors * product->taps <= 4 ? 1 : 2;
    /* Any split of the depth then finds zeros past its end. */
    product->packed_lines =
        product->lines + (product->matrices > 1 ? 0 : cv_min(product->lines, LARGEST_SPLIT) - 1);
    product->packed_columns = cv_round_up(product->group_outputs, CV_GROUP_COLUMNS);
    return product->taps * geometry->in_channels < LARGEST_DEPTH &&
           geometry->out_channels < LARGEST_DEPTH && product->groups < LARGEST_DEPTH;
}

bool cv_product_of(const cv_gpu_traits *traits, const cv_node *node, cv_product *product) {
    *product = (cv_product){.node = node,
                            .input = node->inputs[0],
                            .upsampling = {1, 1},
                            .storage = traits->half_precision ? CV_FLOAT16 : CV_FLOAT32,
                            .phases = {1, 1, 1},
                            .matrices = 1,
                            .model_groups = 1};
    if (!cv_gpu_has(traits->gpu, traits->half_precision ? CV_WARP_MMA : CV_WIDE_MMA) ||
        (node->op != &cv_conv_op && node->op != &cv_matmul_op) ||
        !cv_is_single_variable(node->inputs[0]) || cv_is_thin_stem(traits, node))
        return false;
    return (node->op == &cv_conv_op ? describe_conv(product) : describe_matmul(product)) &&
           merge_groups(product) && measure(product);
}

bool cv_plain_product_of(const cv_gpu_traits *traits, const cv_node *node, cv_product *product) {
    return cv_product_of(traits, node, product) && product->groups == 1 && !product->transposed &&
           product->model_groups == 1 && !product->pairs_pixels && node->prologue.count == 0 &&
           node->inputs[1]->constant;
}

int cv_product_line_bytes(const cv_product *product) {
    return CV_LINE_BYTES * (product->storage == CV_FLOAT32 ? 2 : 1);
}

static int64_t constant_bytes_per_channel(const cv_node *node, const cv_expression *expression) {
    int64_t bytes = 0;
    for (int i = 0; i < expression->count; i++) {
        const cv_step *step = &expression->steps[i];
        if (step->function == CV_FN_INPUT && node->inputs[step->input]->constant)
            bytes += cv_round_up((int64_t)cv_type_size(step->type), 4);
    }
    return bytes;
}

int cv_constant_bytes(const cv_node *node, int64_t channels) {
    int64_t bias = cv_node_input(node, 2) ? sizeof(float) : 0;
    return (int)(cv_round_up(channels, 64) *
                 cv_max(bias + constant_bytes_per_channel(node, &node->epilogue), 2));
}

int cv_prologue_bytes(const cv_product *product) {
    const cv_node *node = product->node;
    if (node->prologue.count == 0)
        return 0;
    return (int)(cv_round_up(product->geometry.in_channels, 64) *
                 cv_max(constant_bytes_per_channel(node, &node->prologue), 4));
}

int64_t cv_product_input_pitch(const cv_product *product) {
    return cv_layout_pitch(&product->input->layout, &product->input->shape, product->axis);
}

int64_t cv_strip_pixels(const cv_product *product) {
    const cv_window *window = &product->geometry.window;
    return 16 + (window->kernel[CV_WIDTH] - 1) * window->dilation[CV_WIDTH];
}

int cv_staged_bytes(const cv_gpu_info *gpu, const cv_product *product) {
    const cv_geometry *geometry = &product->geometry;
    /* Whole pixels are copied, so most of each should be wanted. */
    bool suits = cv_gpu_has(gpu, CV_BULK_COPY) && product->input == product->node->inputs[0] &&
                 product->groups == 1 && product->merged_groups == 1 && !product->transposed &&
                 geometry->window.kernel[CV_DEPTH] == 1 &&
                 geometry->window.kernel[CV_HEIGHT] <= 8 &&
                 geometry->window.pad_begin[CV_DEPTH] == 0 &&
                 3 * cv_product_input_pitch(product) <= 4 * cv_round_up(geometry->in_channels, 8);
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        suits &= geometry->window.stride[axis] == 1 && geometry->in[axis] == geometry->out[axis];
    double bytes = 4.0 * (double)geometry->window.kernel[CV_HEIGHT] *
                   (double)cv_strip_pixels(product) * (double)cv_product_input_pitch(product) *
                   (double)cv_type_size(product->storage);
    return suits && bytes < gpu->shared_bytes ? (int)bytes : 0;
}
