#include "backends/gpu/operators/excitation.h"

#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/quantized.h"

enum {
    THREADS = 256,
    LARGEST_CLUSTER = 8,
    MOST_WEIGHTS_PER_SM = 8000,
    SMALL_WEIGHTS = 4096, /* in each layer, for one block */
    MOST_SHARES = 16,     /* threads that add up one sum */
    MOST_OWN_TERMS = 24,  /* for each of them */
};

typedef struct {
    int64_t channels, hidden, hidden_pitch, cluster, slice, shared_bytes;
} excitation;

static excitation measure(const cv_gpu_traits *traits, cv_node *const *nodes) {
    excitation e = {.channels = nodes[0]->outputs[0]->shape.dims[1],
                    .hidden = nodes[1]->outputs[0]->shape.dims[1],
                    .cluster = 1};
    while (cv_gpu_has(traits->gpu, CV_CLUSTERS) && e.cluster < LARGEST_CLUSTER &&
           e.channels * e.hidden > SMALL_WEIGHTS * e.cluster)
        e.cluster *= 2;
    e.hidden_pitch = cv_round_up(e.hidden, 4);
    e.slice = cv_round_up(cv_ceil_div(e.channels, e.cluster), 4);
    int64_t floats = e.slice * (e.hidden_pitch + e.hidden + 1) + 4 * (int64_t)THREADS +
                     (e.cluster + 1) * e.hidden_pitch;
    e.shared_bytes = floats * (int64_t)sizeof(float) + 16;
    return e;
}

static bool is_dense_layer(const cv_node *node) {
    const cv_conv_attrs *conv = node->attrs;
    if (cv_float_op(node) != &cv_conv_op || conv->groups != 1 || conv->transposed ||
        node->prologue.count > 0)
        return false;
    cv_geometry geometry = cv_window_geometry(&conv->window, node);
    return cv_is_pointwise(&geometry) && cv_has_only_channel_operands(node, 1) &&
           node->inputs[0]->user_count == 1;
}

bool cv_is_pixel_mean(const cv_node *node) {
    const cv_reduce_attrs *reduce = node->attrs;
    int rank = node->inputs[0]->shape.rank;
    if (node->op == &cv_quantized_mean_op)
        return true;
    return node->op == &cv_reduce_op && reduce->kind == CV_REDUCE_MEAN && rank >= 3 &&
           reduce->axes == (1U << rank) - 4 && cv_is_single_variable(node->inputs[0]);
}

bool cv_is_excitation(const cv_gpu_traits *traits, cv_node *const *nodes) {
    const cv_shape *shape = &nodes[0]->inputs[0]->shape;
    if (!cv_gpu_has(traits->gpu, CV_WARP_MMA) || !cv_is_pixel_mean(nodes[0]) ||
        !cv_has_only_channel_operands(nodes[0], 1) || !is_dense_layer(nodes[1]) ||
        !is_dense_layer(nodes[2]) || nodes[2]->outputs[0]->shape.dims[1] != shape->dims[1])
        return false;
    excitation e = measure(traits, nodes);
    /* Each image fetches the weights again, so a large batch is better off as matrix products. */
    return shape->dims[0] * e.channels * e.hidden <=
               MOST_WEIGHTS_PER_SM * (int64_t)traits->gpu->multiprocessors &&
           e.shared_bytes <= traits->gpu->shared_bytes &&
           cv_max(e.slice, e.hidden_pitch) <= 4 * (int64_t)THREADS;
}

/* `sum` names the type of the stage's terms, weights and sums. */
static void define_stage(cv_kernel *kernel, const char *name, const char *sum,
                         const cv_node *node) {
    cv_kernel_print(kernel, "typedef %s %s;\n", cv_stored_type(node->types.sum), sum);
    cv_space space = cv_space_of(node->outputs[0], 1, 4);
    cv_define_epilogue(kernel, name, &space, node, cv_node_input(node, 2));
}

cv_status cv_generate_excitation(cv_generator *generator, cv_node *const *nodes,
                                 const cv_value *terms) {
    excitation e = measure(&generator->traits, nodes);
    cv_address squeeze, excite;
    CV_TRY(cv_pack_rows(generator, nodes[1]->inputs[1], 0, e.hidden_pitch, &squeeze));
    CV_TRY(cv_pack_rows(generator, nodes[2]->inputs[1], 0, e.slice * e.cluster, &excite));
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    int64_t images = terms->shape.dims[0];
    cv_define(kernel, "CHANNELS", e.channels);
    cv_define(kernel, "HIDDEN", e.hidden);
    cv_define(kernel, "CLUSTER", e.cluster);
    cv_define(kernel, "MOST_SHARES", MOST_SHARES);
    cv_define(kernel, "SLICE", e.slice);
    cv_define_size(kernel, "TERMS", cv_shape_count(&terms->shape) / images / e.channels);

    cv_define_pointer(kernel, "SQUEEZE", squeeze, nodes[1]->types.sum);
    cv_define_pointer(kernel, "EXCITE", excite, nodes[2]->types.sum);
    cv_space term_space = cv_space_of(terms, 1, 4), space = cv_space_of(nodes[2]->outputs[0], 1, 4);
    cv_define_tensor(kernel, "Terms", &term_space, terms);
    define_stage(kernel, "MeanEpilogue", "MeanSum", nodes[0]);
    define_stage(kernel, "SqueezeEpilogue", "SqueezeSum", nodes[1]);
    define_stage(kernel, "ExciteEpilogue", "ExciteSum", nodes[2]);
    cv_define_tensor(kernel, "Output", &space, nodes[2]->outputs[0]);
    cv_kernel_set_cluster(kernel, e.cluster);
    kernel->shared_bytes = (unsigned)e.shared_bytes;
    return cv_kernel_end(kernel, "excitation.cuh", images, THREADS);
}

typedef struct {
    cv_node *const *nodes;
} excitation_layer;

/* A larger image is reduced sooner by a kernel of its own. */
static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    if (count != CV_EXCITATION_NODES || !cv_is_excitation(traits, nodes))
        return false;
    ((excitation_layer *)layer)->nodes = nodes;
    const cv_shape *shape = &nodes[0]->inputs[0]->shape;
    int64_t shares = cv_min(MOST_SHARES, THREADS / (measure(traits, nodes).slice / 4));
    return cv_shape_count(shape) / shape->dims[0] / shape->dims[1] <= MOST_OWN_TERMS * shares;
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    (void)numbers, (void)tiling;
    return cv_plain_cycles(traits, (const cv_node *const *)((const excitation_layer *)layer)->nodes,
                           CV_EXCITATION_NODES);
}

static bool always(const cv_gpu_traits *traits, const void *layer) {
    (void)traits, (void)layer;
    return true;
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    (void)tiling;
    cv_node *const *nodes = ((const excitation_layer *)layer)->nodes;
    return cv_generate_excitation(generator, nodes, nodes[0]->inputs[0]);
}

const cv_gpu_method cv_excitation_method = {
    "excitation", CV_METHOD_TYPES(excitation_layer, char), match, .fit = fit, .is_favoured = always,
    .emit = emit};
