/* Products that take their input from the registers of the layer before. */
#include "backends/gpu/operators/cascade.h"

#include <math.h>

#include "backends/gpu/operators/choices.h"
#include "backends/gpu/operators/product_tiling.h"
#include "backends/gpu/operators/tuning.h"
#include "base/numbers.h"
#include "ops/normalize.h"

enum { HELD_OUTPUTS_PER_SM = 40000, MOST_HELD_CHANNELS = 512, WIDEST_SUMS = 256 };

static bool is_plain_pointwise(const cv_gpu_traits *traits, const cv_node *node, int axis,
                               cv_product *product) {
    return cv_plain_product_of(traits, node, product) && product->pointwise &&
           (axis < 0 || product->axis == axis);
}

static bool stores_middle(const cv_cascade *c) {
    return !c->has_tail || c->middle.node->outputs[0]->user_count > 1;
}

static bool find_head(const cv_gpu_traits *traits, cv_node *const *nodes, cv_cascade *c) {
    const cv_node *first = c->first = nodes[0];
    const cv_value *input = first->inputs[0];
    if (first->op == &cv_normalize_op) {
        const cv_normalize_attrs *normalize = first->attrs;
        c->head = CV_HEAD_STANDARDIZES;
        return is_plain_pointwise(traits, nodes[1], -1, &c->middle) &&
               normalize->kind == CV_STANDARDIZE && normalize->axes == 1U << c->middle.axis &&
               input->layout.buffer->storage == CV_FLOAT16 &&
               input->layout.strides[c->middle.axis] == 1 &&
               cv_has_only_channel_operands(first, c->middle.axis);
    }
    /* A pointwise layer is worth holding the input of only if it widens it. */
    if (is_plain_pointwise(traits, first, -1, &c->middle))
        return c->middle.geometry.out_channels >= 2 * c->middle.geometry.in_channels;
    c->head = CV_HEAD_CONVOLVES;
    return cv_plain_product_of(traits, first, &c->conv) && c->conv.packed_columns <= WIDEST_SUMS &&
           is_plain_pointwise(traits, nodes[1], c->conv.axis, &c->middle);
}

/* The cycles that fusing saves. The traffic that it removes is counted in `separate`. */
static double saving(const cv_gpu_info *gpu, const cv_cascade *c) {
    double separate = cv_separate_product_cycles(gpu, &c->middle);
    double bytes = cv_value_bytes(c->first->inputs[0]) + cv_operand_bytes(c->middle.node);
    if (c->head == CV_HEAD_CONVOLVES)
        separate += cv_separate_product_cycles(gpu, &c->conv);
    if (c->head == CV_HEAD_STANDARDIZES)
        separate += cv_kernel_cycles(gpu, 2000, 2 * cv_value_bytes(c->first->inputs[0]));
    if (stores_middle(c))
        bytes += cv_value_bytes(c->middle.node->outputs[0]);
    if (c->has_tail) {
        separate += cv_separate_product_cycles(gpu, &c->tail);
        bytes += cv_value_bytes(c->tail.node->outputs[0]) + cv_operand_bytes(c->tail.node);
    }
    return separate - cv_kernel_cycles(gpu, c->tiling.cycles, bytes);
}

/* Describes the longest cascade of the nodes that the kernel could run, and returns its length. */
static int match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, cv_cascade *c) {
    *c = (cv_cascade){.length = 2};
    if (!traits->half_precision || !find_head(traits, nodes, c) ||
        c->middle.geometry.in_channels > MOST_HELD_CHANNELS ||
        (c->head != CV_HEAD_CONVOLVES && c->middle.geometry.in_channels % 8 != 0) ||
        (c->head != CV_HEAD_LOADS && nodes[0]->outputs[0]->user_count != 1))
        return 1;
    int tail_at = c->head == CV_HEAD_LOADS ? 1 : 2;
    c->has_tail = count > tail_at &&
                  is_plain_pointwise(traits, nodes[tail_at], c->middle.axis, &c->tail) &&
                  c->tail.packed_columns <= cv_min(WIDEST_SUMS, c->middle.packed_columns);
    return c->length = tail_at + c->has_tail;
}

static int longest_length(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    cv_cascade c;
    return match(traits, nodes, count, &c);
}

static int best_length(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    int longest = count, always = 0, best = 1;
    cv_tuning_override("cascade_nodes", (int *[]){&longest, &always}, 2);
    double most = 0;
    for (int length = 2; length <= cv_min(count, longest); length++) {
        cv_cascade c;
        match(traits, nodes, length, &c);
        c.tiling = cv_choose_cascade_tiling(traits->gpu, &c);
        if (!isfinite(c.tiling.cycles))
            continue;
        double saved = saving(traits->gpu, &c);
        if (always || saved > most) {
            most = saved;
            best = length;
        }
    }
    return best;
}

static void define_head(cv_kernel *kernel, const cv_cascade *c, cv_address weights) {
    cv_kernel_print(kernel, "#define LOADS %d\n#define STANDARDIZES %d\n#define CONVOLVES %d\n",
                    CV_HEAD_LOADS, CV_HEAD_STANDARDIZES, CV_HEAD_CONVOLVES);
    cv_define(kernel, "HEAD", c->head);
    cv_define(kernel, "HELD_CHANNELS", c->middle.geometry.in_channels);
    if (c->head == CV_HEAD_CONVOLVES) {
        cv_define_gather(kernel, &c->conv, c->conv.lines,
                         &(cv_staging_slots){c->tiling.staged_bytes > 0,
                                             (int)kernel->shared_bytes - c->tiling.staged_bytes});
        cv_define_product_weights(kernel, "CONV_", &c->conv, weights);
        cv_define_product_epilogue(kernel, "HeadEpilogue", &c->conv);
        return;
    }
    cv_space space = cv_space_of(c->first->inputs[0], c->middle.axis, 8);
    cv_kernel_print(kernel, "typedef half Stored;\n");
    cv_define(kernel, "STAGED_DEPTH", 0);
    cv_define_tensor(kernel, "Input", &space, c->first->inputs[0]);
    if (c->head == CV_HEAD_STANDARDIZES) {
        const cv_normalize_attrs *normalize = c->first->attrs;
        cv_define_real(kernel, "EPSILON", normalize->epsilon, false);
        cv_define_epilogue(kernel, "HeadEpilogue", &space, c->first, NULL);
    }
}

static void define_tiling(cv_kernel *kernel, const cv_cascade *c) {
    static const char *const constants[] = {"HEAD_CONSTANTS_AT", "MIDDLE_CONSTANTS_AT",
                                            "TAIL_CONSTANTS_AT"};
    const cv_cascade_tiling *t = &c->tiling;
    cv_define(kernel, "PREFETCHES", t->prefetches);
    cv_define(kernel, "FETCHES_AHEAD", t->fetches_ahead);
    cv_define(kernel, "OVERLAPS", t->warpgroups * t->blocks_per_sm <= 3);
    cv_define(kernel, "BLOCKS_PER_SM", t->blocks_per_sm);
    cv_define(kernel, "AHEAD", t->ahead);
    cv_define(kernel, "CHUNKS", t->chunks);
    cv_define(kernel, "CHUNK_GROUPS", t->chunk_groups);
    cv_define(kernel, "STAGES", t->stages);
    cv_define(kernel, "SLOT_BYTES", t->slot_bytes);
    cv_define(kernel, "KEEPS_WEIGHTS", t->stages == t->steps);
    cv_define_size(kernel, "ROW_TILES", t->row_tiles);
    cv_define_size(kernel, "TILE_STRIDE", t->row_blocks);
    kernel->shared_bytes = (unsigned)(t->stages * t->slot_bytes + CV_CASCADE_BARRIER_BYTES);
    for (int stage = 0; stage < CV_COUNT(constants); stage++) {
        cv_define(kernel, constants[stage], kernel->shared_bytes);
        kernel->shared_bytes += (unsigned)cv_cascade_constant_bytes(c, t, stage);
    }
    kernel->shared_bytes += (unsigned)t->staged_bytes;
}

static cv_status generate_cascade(cv_generator *generator, const cv_node *const *nodes,
                                  cv_cascade c) {
    const cv_gpu_info *gpu = generator->traits.gpu;
    CV_TRY(cv_reuse_choice(generator, nodes, c.length,
                           c.head == CV_HEAD_CONVOLVES ? cv_staged_bytes(gpu, &c.conv) : 0,
                           c.middle.rows, &c.tiling, sizeof c.tiling));
    cv_fit_cascade_rows(gpu, &c, &c.tiling);
    cv_address head = {0}, middle, tail = {0};
    if (c.head == CV_HEAD_CONVOLVES)
        CV_TRY(cv_pack_product(generator, &c.conv, &head));
    CV_TRY(cv_pack_product(generator, &c.middle, &middle));
    if (c.has_tail)
        CV_TRY(cv_pack_product(generator, &c.tail, &tail));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    const cv_cascade_tiling *t = &c.tiling;
    cv_kernel_name(kernel, "cascade %d,%d,%d%s", t->warpgroups, t->blocks_per_sm, t->chunks,
                   t->staged_bytes         ? " staged"
                   : t->stages == t->steps ? " resident"
                                           : "");
    define_tiling(kernel, &c);
    define_head(kernel, &c, head);
    cv_define_size(kernel, "ROWS", c.middle.rows);
    cv_define(kernel, "STORES_MIDDLE", stores_middle(&c));
    cv_define(kernel, "HAS_TAIL", c.has_tail);
    cv_define_product_weights(kernel, "MIDDLE_", &c.middle, middle);
    cv_define_product_epilogue(kernel, "MiddleEpilogue", &c.middle);
    if (stores_middle(&c))
        cv_define_product_output(kernel, "MiddleOutput", &c.middle);
    if (c.has_tail) {
        cv_define_product_weights(kernel, "TAIL_", &c.tail, tail);
        cv_define_product_epilogue(kernel, "TailEpilogue", &c.tail);
        cv_define_product_output(kernel, "Output", &c.tail);
    }
    return cv_kernel_end(kernel, "tensor/cascade.cuh", t->row_blocks * t->chunk_groups,
                         128 * t->warpgroups);
}

static cv_status generate(cv_generator *generator, cv_node *const *nodes, int count) {
    cv_cascade c;
    match(&generator->traits, nodes, count, &c);
    c.tiling = cv_choose_cascade_tiling(generator->traits.gpu, &c);
    return generate_cascade(generator, (const cv_node *const *)nodes, c);
}

/* A large 1x1 layer that widens is quicker with its input held than with its weights. */
static bool holds_input(const cv_gpu_traits *traits, const cv_node *node, cv_cascade *c) {
    *c = (cv_cascade){.first = node, .length = 1};
    if (!traits->half_precision || !is_plain_pointwise(traits, node, -1, &c->middle))
        return false;
    const cv_geometry *sizes = &c->middle.geometry;
    if (sizes->in_channels < 128 || sizes->in_channels > MOST_HELD_CHANNELS ||
        sizes->in_channels % 8 != 0 || sizes->out_channels < 2 * sizes->in_channels ||
        c->middle.rows * sizes->out_channels <
            HELD_OUTPUTS_PER_SM * (int64_t)traits->gpu->multiprocessors)
        return false;
    c->tiling = cv_choose_cascade_tiling(traits->gpu, c);
    return isfinite(c->tiling.cycles);
}

bool cv_suits_held_product(const cv_gpu_traits *traits, const cv_node *node) {
    cv_cascade c;
    return holds_input(traits, node, &c);
}

cv_status cv_generate_held_product(cv_generator *generator, const cv_node *node) {
    cv_cascade c;
    holds_input(&generator->traits, node, &c);
    return generate_cascade(generator, &node, c);
}

const cv_gpu_chain cv_gpu_cascade = {longest_length, best_length, generate};
