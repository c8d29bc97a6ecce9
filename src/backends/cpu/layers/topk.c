/* The best k floats of each slice. A heap holds the best so far with the worst of them on top, and
 * most elements are turned away by one comparison with that. A large k is quicker by sorting, and a
 * small k of many slices with a slice in each lane. */
#include "ops/topk.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/layers/kind.h"
#include "ops/axes.h"

enum { MIN_SORTED = 48, CANDIDATES_FOR_EACH = 4, SKIPPED_TOGETHER = 16, DIGITS = 256 };

typedef struct {
    cv_cpu_stage stage;
    const cv_node *node;
    int64_t k, length, stride;
    float sign; /* makes the best element the largest */
    cv_split split;
} topk_stage;

/* Larger for the better element, and of equal ones for the earlier. NaN is above every number. */
static uint64_t rank_of(float x, float sign, int64_t position) {
    uint32_t bits;
    memcpy(&bits, &(float){x + 0}, sizeof bits); /* the sum makes the two zeros one */
    bits = isnan(x) ? UINT32_MAX : bits ^ (bits >> 31 ? UINT32_MAX : 1U << 31);
    return (uint64_t)(sign > 0 ? bits : ~bits) << 32 | (uint32_t)~position;
}

static int64_t position_of(uint64_t rank) {
    return (uint32_t)~rank;
}

/* Puts `rank` in the place of entry `top`. The gap sinks to a leaf first, which takes no branch
 * that the data decides. */
static void replace_entry(uint64_t *heap, int64_t size, int64_t top, uint64_t rank) {
    int64_t gap = top;
    for (int64_t child = 2 * gap + 1; child < size; gap = child, child = 2 * gap + 1) {
        child += heap[cv_min(child + 1, size - 1)] < heap[child];
        heap[gap] = heap[child];
    }
    for (; gap > top && heap[(gap - 1) / 2] > rank; gap = (gap - 1) / 2)
        heap[gap] = heap[(gap - 1) / 2];
    heap[gap] = rank;
}

static void fill_heap(const topk_stage *self, const float *slice, uint64_t *heap) {
    int64_t k = self->k, length = self->length, stride = self->stride;
    float sign = self->sign;
    for (int64_t i = k - 1; i >= 0; i--)
        replace_entry(heap, k, i, rank_of(slice[i * stride], sign, i));
    float worst = sign * slice[position_of(heap[0]) * stride];
    for (int64_t i = k; i < length; i++) {
        if (__builtin_expect(sign * slice[i * stride] <= worst, 1))
            continue;
        uint64_t rank = rank_of(slice[i * stride], sign, i);
        if (rank > heap[0])
            replace_entry(heap, k, 0, rank);
        worst = sign * slice[position_of(heap[0]) * stride];
    }
}

static void sort_by_heap(const topk_stage *self, const float *slice, uint64_t *heap) {
    fill_heap(self, slice, heap);
    for (int64_t last = self->k - 1; last > 0; last--) {
        uint64_t worst = heap[0];
        replace_entry(heap, last, 0, heap[last]);
        heap[last] = worst;
    }
}

/* By their values alone, the best first. Equal ones keep their order. */
static void sort_by_digits(uint64_t *ranks, int64_t count, uint64_t *spare) {
    uint32_t starts[4][DIGITS] = {0}, totals[4] = {0};
    for (int64_t i = 0; i < count; i++) {
#pragma GCC unroll 4
        for (int place = 0; place < 4; place++)
            starts[place][(uint8_t)(ranks[i] >> (32 + 8 * place))]++;
    }
    for (int digit = DIGITS - 1; digit >= 0; digit--) {
#pragma GCC unroll 4
        for (int place = 0; place < 4; place++) {
            totals[place] += starts[place][digit];
            starts[place][digit] = totals[place] - starts[place][digit];
        }
    }
#pragma GCC unroll 4
    for (int place = 0; place < 4; place++) {
        const uint64_t *from = place % 2 ? spare : ranks;
        uint64_t *to = place % 2 ? ranks : spare;
        for (int64_t i = 0; i < count; i++)
            to[starts[place][(uint8_t)(from[i] >> (32 + 8 * place))]++] = from[i];
    }
}

static bool any_exceeds(const float *values, float sign, float worst) {
    int count = 0;
    for (int i = 0; i < SKIPPED_TOGETHER; i++)
        count += sign * values[i] <= worst;
    return count < SKIPPED_TOGETHER;
}

static int64_t candidate_room(const topk_stage *self) {
    return cv_min(CANDIDATES_FOR_EACH * self->k, self->length) + SKIPPED_TOGETHER;
}

/* Elements that beat the kth best so far are collected, and sorted whenever there are enough. */
static void sort_candidates(const topk_stage *self, const float *slice, uint64_t *ranks) {
    int64_t length = self->length, stride = self->stride, room = candidate_room(self), count = 0;
    float sign = self->sign, worst = NAN;
    for (int64_t next = 0; next < length;) {
        int64_t kept = count;
        for (; next < length && count + SKIPPED_TOGETHER <= room; next += SKIPPED_TOGETHER) {
            int64_t end = cv_min(next + SKIPPED_TOGETHER, length);
            if (stride == 1 && end - next == SKIPPED_TOGETHER &&
                !any_exceeds(slice + next, sign, worst))
                continue;
            for (int64_t i = next; i < end; i++) {
                ranks[count] = (uint64_t)i;
                count += !(sign * slice[i * stride] <= worst);
            }
        }
        for (int64_t i = kept; i < count; i++)
            ranks[i] = rank_of(slice[(int64_t)ranks[i] * stride], sign, (int64_t)ranks[i]);
        sort_by_digits(ranks, count, ranks + room);
        count = self->k;
        worst = sign * slice[position_of(ranks[count - 1]) * stride];
    }
}

/* Where slice number `index` starts, in a value that has `length` elements in each. */
static int64_t slice_start(const topk_stage *self, int64_t index, int64_t length) {
    int64_t inner = index % self->stride;
    return (index - inner) * length + inner;
}

static void rank_each_slice(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                            void *scratch) {
    const topk_stage *self = (const topk_stage *)stage;
    const float *input = cv_value_address(self->node->inputs[0], frame);
    float *values = cv_value_address(self->node->outputs[0], frame);
    int64_t *positions = cv_value_address(self->node->outputs[1], frame);
    uint64_t *ranks = scratch;
    cv_range slices = cv_split_piece(&self->split, index).rows;
    for (int64_t i = slices.first; i < slices.end; i++) {
        const float *slice = input + slice_start(self, i, self->length);
        int64_t start = slice_start(self, i, self->k);
        (self->k < MIN_SORTED ? sort_by_heap : sort_candidates)(self, slice, ranks);
        for (int64_t place = 0; place < self->k; place++) {
            int64_t to = start + place * self->stride;
            positions[to] = position_of(ranks[place]);
            values[to] = slice[positions[to] * self->stride];
        }
    }
}

static void rank_in_lanes(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const topk_stage *self = (const topk_stage *)stage;
    const float *input = cv_value_address(self->node->inputs[0], frame);
    float *values = cv_value_address(self->node->outputs[0], frame);
    int64_t *positions = cv_value_address(self->node->outputs[1], frame);
    int64_t lanes = frame->kernels->lanes, stride = self->stride, count = 0;
    int64_t input_step = stride > 1 ? 1 : self->length, output_step = stride > 1 ? 1 : self->k;
    int32_t *found = scratch;
    cv_range slices = cv_split_piece(&self->split, index).rows;
    for (int64_t i = slices.first; i < slices.end; i += count) {
        count = cv_min(cv_min(lanes, slices.end - i), stride > 1 ? stride - i % stride : lanes);
        const float *from = input + slice_start(self, i, self->length);
        frame->kernels->rank(&(cv_ranking){{from, stride, input_step, CV_FLOAT32},
                                           self->length,
                                           count,
                                           self->k,
                                           self->sign > 0,
                                           found});
        int64_t start = slice_start(self, i, self->k);
        for (int64_t place = 0; place < self->k; place++) {
            for (int64_t lane = 0; lane < count; lane++) {
                int64_t to = start + place * stride + lane * output_step;
                positions[to] = found[place * lanes + lane];
                values[to] = from[positions[to] * stride + lane * input_step];
            }
        }
    }
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_topk_attrs *attrs = node->attrs;
    const cv_shape *shape = &node->inputs[0]->shape;
    topk_stage self = {.node = node,
                       .k = attrs->k,
                       .length = shape->dims[attrs->axis],
                       .stride = cv_shape_span(shape, (int)attrs->axis + 1, shape->rank),
                       .sign = attrs->largest ? 1 : -1};
    if (node->inputs[0]->layout.buffer->storage != CV_FLOAT32 || self.length > INT32_MAX)
        return CONVOLT_OK;
    int64_t slices = cv_shape_count(shape) / self.length, lanes = plan->cpu->kernels->lanes;
    bool in_lanes =
        self.k <= CV_MAX_FEW_BEST && 2 * (self.stride > 1 ? self.stride : slices) >= lanes;
    double cost = (double)(in_lanes ? self.length + 4 * self.k : 2 * self.length + 100 * self.k);
    self.split = cv_split_work(plan->cpu, (cv_work){slices, 1, cost, 0, 0});
    self.stage = (cv_cpu_stage){
        .pieces = cv_split_count(&self.split),
        .scratch_bytes = in_lanes ? CV_MAX_FEW_BEST * lanes * (int64_t)sizeof(int32_t)
                                  : 2 * candidate_room(&self) * (int64_t)sizeof(uint64_t),
        .compute = in_lanes ? rank_in_lanes : rank_each_slice};
    return cv_add_stage(plan, &self.stage, sizeof self, "rank");
}

const cv_layer_kind cv_topk_layer = {
    .op = &cv_topk_op, .layout_rule = cv_dense_rule, .prepare = prepare};
