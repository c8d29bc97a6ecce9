#include "backends/gpu/operators/excitation.h"

#include "backends/gpu/operators/portable/portable.h"
#include "backends/gpu/operators/residency.h"
#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/quantized.h"

enum { MEAN, SQUEEZE, EXCITE, SCALE, MOST_NODES, FEWEST_NODES = SCALE };

enum {
    THREADS = 256,
    LARGEST_CLUSTER = 8,
    MOST_WORDS_PER_SM = 8000, /* of each layer's weights */
    FEW_WORDS = 4096,         /* likewise, for one block */
    FEWER_WORDS = 256,        /* where the blocks of a larger cluster would be idle anyway */
    MOST_TERMS_AT_ONCE = 13,
    MOST_SHARES = 16,    /* threads that add up one sum */
    MOST_OWN_TERMS = 24, /* for each of them */
    SCALED_LANES = 16,
    MOST_SCALED_AHEAD = 4, /* vectors that a thread has in flight */
    MOST_SCALE_INPUTS = 3,
    SCALING_BLOCKS_PER_SM = 2,
};

typedef struct {
    int64_t channels, hidden, hidden_pitch, words, cluster, slice, shared_bytes;
    int64_t most_copies; /* of the weights, that the GPU's blocks may fetch */
} excitation;

/* The weights of an output, over `depth` inputs. A word holds four bytes. */
static int64_t count_words(const cv_node *layer, int64_t depth) {
    return cv_is_quantized_product(layer) ? cv_ceil_div(depth, 4) : depth;
}

static excitation measure(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    excitation e = {.channels = nodes[MEAN]->outputs[0]->shape.dims[1],
                    .hidden = nodes[SQUEEZE]->outputs[0]->shape.dims[1],
                    .cluster = 1};
    bool is_idle = count > SCALE && 2 * LARGEST_CLUSTER * nodes[MEAN]->inputs[0]->shape.dims[0] <=
                                        traits->gpu->multiprocessors;
    int few = is_idle ? FEWER_WORDS : FEW_WORDS;
    int64_t excite_depth = count_words(nodes[EXCITE], e.hidden);
    e.words = cv_max(count_words(nodes[SQUEEZE], e.channels) * e.hidden, excite_depth * e.channels);
    e.most_copies = MOST_WORDS_PER_SM * (int64_t)traits->gpu->multiprocessors / e.words;
    while (cv_gpu_has(traits->gpu, CV_CLUSTERS) && e.cluster < LARGEST_CLUSTER &&
           e.words > few * e.cluster)
        e.cluster *= 2;
    e.hidden_pitch = cv_round_up(e.hidden, 4);
    e.slice = cv_round_up(cv_ceil_div(e.channels, e.cluster), count > SCALE ? SCALED_LANES : 4);
    int64_t words = count_words(nodes[SQUEEZE], e.slice) * e.hidden_pitch +
                    (excite_depth + 1) * e.slice + 4 * (int64_t)THREADS +
                    (e.cluster + 1) * e.hidden_pitch;
    e.shared_bytes = 4 * words + 16;
    return e;
}

static int64_t count_shares(const excitation *e) {
    return cv_min(MOST_SHARES, THREADS / (e->slice / 4));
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

/* In floats, the layer after it takes this as a prologue. On bytes that has too many steps. */
static bool scales_image(const cv_node *node, const cv_shape *image) {
    const cv_value *gates = node->inputs[0];
    return node->op == &cv_elementwise_op && gates->type == CV_UINT8 && gates->user_count == 1 &&
           node->input_count <= MOST_SCALE_INPUTS &&
           cv_shape_equal(&node->outputs[0]->shape, image);
}

bool cv_is_excitation(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    const cv_shape *shape = &nodes[MEAN]->inputs[0]->shape;
    if (count < FEWEST_NODES || count > MOST_NODES || !cv_gpu_has(traits->gpu, CV_WARP_MMA) ||
        !cv_is_pixel_mean(nodes[MEAN]) || !cv_has_only_channel_operands(nodes[MEAN], 1) ||
        !is_dense_layer(nodes[SQUEEZE]) || !is_dense_layer(nodes[EXCITE]) ||
        nodes[EXCITE]->outputs[0]->shape.dims[1] != shape->dims[1] ||
        (count > SCALE && !scales_image(nodes[SCALE], shape)))
        return false;
    excitation e = measure(traits, nodes, count);
    /* Each image fetches the weights again, so a large batch is better off as matrix products. */
    return shape->dims[0] <= e.most_copies && e.shared_bytes <= traits->gpu->shared_bytes &&
           cv_max(e.slice, e.hidden_pitch) <= 4 * (int64_t)THREADS;
}

/* `sum` names the type of the stage's terms, weights and sums. */
static void define_stage(cv_kernel *kernel, const char *name, const char *sum,
                         const cv_node *node) {
    cv_kernel_print(kernel, "typedef %s %s;\n", cv_stored_type(node->types.sum), sum);
    cv_space space = cv_space_of(node->outputs[0], 1, 4);
    cv_define_epilogue(kernel, name, &space, node, cv_node_input(node, 2));
}

/* A row for each word of the depth, padded to four outputs. */
static cv_status pack_layer(cv_generator *generator, const cv_node *layer, cv_address *packed) {
    cv_matrices matrices = cv_conv_matrices(layer, 4);
    matrices.in_words = cv_is_quantized_product(layer);
    return matrices.in_words
               ? cv_pack_matrices(generator, &matrices, packed)
               : cv_pack_rows(generator, layer->inputs[1], 0, cv_padded_columns(&matrices), packed);
}

/* Returns the parts that each image is divided into. The blocks of each part work out the gates
 * again, so they must all fit on the GPU at once, and not read many more terms than pixels. */
static int64_t define_scaling(cv_kernel *kernel, const excitation *e, const cv_node *scale,
                              int64_t terms) {
    const cv_gpu_traits *traits = &kernel->generator->traits;
    const cv_shape *shape = &scale->outputs[0]->shape;
    int64_t images = shape->dims[0], pixels = cv_shape_span(shape, 2, shape->rank);
    int64_t rounds = cv_ceil_div(pixels, THREADS / (e->slice / SCALED_LANES));
    int64_t blocks_per_sm = SCALING_BLOCKS_PER_SM;
    while (blocks_per_sm > 1 &&
           cv_shared_bytes_each(traits->gpu, (int)blocks_per_sm) < e->shared_bytes)
        blocks_per_sm--;
    int64_t copies =
        cv_min(e->most_copies, blocks_per_sm * traits->gpu->multiprocessors / e->cluster);
    int64_t parts = cv_max(1, cv_min(cv_min(rounds, pixels / terms), copies / images));
    cv_define(kernel, "AHEAD",
              traits->shapes_vary ? MOST_SCALED_AHEAD
                                  : cv_min(MOST_SCALED_AHEAD, cv_ceil_div(rounds, parts)));
    cv_define_divisor(kernel, "PARTS", parts);
    cv_define_size(kernel, "PIXELS", pixels);
    cv_space space = cv_space_of(scale->outputs[0], 1, SCALED_LANES);
    cv_define_steps_of_input(kernel, "Scale", &space, scale);
    return parts;
}

cv_status cv_generate_excitation(cv_generator *generator, cv_node *const *nodes, int count,
                                 const cv_value *terms) {
    excitation e = measure(&generator->traits, nodes, count);
    cv_address squeeze, excite;
    CV_TRY(pack_layer(generator, nodes[SQUEEZE], &squeeze));
    CV_TRY(pack_layer(generator, nodes[EXCITE], &excite));
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    bool scales = count > SCALE;
    int64_t term_count = cv_shape_span(&terms->shape, 2, terms->shape.rank);
    cv_define(kernel, "CHANNELS", e.channels);
    cv_define(kernel, "HIDDEN", e.hidden);
    cv_define(kernel, "CLUSTER", e.cluster);
    cv_define(kernel, "MOST_SHARES", MOST_SHARES);
    cv_define(kernel, "SLICE", e.slice);
    cv_define(kernel, "SCALES", scales);
    cv_define(kernel, "BLOCKS_PER_SM", scales ? SCALING_BLOCKS_PER_SM : 1);
    cv_define_size(kernel, "TERMS", term_count);
    int64_t own_terms = cv_ceil_div(term_count, count_shares(&e));
    cv_define(kernel, "TERMS_AT_ONCE",
              generator->traits.shapes_vary
                  ? MOST_TERMS_AT_ONCE
                  : cv_ceil_div(own_terms, cv_ceil_div(own_terms, MOST_TERMS_AT_ONCE)));

    cv_define_pointer(kernel, "SQUEEZE", squeeze, nodes[SQUEEZE]->types.sum);
    cv_define_pointer(kernel, "EXCITE", excite, nodes[EXCITE]->types.sum);
    const cv_value *result = nodes[count - 1]->outputs[0];
    cv_space term_space = cv_space_of(terms, 1, 4);
    cv_space space = cv_space_of(result, 1, scales ? SCALED_LANES : 4);
    cv_define_tensor(kernel, "Terms", &term_space, terms);
    define_stage(kernel, "MeanEpilogue", "MeanSum", nodes[MEAN]);
    define_stage(kernel, "SqueezeEpilogue", "SqueezeSum", nodes[SQUEEZE]);
    define_stage(kernel, "ExciteEpilogue", "ExciteSum", nodes[EXCITE]);
    cv_define_tensor(kernel, "Output", &space, result);
    int64_t parts = scales ? define_scaling(kernel, &e, nodes[SCALE], term_count) : 1;
    cv_kernel_set_cluster(kernel, e.cluster);
    kernel->shared_bytes = (unsigned)e.shared_bytes;
    return cv_kernel_end(kernel, "excitation.cuh", terms->shape.dims[0] * parts, THREADS);
}

typedef struct {
    cv_node *const *nodes;
} excitation_layer;

/* A larger image is reduced sooner by a kernel of its own. */
static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    /* With every pixel a term, the blocks would be too few to scale them. */
    if (count > SCALE || !cv_is_excitation(traits, nodes, count))
        return false;
    ((excitation_layer *)layer)->nodes = nodes;
    const cv_shape *shape = &nodes[MEAN]->inputs[0]->shape;
    excitation e = measure(traits, nodes, count);
    return cv_shape_span(shape, 2, shape->rank) <= MOST_OWN_TERMS * count_shares(&e);
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    (void)numbers, (void)tiling;
    return cv_plain_cycles(traits, (const cv_node *const *)((const excitation_layer *)layer)->nodes,
                           FEWEST_NODES);
}

static bool always(const cv_gpu_traits *traits, const void *layer) {
    (void)traits, (void)layer;
    return true;
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    (void)tiling;
    cv_node *const *nodes = ((const excitation_layer *)layer)->nodes;
    return cv_generate_excitation(generator, nodes, FEWEST_NODES, nodes[MEAN]->inputs[0]);
}

const cv_gpu_method cv_excitation_method = {
    "excitation", CV_METHOD_TYPES(excitation_layer, char), match, .fit = fit, .is_favoured = always,
    .emit = emit};
