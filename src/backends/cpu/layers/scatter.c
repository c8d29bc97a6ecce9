/* Writing by index. Each thread copies some rows of the data, and then takes the updates to those
 * rows in their order. */
#include "ops/scatter.h"

#include <string.h>

#include "backends/cpu/layers/indices.h"

typedef struct {
    cv_cpu_stage stage;
    const cv_node *node;
    bool adds;
    int64_t row_bytes;
    cv_split split;
} scatter_stage;

/* Of the output's bytes, only those in `own` are this thread's. */
static inline void update_rows(bool adds, int64_t row_bytes, cv_range own, const int64_t *offsets,
                               int64_t count, const char *update, char *output) {
    for (int64_t i = 0; i < count; i++, update += row_bytes) {
        if (offsets[i] < own.first || offsets[i] >= own.end)
            continue;
        if (!adds)
            memcpy(output + offsets[i], update, (size_t)row_bytes);
        for (int64_t j = 0; adds && j < row_bytes / (int64_t)sizeof(float); j++)
            ((float *)(output + offsets[i]))[j] += ((const float *)update)[j];
    }
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const scatter_stage self =
        *(const scatter_stage *)stage; /* a copy, which stores cannot alias */
    cv_value *const *inputs = self.node->inputs;
    const char *data = cv_value_address(inputs[0], frame),
               *update = cv_value_address(inputs[2], frame);
    const int64_t *indices = cv_value_address(inputs[1], frame);
    char *output = cv_value_address(self.node->outputs[0], frame);
    cv_range rows = cv_split_piece(&self.split, index).rows;
    cv_range own = {rows.first * self.row_bytes, rows.end * self.row_bytes};
    memcpy(output + own.first, data + own.first, (size_t)cv_range_size(own));

    for (int64_t left = inputs[1]->shape.dims[0], count = 0; left > 0;
         left -= count, indices += count) {
        int64_t offsets[CV_INDICES_TOGETHER];
        count = cv_min(left, CV_INDICES_TOGETHER);
        if (!cv_resolve_indices(frame, &(cv_block){indices, 0, 1, CV_INT64}, count, self.split.rows,
                                self.row_bytes, NULL, offsets))
            return;
        if (self.row_bytes != sizeof(float))
            update_rows(self.adds, self.row_bytes, own, offsets, count, update, output);
        else if (self.adds)
            update_rows(true, sizeof(float), own, offsets, count, update, output);
        else
            update_rows(false, sizeof(float), own, offsets, count, update, output);
        update += count * self.row_bytes;
    }
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    cv_scatter_kind kind = ((const cv_scatter_attrs *)node->attrs)->kind;
    const cv_value *output = node->outputs[0];
    cv_type storage = output->layout.buffer->storage;
    bool adds = kind == CV_SCATTER_ADD && output->type == CV_FLOAT32;
    if ((kind != CV_SCATTER_REPLACE && !adds) ||
        node->inputs[0]->layout.buffer->storage != storage ||
        node->inputs[2]->layout.buffer->storage != storage)
        return CONVOLT_OK;
    scatter_stage self = {.node = node,
                          .adds = adds,
                          .row_bytes = output->shape.dims[1] * (int64_t)cv_type_size(storage)};
    self.split =
        cv_split_work(plan->cpu, (cv_work){output->shape.dims[0], 1, (double)self.row_bytes / 16, 0,
                                           4 * (double)node->inputs[1]->shape.dims[0]});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "scatter");
}

const cv_layer_kind cv_scatter_layer = {
    .op = &cv_scatter_op, .layout_rule = cv_dense_rule, .prepare = prepare, .checks_types = true};
