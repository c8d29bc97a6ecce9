/* The best k floats of each slice. A heap holds the best so far with the worst of them on top, and
 * most elements are turned away by one comparison with that. */
#include "ops/topk.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/layers/layers.h"
#include "ops/axes.h"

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

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const topk_stage *self = (const topk_stage *)stage;
    const float *input = cv_value_address(self->node->inputs[0], frame);
    float *values = cv_value_address(self->node->outputs[0], frame);
    int64_t *positions = cv_value_address(self->node->outputs[1], frame);
    uint64_t *heap = scratch;
    cv_range slices = cv_split_piece(&self->split, index).rows;
    for (int64_t i = slices.first; i < slices.end; i++) {
        int64_t inner = i % self->stride, outer = i - inner;
        const float *slice = input + outer * self->length + inner;
        fill_heap(self, slice, heap);
        for (int64_t last = self->k - 1; last >= 0; last--) {
            int64_t to = outer * self->k + inner + last * self->stride;
            positions[to] = position_of(heap[0]);
            values[to] = slice[positions[to] * self->stride];
            replace_entry(heap, last, 0, heap[last]);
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
    if (node->inputs[0]->layout.buffer->storage != CV_FLOAT32 || self.length > UINT32_MAX)
        return CONVOLT_OK;
    double cost = 2 * (double)self.length + 100 * (double)self.k;
    self.split =
        cv_split_work(plan->cpu, (cv_work){cv_shape_count(shape) / self.length, 1, cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split),
                                .scratch_bytes = self.k * (int64_t)sizeof(uint64_t),
                                .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "heap");
}

const cv_layer_kind cv_topk_layer = {
    .op = &cv_topk_op, .layout_rule = cv_dense_rule, .prepare = prepare};
