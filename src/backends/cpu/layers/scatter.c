/* Writing by index. Each thread copies some rows of the data, and then takes the updates to those
 * rows in their order. A first stage lets it skip the chunks of updates that miss its rows. */
#include "ops/scatter.h"

#include <string.h>

#include "backends/cpu/layers/indices.h"

typedef struct {
    cv_cpu_stage stage;
    const cv_node *node;
    bool adds;
    bool skips_chunks; /* the frame's shared memory has the range of bytes that each one reaches */
    int64_t rows, row_bytes, updates;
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

/* Returns how many offsets the chunk has, or 0 if an index is out of range. */
static int64_t find_offsets(const scatter_stage *self, const cv_frame *frame, int64_t chunk,
                            int64_t *offsets) {
    const int64_t *indices = cv_value_address(self->node->inputs[1], frame);
    int64_t first = chunk * CV_INDICES_TOGETHER,
            count = cv_min(self->updates - first, CV_INDICES_TOGETHER);
    return cv_resolve_indices(frame, &(cv_block){indices + first, 0, 1, CV_INT64}, count,
                              self->rows, self->row_bytes, NULL, offsets)
               ? count
               : 0;
}

static void find_reaches(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                         void *scratch) {
    (void)scratch;
    const scatter_stage *self = (const scatter_stage *)stage;
    cv_range chunks = cv_split_piece(&self->split, index).rows;
    for (int64_t chunk = chunks.first; chunk < chunks.end; chunk++) {
        int64_t offsets[CV_INDICES_TOGETHER], count = find_offsets(self, frame, chunk, offsets);
        cv_range *reach = (cv_range *)frame->shared + chunk;
        frame->kernels->bound(offsets, count, &reach->first, &reach->end);
    }
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const scatter_stage self =
        *(const scatter_stage *)stage; /* a copy, which stores cannot alias */
    cv_value *const *inputs = self.node->inputs;
    const char *data = cv_value_address(inputs[0], frame),
               *updates = cv_value_address(inputs[2], frame);
    const cv_range *reaches = (const cv_range *)frame->shared;
    char *output = cv_value_address(self.node->outputs[0], frame);
    cv_range rows = cv_split_piece(&self.split, index).rows;
    cv_range own = {rows.first * self.row_bytes, rows.end * self.row_bytes};
    memcpy(output + own.first, data + own.first, (size_t)cv_range_size(own));

    for (int64_t chunk = 0; chunk * CV_INDICES_TOGETHER < self.updates; chunk++) {
        if (self.skips_chunks &&
            (reaches[chunk].end <= own.first || reaches[chunk].first >= own.end))
            continue;
        int64_t offsets[CV_INDICES_TOGETHER], count = find_offsets(&self, frame, chunk, offsets);
        const char *update = updates + chunk * CV_INDICES_TOGETHER * self.row_bytes;
        if (self.row_bytes != sizeof(float))
            update_rows(self.adds, self.row_bytes, own, offsets, count, update, output);
        else if (self.adds)
            update_rows(true, sizeof(float), own, offsets, count, update, output);
        else
            update_rows(false, sizeof(float), own, offsets, count, update, output);
    }
}

static cv_status add_reach_stage(cv_cpu_plan *plan, scatter_stage self) {
    int64_t chunks = cv_ceil_div(self.updates, CV_INDICES_TOGETHER);
    plan->current->shared_bytes = cv_whole_cache_lines(chunks * (int64_t)sizeof(cv_range));
    self.split = cv_split_work(plan->cpu, (cv_work){chunks, 1, CV_INDICES_TOGETHER, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = find_reaches};
    return cv_add_stage(plan, &self.stage, sizeof self, NULL);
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
                          .rows = output->shape.dims[0],
                          .updates = node->inputs[1]->shape.dims[0],
                          .row_bytes = output->shape.dims[1] * (int64_t)cv_type_size(storage)};
    self.split = cv_split_work(plan->cpu, (cv_work){self.rows, 1, (double)self.row_bytes / 16, 0,
                                                    4 * (double)self.updates});
    self.skips_chunks = cv_split_count(&self.split) > 1 && self.updates > CV_INDICES_TOGETHER;
    if (self.skips_chunks)
        CV_TRY(add_reach_stage(plan, self));
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "scatter");
}

const cv_layer_kind cv_scatter_layer = {
    .op = &cv_scatter_op, .layout_rule = cv_dense_rule, .prepare = prepare, .checks_types = true};
