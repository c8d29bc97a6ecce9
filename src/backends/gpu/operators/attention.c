#include "backends/gpu/operators/attention.h"

#include <math.h>

#include "backends/gpu/operators/operators.h"
#include "base/numbers.h"
#include "ops/attention.h"

/* See kernels/attention/pack_biases.cuh. */
enum { SQUARE_SIDE = 16, SQUARE_BYTES = 512, MOST_PACKED_BYTES = 16 << 20, PACKING_THREADS = 256 };

static cv_space space_of_matrices(const cv_shape *like, int64_t rows, int64_t channels, int width) {
    cv_shape shape = cv_matrices_like(like, rows, channels);
    return (cv_space){shape, shape.rank - 1, width, shape};
}

cv_space cv_attention_space(const cv_attention_layer *layer, int input) {
    const cv_node *node = layer->node;
    const cv_attention_attrs *attrs = node->attrs;
    const cv_shape *shape = &node->inputs[input]->shape;
    return space_of_matrices(input == CV_VALUES ? &attrs->result : &attrs->scores,
                             cv_size_from_end(shape, 1), cv_size_from_end(shape, 0), 8);
}

cv_attention_layer cv_describe_attention(const cv_gpu_traits *traits, const cv_node *node) {
    const cv_attention_attrs *attrs = node->attrs;
    const cv_shape *keys = &node->inputs[CV_KEYS]->shape;
    int64_t queries = cv_size_from_end(&attrs->scores, 1), key_count = cv_size_from_end(keys, 1);
    int64_t width = cv_size_from_end(&attrs->result, 0);
    bool takes_halves = node->types.operand == CV_FLOAT16 && cv_gpu_has(traits->gpu, CV_WARP_MMA);
    bool loads_pairs = takes_halves && !traits->shapes_vary && key_count % 2 == 0;
    return (cv_attention_layer){node,
                                cv_shape_count(&attrs->result) / width / queries,
                                queries,
                                key_count,
                                {.depth = (int)cv_size_from_end(keys, 0),
                                 .value_channels = (int)width,
                                 .multiplies_halves = takes_halves,
                                 .biases = node->own_input_count - CV_FIRST_BIAS,
                                 .bias_run = loads_pairs ? 2 : 1,
                                 .zeroes_nan_rows = attrs->zeroes_nan_rows}};
}

int cv_joining_bytes(const cv_head_config *head, int shares) {
    return (shares - 1) * 128 * (16 + 2 * (int)cv_round_up(head->value_channels, 16));
}

static void define_head(cv_kernel *kernel, const cv_attention_layer *layer) {
    cv_kernel_include(kernel, "attention/config.h");
    CV_DEFINE_CONFIG(kernel, cv_head_config, "HEAD", &layer->head);
    cv_define_size(kernel, "QUERY_COUNT", layer->queries);
    cv_define_size(kernel, "KEY_COUNT", layer->keys);
}

static void define_biases(cv_kernel *kernel, const cv_attention_layer *layer) {
    static const char *const names[CV_ATTENTION_BIASES] = {"FirstBias", "SecondBias"};
    const cv_attention_attrs *attrs = layer->node->attrs;
    for (int i = 0; i < CV_ATTENTION_BIASES; i++) {
        if (i >= layer->head.biases) {
            cv_define_absent(kernel, names[i], "NoTensor");
            continue;
        }
        cv_space space =
            space_of_matrices(&attrs->biased[i], layer->queries, layer->keys, layer->head.bias_run);
        cv_define_tensor(kernel, names[i], &space, layer->node->inputs[CV_FIRST_BIAS + i]);
    }
}

/* The matrices after which the bias repeats, as it broadcasts to `whole`. */
static int64_t period_of(const cv_shape *bias, const cv_shape *whole) {
    int64_t period = 1, matrices = 1;
    for (int axis = 2; axis < bias->rank; axis++) {
        matrices *= cv_size_from_end(whole, axis);
        period = cv_size_from_end(bias, axis) > 1 ? matrices : period;
    }
    return period;
}

/* Also when another such bias is added to it. */
static bool fits_halves(const cv_tensor *bias) {
    for (int64_t i = 0, count = cv_shape_count(&bias->shape); i < count; i++) {
        double value = cv_tensor_real(bias, i);
        if (isfinite(value) && fabs(value) > 0x1p14)
            return false;
    }
    return true;
}

static int64_t squares_in_matrix(const cv_attention_layer *layer) {
    return cv_ceil_div(layer->queries, SQUARE_SIDE) * cv_ceil_div(layer->keys, SQUARE_SIDE);
}

bool cv_may_pack_biases(const cv_attention_layer *layer) {
    for (int i = 0; i < layer->head.biases; i++)
        if (!layer->node->inputs[CV_FIRST_BIAS + i]->constant)
            return false;
    return layer->head.biases > 0 && layer->head.multiplies_halves;
}

/* The matrices of biases to pack, or 0 if they are read as they lie. */
static int64_t packed_period(const cv_attention_layer *layer) {
    const cv_attention_attrs *attrs = layer->node->attrs;
    int64_t period = cv_may_pack_biases(layer);
    for (int i = 0; i < layer->head.biases && period > 0; i++) {
        const cv_value *bias = layer->node->inputs[CV_FIRST_BIAS + i];
        if (!fits_halves(bias->constant))
            return 0;
        int64_t own = period_of(&bias->shape, &attrs->biased[i]), step = period;
        while (period % own != 0)
            period += step;
    }
    return period * squares_in_matrix(layer) <= MOST_PACKED_BYTES / SQUARE_BYTES ? period : 0;
}

static cv_status pack_biases(cv_generator *generator, const cv_attention_layer *layer,
                             int64_t period, cv_address *packed) {
    int64_t squares = period * squares_in_matrix(layer);
    cv_kernel *kernel = cv_kernel_begin_packing(generator, layer->node->inputs[CV_FIRST_BIAS],
                                                (size_t)squares * SQUARE_BYTES, packed);
    CV_TRY_ALLOC(kernel);
    define_head(kernel, layer);
    define_biases(kernel, layer);
    cv_define_pointer(kernel, "PACKED", *packed, CV_FLOAT16);
    cv_define_size(kernel, "SQUARES", squares);
    return cv_kernel_end(kernel, "attention/pack_biases.cuh",
                         cv_ceil_div(squares * 32, PACKING_THREADS), PACKING_THREADS);
}

static bool stores_plain_halves(const cv_space *results, const cv_node *node) {
    const cv_layout *layout = &node->outputs[0]->layout;
    return node->epilogue.count == 0 && layout->buffer->storage == CV_FLOAT16 &&
           cv_space_channels(results) % 8 == 0 && cv_aligned_run(results, layout) == 8;
}

cv_status cv_begin_attention(cv_generator *generator, const cv_attention_layer *layer,
                             cv_kernel **begun) {
    static const char *const tensors[] = {"Queries", "Keys", "Values"};
    static const char *const steps[] = {"QUERY_STEP", "KEY_STEP", "VALUE_STEP"};
    const cv_node *node = layer->node;
    const cv_attention_attrs *attrs = node->attrs;
    int64_t period = packed_period(layer);
    cv_address packed = {0};
    if (period > 0)
        CV_TRY(pack_biases(generator, layer, period, &packed));
    cv_kernel *kernel = *begun = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    define_head(kernel, layer);
    for (int i = 0; i < CV_FIRST_BIAS; i++) {
        const cv_value *input = node->inputs[i];
        cv_space space = cv_attention_space(layer, i);
        cv_define_tensor(kernel, tensors[i], &space, input);
        cv_define_size(kernel, steps[i], input->layout.strides[input->shape.rank - 2]);
    }
    if (period > 0) {
        cv_define_pointer(kernel, "PACKED_BIASES", packed, CV_FLOAT16);
        cv_define_divisor(kernel, "BIAS_PERIOD", period);
    } else {
        define_biases(kernel, layer);
    }
    cv_space results =
        space_of_matrices(&attrs->result, layer->queries, layer->head.value_channels, 8);
    cv_define_finish(kernel, &results, node, NULL);
    cv_define(kernel, "STORES_PLAIN_HALVES", stores_plain_halves(&results, node));
    cv_define_real(kernel, "SCALE", attrs->scale, false);
    return CONVOLT_OK;
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_ROWS, .writes_any_layout = true};
}

const cv_gpu_operator cv_gpu_attention = {.op = &cv_attention_op,
                                          .layout_rule = layout_rule,
                                          .takes_epilogue = true,
                                          .methods = {&cv_warp_attention_method,
                                                      &cv_warpgroup_attention_method,
                                                      &cv_portable_attention_method}};
