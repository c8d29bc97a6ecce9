#include "backends/gpu/operators/exact_floats.h"

#include <math.h>
#include <string.h>

#include "backends/gpu/choose.h"
#include "backends/gpu/operators/gemm.h"
#include "backends/gpu/operators/overrides.h"
#include "backends/gpu/operators/window.h"
#include "base/numbers.h"
#include "ops/quantized.h"

enum {
    MOST_INPUTS = 16,
    /* With more weights than this a layer joins no chain, and FP8 has half as much to do. */
    MOST_CHAINED_WEIGHTS = 1 << 19,
};

/* A layer as it would be with some type of factors, and with the layouts that it would like. */
typedef struct {
    cv_node node;
    cv_value values[MOST_INPUTS + 1], *pointers[MOST_INPUTS + 1]; /* the result is last */
    cv_buffer buffers[MOST_INPUTS + 1];
} stand_in;

static const cv_gpu_traits *traits_of(const cv_target *target) {
    return &((const cv_gpu_backend *)target)->traits;
}

static bool is_layer(const cv_node *node) {
    return node && (cv_float_op(node) == &cv_conv_op || cv_float_op(node) == &cv_matmul_op) &&
           node->input_count <= MOST_INPUTS && node->inputs[1]->constant &&
           !node->inputs[0]->constant && cv_shape_count(&node->inputs[0]->shape) > 0 &&
           cv_shape_count(&node->outputs[0]->shape) > 0;
}

static void make_stand_in(const cv_target *target, const cv_node *node, cv_type factors,
                          stand_in *s) {
    s->node = *node;
    s->node.op = factors == CV_UINT8 ? node->op : cv_float_op(node);
    s->node.types = (cv_node_types){factors, .sum = factors == CV_UINT8 ? CV_INT32 : CV_FLOAT32};
    s->node.inputs = s->pointers;
    s->node.outputs = s->pointers + node->input_count;
    for (int i = 0; i <= node->input_count; i++) {
        const cv_value *own = i < node->input_count ? node->inputs[i] : node->outputs[0];
        cv_value *value = s->pointers[i] = own ? &s->values[i] : NULL;
        if (!own)
            continue;
        *value = *own;
        if (i == 0 && factors != CV_UINT8)
            value->type = CV_FLOAT32;
        bool is_narrow = cv_type_is_float(own->type) && !own->constant;
        value->storage = i == 0 ? factors : is_narrow ? target->narrow_storage : own->type;
        s->buffers[i] = (cv_buffer){.home = CV_IN_ARENA, .storage = value->storage};
        value->layout = (cv_layout){&s->buffers[i], .offset = 0};
        cv_arrangement arrangement = own->constant || own->shape.rank < 2 ? CV_DENSE
                                     : cv_float_op(node) == &cv_conv_op   ? CV_CHANNELS_LAST
                                                                          : CV_ROWS;
        cv_layout_arrange(&value->layout, &value->shape, arrangement,
                          target->alignment / (int64_t)cv_type_size(value->storage));
    }
}

static cv_candidate find_best(const cv_target *target, cv_node *const *nodes, int count) {
    cv_candidate best = {.microseconds = INFINITY};
    cv_gpu_list_candidates((const cv_backend *)target, &(cv_plan){0}, nodes, count,
                           &(cv_candidates){&best, .capacity = 1});
    return best;
}

/* For the kernels whose own estimates count only bytes. A filter on bytes takes up to four taps of
 * a row at once, and the others take one weight. */
static double multiplying_cycles(const cv_gpu_traits *traits, const cv_node *node) {
    double products = node->op->arithmetic(node) / 2 / traits->gpu->multiprocessors;
    if (!cv_is_quantized_product(node) || !cv_is_depthwise(traits, node))
        return products * cv_product_cycles(traits, node->types.sum, false);
    int64_t taps = cv_window_node_geometry(node).window.kernel[CV_WIDTH];
    return products / (double)taps * (double)cv_ceil_div(taps, 4) *
           cv_product_cycles(traits, CV_INT32, true);
}

/* In cycles. It includes writing the input, which costs its maker more the wider it is. */
static double estimate(const cv_target *target, const cv_node *node, cv_type factors) {
    const cv_gpu_traits *traits = traits_of(target);
    stand_in s;
    make_stand_in(target, node, factors, &s);
    cv_candidate best = find_best(target, &(cv_node *){&s.node}, 1);
    double cycles = best.microseconds * traits->rates.cycles_per_microsecond;
    if (strcmp(best.kernel, "plain") == 0 || strcmp(best.kernel, cv_window_method.name) == 0)
        cycles = fmax(cycles, cv_kernel_cycles(traits, multiplying_cycles(traits, &s.node), 0));
    double written =
        (double)cv_shape_count(&node->inputs[0]->shape) * (double)cv_type_size(factors);
    return cycles + cv_kernel_cycles(traits, 0, written) - traits->costs.launch;
}

/* CONVOLT_GPU_TUNING may decide for all layers. */
static bool is_forced(bool *in_floats) {
    int choice = 0;
    bool is_given = cv_override("exact_floats", &choice, 1);
    *in_floats = choice;
    return is_given;
}

bool cv_gpu_prefers_floats(const cv_target *target, const cv_node *node, const cv_node *input_sums,
                           bool converts_apart) {
    const cv_gpu_traits *traits = traits_of(target);
    bool in_floats = false;
    if (!is_layer(node) || is_forced(&in_floats))
        return in_floats;
    /* The tensor cores take bytes as they do halves, but twice as many at once. */
    cv_node typed = *node;
    typed.types.operand = CV_UINT8;
    if (!input_sums && !cv_is_depthwise(traits, node) && cv_gemm_of(traits, &typed, &(cv_gemm){0}))
        return false;
    double bytes = estimate(target, node, CV_UINT8);
    if (input_sums)
        bytes += estimate(target, input_sums, CV_UINT8);
    double conversion = cv_kernel_cycles(traits, traits->costs.plain_kernel,
                                         2.0 * (double)cv_shape_count(&node->inputs[0]->shape));
    return estimate(target, node, target->product_operand) + converts_apart * conversion < bytes;
}

static bool has_float8_kernel(const cv_target *target, const cv_node *node) {
    cv_node typed = *node;
    typed.types.operand = CV_FLOAT8;
    return node->inputs[1]->type == CV_FLOAT8 && node->prologue.count == 0 &&
           cv_gemm_of(traits_of(target), &typed, &(cv_gemm){0});
}

/* What `node` adds to the time of `neighbour` if the two run as a chain, which FP8 cannot. */
static double estimate_chained(const cv_target *target, const cv_node *node,
                               const cv_node *neighbour) {
    if (!is_layer(neighbour) || cv_is_quantized_product(neighbour))
        return INFINITY;
    bool leads = neighbour->inputs[0] == node->outputs[0];
    if (!leads && node->inputs[0] != neighbour->outputs[0])
        return INFINITY;
    /* Measured, a small chain gains nothing from the launch that it saves. */
    const cv_value *link = leads ? node->outputs[0] : node->inputs[0];
    if (cv_shape_count(&link->shape) < target->fewest_streamed_elements)
        return INFINITY;
    stand_in pair[2];
    make_stand_in(target, node, target->product_operand, &pair[!leads]);
    make_stand_in(target, neighbour, target->product_operand, &pair[leads]);
    double chain = find_best(target, (cv_node *[]){&pair[0].node, &pair[1].node}, 2).microseconds;
    if (!isfinite(chain))
        return INFINITY;
    double alone = estimate(target, neighbour, target->product_operand);
    if (has_float8_kernel(target, neighbour))
        alone = fmin(alone, estimate(target, neighbour, CV_FLOAT8));
    return chain * traits_of(target)->rates.cycles_per_microsecond - alone;
}

bool cv_gpu_multiplies_float8(const cv_target *target, const cv_node *node) {
    bool in_floats = false;
    if (!has_float8_kernel(target, node))
        return false;
    if (!is_layer(node) || is_forced(&in_floats) ||
        cv_shape_count(&node->inputs[1]->shape) > MOST_CHAINED_WEIGHTS)
        return !in_floats;
    const cv_value *result = node->outputs[0];
    double floats = fmin(estimate(target, node, target->product_operand),
                         estimate_chained(target, node, node->inputs[0]->producer));
    if (result->user_count > 0)
        floats = fmin(floats, estimate_chained(target, node, result->users[0]));
    return estimate(target, node, CV_FLOAT8) <= floats;
}
