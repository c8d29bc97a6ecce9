/* GEMMs that take their input from the registers of the layer before. */
#include "backends/gpu/operators/cascade.h"

#include "base/numbers.h"
#include "ops/normalize.h"
#include "passes/passes.h"

enum { HELD_OUTPUTS_PER_SM = 40000, MOST_HELD_K_TILES = 8, WIDEST_SUMS = 256 };

static bool is_plain_pointwise(const cv_gpu_traits *traits, const cv_node *node, int axis,
                               cv_gemm *gemm) {
    return cv_plain_gemm_of(traits, node, gemm) && cv_sums_directly(gemm) && gemm->pointwise &&
           (axis < 0 || gemm->axis == axis);
}

static bool find_head(const cv_gpu_traits *traits, cv_node *const *nodes, int count,
                      cv_cascade *c) {
    const cv_node *first = c->first = nodes[0];
    const cv_value *input = first->inputs[0];
    if (first->op == &cv_normalize_op) {
        const cv_normalize_attrs *normalize = first->attrs;
        c->head = CV_HEAD_STANDARDIZES;
        return count > 1 && is_plain_pointwise(traits, nodes[1], -1, &c->middle) &&
               normalize->kind == CV_STANDARDIZE && normalize->axes == 1U << c->middle.axis &&
               input->layout.buffer->storage == CV_FLOAT16 && c->middle.storage == CV_FLOAT16 &&
               input->layout.strides[c->middle.axis] == 1 &&
               cv_has_only_channel_operands(first, c->middle.axis);
    }
    /* A pointwise layer is worth holding the input of only if it widens it. */
    if (is_plain_pointwise(traits, first, -1, &c->middle))
        return c->middle.geometry.out_channels >= 2 * c->middle.geometry.in_channels;
    c->head = CV_HEAD_CONVOLVES;
    return count > 1 && cv_plain_gemm_of(traits, first, &c->conv) &&
           c->conv.packed_columns <= WIDEST_SUMS &&
           is_plain_pointwise(traits, nodes[1], c->conv.axis, &c->middle) &&
           c->middle.storage == c->conv.storage;
}

/* The lanes past the last channel are loaded as they are, and a float's might be NaN. */
static bool may_load_vectors(const cv_gemm *gemm) {
    return gemm->storage == CV_UINT8 || gemm->geometry.in_channels % cv_vector_lanes(gemm) == 0;
}

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    cv_cascade *c = layer;
    for (int n = 0; n < count; n++)
        if (cv_norm_read_through(nodes[n]))
            return false;
    if (count > 3 || !find_head(traits, nodes, count, c) || c->middle.k_tiles > MOST_HELD_K_TILES ||
        (c->head != CV_HEAD_CONVOLVES && !may_load_vectors(&c->middle)) ||
        (c->head != CV_HEAD_LOADS && nodes[0]->outputs[0]->user_count != 1))
        return false;
    int tail_at = c->head == CV_HEAD_LOADS ? 1 : 2;
    c->has_tail = count > tail_at &&
                  is_plain_pointwise(traits, nodes[tail_at], c->middle.axis, &c->tail) &&
                  c->tail.storage == c->middle.storage &&
                  c->tail.packed_columns <= cv_min(WIDEST_SUMS, c->middle.packed_columns);
    /* A thread's results must be its part of the next operand. */
    if (c->head == CV_HEAD_CONVOLVES)
        cv_set_result_lanes(&c->conv, (int)cv_vector_lanes(&c->conv));
    cv_set_result_lanes(&c->middle, (int)cv_vector_lanes(&c->middle));
    if (c->has_tail)
        cv_set_result_lanes(&c->tail, cv_best_result_lanes(&c->tail, c->tail.packed_columns));
    c->bytes = cv_task_bytes((const cv_node *const *)nodes, count);
    return count == tail_at + c->has_tail;
}

static bool take_followers(void *layer, cv_followers followers) {
    cv_cascade *c = layer;
    return c->has_tail && cv_add_followers(&c->tail, followers);
}

static bool is_alone(const cv_cascade *c) {
    return c->head == CV_HEAD_LOADS && !c->has_tail;
}

/* On wgmma, a large 1x1 layer that widens is quicker with its input held than with its weights. */
static bool holds_input(const cv_gpu_traits *traits, const void *layer) {
    const cv_cascade *c = layer;
    const cv_geometry *sizes = &c->middle.geometry;
    return is_alone(c) && cv_gpu_has(traits->gpu, CV_WARPGROUP_MMA) && sizes->in_channels >= 128 &&
           c->middle.rows * sizes->out_channels >=
               HELD_OUTPUTS_PER_SM * (int64_t)traits->gpu->multiprocessors;
}

static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    if (!is_alone(layer) || holds_input(traits, layer) || cv_is_thorough(search))
        cv_list_cascade_tilings(traits, layer, search);
}

static cv_gpu_validity validity(const cv_gpu_traits *traits, const void *layer) {
    const cv_cascade *c = layer;
    int64_t staged = c->head == CV_HEAD_CONVOLVES ? cv_staged_bytes(traits->gpu, &c->conv) : 0;
    return (cv_gpu_validity){2 * staged + (c->middle.node->outputs[0]->user_count > 1),
                             c->middle.rows};
}

static void define_head(cv_kernel *kernel, const cv_cascade *c, cv_input_route route,
                        cv_address weights) {
    if (c->head == CV_HEAD_CONVOLVES) {
        cv_define_gather(kernel, &c->conv, c->conv.k_tiles, route);
        cv_define_gemm_weights(kernel, "HEAD_WEIGHTS", "HEAD_SHAPE", &c->conv, weights);
        cv_define_gemm_epilogue(kernel, "HeadEpilogue", &c->conv);
        cv_kernel_include(kernel, "tensor/cascade/convolving_head.cuh");
        return;
    }
    cv_space space = cv_space_of(c->first->inputs[0], c->middle.axis, c->middle.result_lanes);
    const cv_normalize_attrs *normalize = c->head == CV_HEAD_STANDARDIZES ? c->first->attrs : NULL;
    cv_kernel_print(kernel, "typedef %s Stored;\n", cv_stored_type(c->middle.storage));
    cv_define_tensor(kernel, "Input", &space, c->first->inputs[0]);
    cv_define_real(kernel, "EPSILON", normalize ? normalize->epsilon : 0, false);
    if (normalize)
        cv_define_epilogue(kernel, "HeadEpilogue", &space, c->first, NULL);
    else
        cv_define_absent(kernel, "HeadEpilogue", "NoSteps");
    cv_kernel_include(kernel, "tensor/cascade/loading_head.cuh");
}

static void define_later_stages(cv_kernel *kernel, const cv_cascade *c, bool stores_middle,
                                cv_address middle, cv_address tail) {
    cv_define_gemm_weights(kernel, "MIDDLE_WEIGHTS", "MIDDLE_SHAPE", &c->middle, middle);
    cv_define_gemm_epilogue(kernel, "MiddleEpilogue", &c->middle);
    cv_define_gemm_output(kernel, "MiddleOutput", stores_middle ? &c->middle : NULL);
    const cv_gemm *last = c->has_tail ? &c->tail : NULL;
    cv_define_gemm_weights(kernel, "TAIL_WEIGHTS", "TAIL_SHAPE", last, tail);
    cv_define_gemm_epilogue(kernel, "TailEpilogue", last);
    cv_define_gemm_output(kernel, "Output", last);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_cascade *c = layer;
    const cv_cascade_config *t = &((const cv_cascade_tiling *)tiling)->config;
    cv_input_route route = ((const cv_cascade_tiling *)tiling)->route;
    cv_address head = {0}, middle, tail = {0};
    if (c->head == CV_HEAD_CONVOLVES)
        CV_TRY(cv_pack_gemm(generator, &c->conv, &head));
    CV_TRY(cv_pack_gemm(generator, &c->middle, &middle));
    if (c->has_tail)
        CV_TRY(cv_pack_gemm(generator, &c->tail, &tail));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "cascade %d,%d,%d%s%s%s", t->warpgroups, t->blocks_per_sm, t->chunks,
                   t->pairs_chunks ? " pairs" : "", t->has_producer ? " producer" : "",
                   route.staged_tiles           ? " staged"
                   : t->ring.stages == t->steps ? " resident"
                                                : "");
    int64_t row_blocks = cv_cascade_row_blocks(generator->traits.gpu, c, t);
    CV_DEFINE_CONFIG(kernel, cv_cascade_config, "CONFIG", t);
    cv_define_size(kernel, "ROWS", c->middle.rows);
    cv_define_size(kernel, "ROW_TILES", cv_cascade_row_tiles(c, t));
    cv_define_size(kernel, "TILE_STRIDE", row_blocks);
    define_later_stages(kernel, c, t->stores_middle, middle, tail);
    define_head(kernel, c, route, head);
    kernel->shared_bytes = (unsigned)t->shared_bytes;
    return cv_kernel_end(kernel, "tensor/cascade.cuh", row_blocks * t->chunk_groups,
                         128 * (t->warpgroups + t->has_producer));
}

const cv_gpu_method cv_cascade_method = {
    "cascade",      CV_METHOD_TYPES(cv_cascade, cv_cascade_tiling),
    match,          list,
    cv_fit_cascade, holds_input,
    validity,       emit,
    take_followers};
