/* Products that take their input from the registers of the layer before. */
#include <math.h>

#include "backends/gpu/operators/product_tiling.h"
#include "backends/gpu/operators/choices.h"
#include "backends/gpu/operators/tuning.h"
#include "base/numbers.h"
#include "ops/normalize.h"

enum { CHUNK = 64, MOST_HELD_CHANNELS = 512, WIDEST_SUMS = 256, BARRIER_BYTES = 1024 };

typedef enum { LOADS, STANDARDIZES, CONVOLVES } head_kind;

typedef struct {
    int warpgroups, blocks_per_sm;
    int chunks; /* of the middle's, for each block */
    int ahead;

    /* These follow from the above. */
    int steps, stages, slot_bytes;
    int staged_bytes; /* 0 if the head loads its input itself */
    bool fetches_ahead, prefetches;
    int64_t chunk_groups, row_tiles, row_blocks;
    double cycles;
} cascade_tiling;

typedef struct {
    head_kind head;
    const cv_node *first;
    cv_product conv, middle, tail; /* `conv` is the head, if that convolves */
    bool has_tail;
    int length;
    cascade_tiling tiling;
} cascade;

static bool is_plain_product(const cv_gpu_traits *traits, const cv_node *node,
                             cv_product *product) {
    return cv_product_of(traits, node, product) && product->groups == 1 && !product->transposed &&
           product->model_groups == 1 && !product->pairs_pixels && node->prologue.count == 0 &&
           node->inputs[1]->constant;
}

static bool is_pointwise(const cv_gpu_traits *traits, const cv_node *node, int axis,
                         cv_product *product) {
    return is_plain_product(traits, node, product) && product->pointwise &&
           (axis < 0 || product->axis == axis);
}

static bool stores_middle(const cascade *c) {
    return !c->has_tail || c->middle.node->outputs[0]->user_count > 1;
}

static int count_registers(const cascade *c, int ahead) {
    int64_t held = cv_round_up(c->middle.geometry.in_channels, 32) / 4;
    int64_t head = c->head == CONVOLVES ? 2 * held + 16 * (int64_t)(1 + ahead) + 12 : held + 32;
    bool has_operands = !cv_has_only_channel_operands(c->middle.node, c->middle.axis);
    int64_t body =
        held + 48 + (has_operands ? 16 : 0) + (c->has_tail ? c->tail.packed_columns / 2 : 0);
    return (int)cv_max(head, body) + 16;
}

/* Of the head's, the middle's and the tail's epilogues. */
static int constant_bytes(const cascade *c, const cascade_tiling *t, int stage) {
    if (stage == 0)
        return cv_constant_bytes(c->first, c->middle.geometry.in_channels);
    if (stage == 1)
        return cv_constant_bytes(c->middle.node, (int64_t)t->chunks * CHUNK);
    return c->has_tail ? cv_constant_bytes(c->tail.node, c->tail.packed_columns) : 0;
}

/* In clock cycles, as for a product by itself. */
static double estimate(const cv_gpu_info *gpu, const cascade *c, const cascade_tiling *t) {
    double head_lines = c->head == CONVOLVES ? (double)c->conv.lines : 0;
    double head = head_lines * fmax(2.0 * (double)c->conv.packed_columns, 180);
    double held = (double)c->middle.geometry.in_channels;
    double tensor = 2 * (held + (c->has_tail ? (double)c->tail.packed_columns : 0));
    double finish = 32.0 * (3 + c->middle.node->epilogue.count);
    double from_l2 = t->stages < t->steps ? (double)t->steps * t->slot_bytes / 36 : 0;
    double busy =
        fmax(t->warpgroups * (head + 2 * held + t->chunks * fmax(tensor, finish)), from_l2);
    double alone = 1500 + (c->head == STANDARDIZES ? 25 : 4) * held + head + 110 * t->steps +
                   t->chunks * (tensor + 1.5 * finish + 200);
    int64_t rounds = cv_ceil_div(t->row_tiles, t->row_blocks);
    int64_t blocks = cv_ceil_div(t->row_blocks * t->chunk_groups, gpu->multiprocessors);
    return (double)rounds *
           hypot((double)blocks * busy, (double)cv_ceil_div(blocks, t->blocks_per_sm) * alone);
}

static void count_row_blocks(const cv_gpu_info *gpu, const cascade *c, cascade_tiling *t) {
    int64_t resident = (int64_t)gpu->multiprocessors * t->blocks_per_sm / t->chunk_groups;
    t->row_tiles = cv_ceil_div(c->middle.rows, 64 * (int64_t)t->warpgroups);
    t->row_blocks = cv_min(t->row_tiles, cv_max(resident, 1));
}

static void complete(const cv_gpu_info *gpu, const cascade *c, cascade_tiling *t) {
    int64_t all_chunks = cv_ceil_div(c->middle.packed_columns, CHUNK);
    int64_t slot_columns = cv_max(cv_max(c->conv.packed_columns, c->middle.lines * CHUNK),
                                  c->has_tail ? c->tail.packed_columns : 0);
    int registers = (int)cv_min(248, 512 / (t->warpgroups * t->blocks_per_sm) / 8 * 8);
    if (c->has_tail || c->head == CONVOLVES || t->chunks < 1 || t->chunks > all_chunks)
        t->chunks = (int)all_chunks;
    t->cycles = INFINITY;
    t->slot_bytes = (int)slot_columns * CV_LINE_BYTES;
    t->steps = (int)c->conv.lines + t->chunks * (1 + c->has_tail);
    int room = (gpu->shared_bytes + 1024) / t->blocks_per_sm - 1024 - BARRIER_BYTES;
    for (int stage = 0; stage < 3; stage++)
        room -= constant_bytes(c, t, stage);
    t->chunk_groups = all_chunks / t->chunks;
    count_row_blocks(gpu, c, t);
int deepest = 1;
    cv_tuning_override("staging", (int *[]){&deepest}, 1);
    int staged = c->head == CONVOLVES && deepest ? cv_staged_bytes(gpu, &c->conv) : 0;
    if (staged > 0 && t->row_blocks < t->row_tiles &&
        (staged + 128) * t->warpgroups + 4 * t->slot_bytes <= room)
        t->staged_bytes = (staged + 128) * t->warpgroups;
    room -= t->staged_bytes;
    t->prefetches = t->row_tiles * t->warpgroups >= gpu->multiprocessors;
    t->fetches_ahead = count_registers(c, 1) + 16 <= registers;
    t->stages = (int)cv_min(t->steps, room / t->slot_bytes);
    if (t->stages < t->steps)
        t->stages = (int)cv_min(t->stages, 6);
    if (all_chunks % t->chunks != 0 || t->stages < cv_min(t->steps, 3) ||
        count_registers(c, 1) > registers)
        return;
    for (t->ahead = (int)cv_min(cv_max(c->conv.lines, 1), t->prefetches ? 1 : 3);
         t->ahead > 1; t->ahead--)
        if (count_registers(c, t->ahead) <= registers)
            break;
t->cycles = estimate(gpu, c, t);
}

static cascade_tiling choose_tiling(const cv_gpu_info *gpu, const cascade *c) {
    cascade_tiling best = {0};
    if (cv_tuning_override("cascade",
                           (int *[]){&best.warpgroups, &best.blocks_per_sm, &best.chunks}, 3)) {
        complete(gpu, c, &best);
        if (isfinite(best.cycles))
            return best;
    }
    best.cycles = INFINITY;
    for (int chunks = 0; chunks <= (c->has_tail || c->head == CONVOLVES ? 0 : 12); chunks++) {
        for (int shape = 0; shape < 4 * 4; shape++) {
            cascade_tiling t = {1 + shape % 4, 4 - shape / 4, .chunks = chunks};
            complete(gpu, c, &t);
            if (t.cycles < best.cycles)
                best = t;
        }
    }
    return best;
}

static bool find_head(const cv_gpu_traits *traits, cv_node *const *nodes, cascade *c) {
    const cv_node *first = c->first = nodes[0];
    const cv_value *input = first->inputs[0];
    if (first->op == &cv_normalize_op) {
        const cv_normalize_attrs *normalize = first->attrs;
        c->head = STANDARDIZES;
        return is_pointwise(traits, nodes[1], -1, &c->middle) &&
               normalize->kind == CV_STANDARDIZE && normalize->axes == 1U << c->middle.axis &&
               input->layout.buffer->storage == CV_FLOAT16 &&
               input->layout.strides[c->middle.axis] == 1 &&
               cv_has_only_channel_operands(first, c->middle.axis);
    }
    /* A pointwise layer is worth holding the input of only if it widens it. */
    if (is_pointwise(traits, first, -1, &c->middle))
        return c->middle.geometry.out_channels >= 2 * c->middle.geometry.in_channels;
    c->head = CONVOLVES;
    return is_plain_product(traits, first, &c->conv) && c->conv.packed_columns <= WIDEST_SUMS &&
           is_pointwise(traits, nodes[1], c->conv.axis, &c->middle);
}

/* The cycles that fusing saves. The traffic that it removes is counted in `separate`. */
static double saving(const cv_gpu_info *gpu, const cascade *c) {
    double separate = cv_separate_product_cycles(gpu, &c->middle);
    double bytes = cv_value_bytes(c->first->inputs[0]) + cv_operand_bytes(c->middle.node);
    if (c->head == CONVOLVES)
        separate += cv_separate_product_cycles(gpu, &c->conv);
    if (c->head == STANDARDIZES)
        separate += cv_kernel_cycles(gpu, 2000, 2 * cv_value_bytes(c->first->inputs[0]));
    if (stores_middle(c))
        bytes += cv_value_bytes(c->middle.node->outputs[0]);
    if (c->has_tail) {
        separate += cv_separate_product_cycles(gpu, &c->tail);
        bytes += cv_value_bytes(c->tail.node->outputs[0]) + cv_operand_bytes(c->tail.node);
    }
    return separate - cv_kernel_cycles(gpu, c->tiling.cycles, bytes);
}

/* The result's length is 1 if no cascade is worth running. */
static cascade match(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    cascade c = {.length = 1}, best = c;
    int longest = 3, always = 0;
    cv_tuning_override("cascade_nodes", (int *[]){&longest, &always}, 2);
    if (!traits->half_precision || !find_head(traits, nodes, &c) ||
        c.middle.geometry.in_channels > MOST_HELD_CHANNELS ||
        (c.head != CONVOLVES && c.middle.geometry.in_channels % 8 != 0) ||
        (c.head != LOADS && nodes[0]->outputs[0]->user_count != 1))
        return best;
    double most = 0;
    int tail_at = c.head == LOADS ? 1 : 2;
    for (c.length = 2; c.length <= cv_min(cv_min(count, longest), tail_at + 1); c.length++) {
        c.has_tail = c.length > tail_at;
        if (c.has_tail && !(is_pointwise(traits, nodes[tail_at], c.middle.axis, &c.tail) &&
                            c.tail.packed_columns <= cv_min(WIDEST_SUMS, c.middle.packed_columns)))
            break;
        c.tiling = choose_tiling(traits->gpu, &c);
        if (isfinite(c.tiling.cycles) && (always || saving(traits->gpu, &c) > most)) {
            most = saving(traits->gpu, &c);
            best = c;
        }
    }
    return best;
}

static void define_head(cv_kernel *kernel, const cascade *c, cv_address weights) {
    cv_kernel_print(kernel, "#define LOADS %d\n#define STANDARDIZES %d\n#define CONVOLVES %d\n",
                    LOADS, STANDARDIZES, CONVOLVES);
    cv_define(kernel, "HEAD", c->head);
    cv_define(kernel, "HELD_CHANNELS", c->middle.geometry.in_channels);
    if (c->head == CONVOLVES) {
        cv_define_gather(kernel, &c->conv, c->conv.lines, &(cv_staging_slots){c->tiling.staged_bytes > 0, (int)kernel->shared_bytes - c->tiling.staged_bytes});
        cv_define_product_weights(kernel, "CONV_", &c->conv, weights);
        cv_define_product_epilogue(kernel, "HeadEpilogue", &c->conv);
        return;
    }
    cv_space space = cv_space_of(c->first->inputs[0], c->middle.axis, 8);
    cv_kernel_print(kernel, "typedef half Stored;\n");
    cv_define(kernel, "STAGED_DEPTH", 0);
cv_define_tensor(kernel, "Input", &space, c->first->inputs[0]);
    if (c->head == STANDARDIZES) {
        const cv_normalize_attrs *normalize = c->first->attrs;
        cv_define_real(kernel, "EPSILON", normalize->epsilon, false);
        cv_define_steps(kernel, "HeadEpilogue", &space, c->first,
                        &(cv_fused_steps){&c->first->epilogue, NULL, c->first->outputs[0]});
    }
}

static void define_tiling(cv_kernel *kernel, const cascade *c) {
    static const char *const constants[] = {"HEAD_CONSTANTS_AT", "MIDDLE_CONSTANTS_AT",
                                            "TAIL_CONSTANTS_AT"};
    const cascade_tiling *t = &c->tiling;
    int overlaps = t->warpgroups * t->blocks_per_sm <= 3;
    cv_tuning_override("overlap", (int *[]){&overlaps}, 1);
    int prefetches = 1;
    cv_tuning_override("prefetch", (int *[]){&prefetches}, 1);
    cv_define(kernel, "PREFETCHES", prefetches && t->prefetches);
    cv_define(kernel, "FETCHES_AHEAD", t->fetches_ahead);
    cv_define(kernel, "OVERLAPS", overlaps);
    cv_define(kernel, "BLOCKS_PER_SM", t->blocks_per_sm);
    cv_define(kernel, "AHEAD", t->ahead);
    cv_define(kernel, "CHUNKS", t->chunks);
    cv_define(kernel, "CHUNK_GROUPS", t->chunk_groups);
    cv_define(kernel, "STAGES", t->stages);
    cv_define(kernel, "SLOT_BYTES", t->slot_bytes);
    cv_define(kernel, "KEEPS_WEIGHTS", t->stages == t->steps);
    cv_define_size(kernel, "ROW_TILES", t->row_tiles);
    cv_define_size(kernel, "TILE_STRIDE", t->row_blocks);
    kernel->shared_bytes = (unsigned)(t->stages * t->slot_bytes + BARRIER_BYTES);
    for (int stage = 0; stage < CV_COUNT(constants); stage++) {
        cv_define(kernel, constants[stage], kernel->shared_bytes);
        kernel->shared_bytes += (unsigned)constant_bytes(c, t, stage);
    }
    kernel->shared_bytes += (unsigned)t->staged_bytes;
}

static cv_status generate_cascade(cv_generator *generator, cascade c) {
    cv_address head = {0}, middle, tail = {0};
    if (c.head == CONVOLVES)
        CV_TRY(cv_pack_product(generator, &c.conv, &head));
    CV_TRY(cv_pack_product(generator, &c.middle, &middle));
    if (c.has_tail)
        CV_TRY(cv_pack_product(generator, &c.tail, &tail));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    const cascade_tiling *t = &c.tiling;
    cv_kernel_name(kernel, "cascade %d,%d,%d%s", t->warpgroups, t->blocks_per_sm, t->chunks,
                   t->staged_bytes ? " staged" : t->stages == t->steps ? " resident" : "");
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
    const cv_gpu_info *gpu = generator->traits.gpu;
    cascade c = match(&generator->traits, nodes, count);
    CV_TRY(cv_reuse_choice(generator, (const cv_node *const *)nodes, count,
                           c.head == CONVOLVES ? cv_staged_bytes(gpu, &c.conv) : 0, c.middle.rows, &c.tiling, sizeof c.tiling));
    count_row_blocks(gpu, &c, &c.tiling);
    return generate_cascade(generator, c);
}

bool cv_try_holding_input(cv_generator *generator, const cv_node *node, cv_status *status) {
    cascade c = {.first = node, .length = 1};
    int hold = 0;
    cv_tuning_override("hold", (int *[]){&hold}, 1);
    if (!hold || !generator->traits.half_precision || !is_pointwise(&generator->traits, node, -1, &c.middle))
        return false;
    int64_t channels = c.middle.geometry.in_channels;
    if (channels > MOST_HELD_CHANNELS || channels < 128 || channels % 8 != 0 || c.middle.geometry.out_channels < 2 * channels || c.middle.rows < 2048)
        return false;
    c.tiling = choose_tiling(generator->traits.gpu, &c);
    if (!isfinite(c.tiling.cycles))
        return false;
    *status = generate_cascade(generator, c);
    return true;
}

static int chain_length(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    return match(traits, nodes, count).length;
}

const cv_gpu_chain cv_gpu_cascade = {chain_length, generate};
