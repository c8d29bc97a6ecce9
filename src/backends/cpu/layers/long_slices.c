/* Slices too long for the cache are cut into chunks, whose size does not depend on the threads. One
 * stage sums up each chunk, the next merges those sums, and to standardise a third rescales each
 * chunk. So the input is read from memory at most twice, and threads can share a slice. */
#include <math.h>

#include "backends/cpu/layers/slices.h"
#include "ops/normalize.h"
#include "ops/reduce.h"

enum { CHUNK_FLOATS = 32 * 1024, MIN_CHUNKS = 4 };

typedef struct long_stage long_stage;

/* Some slices of one chunk, from `at`. */
typedef struct {
    cv_point at;
    int64_t first, count, chunk;
    float *folds, *squares; /* the matrix's, as [chunk][slice], and then the merged ones */
} slice_set;

struct long_stage {
    cv_cpu_stage stage;
    cv_statistics layer;
    int64_t chunk_length, chunks;
    int64_t set_slices, sets; /* of a matrix */
    cv_split split;           /* of each set's chunks, or of the sets */
    void (*compute)(const long_stage *self, const cv_frame *frame, slice_set set);
};

static bool standardizes(const cv_statistics *layer) {
    return layer->node->op != &cv_reduce_op;
}

static int64_t set_slices(const cv_statistics *layer) {
    return layer->reduces_rows
               ? cv_ceil_div(layer->slices, cv_ceil_div(layer->slices, CV_MAX_SLICES))
               : 1;
}

bool cv_has_long_slices(const cv_statistics *layer) {
    return layer->length * set_slices(layer) >= MIN_CHUNKS * CHUNK_FLOATS;
}

static int64_t length_of(const long_stage *self, int64_t chunk) {
    return cv_min(self->chunk_length, self->layer.length - chunk * self->chunk_length);
}

static cv_slices chunk_of(const long_stage *self, const cv_view *view, const cv_frame *frame,
                          slice_set set) {
    return cv_slices_at(&self->layer, view, frame, set.at, set.count, length_of(self, set.chunk));
}

static void sum_up_chunk(const long_stage *self, const cv_frame *frame, slice_set set) {
    cv_slices from = chunk_of(self, &self->layer.input, frame, set);
    int64_t own = set.chunk * self->layer.slices + set.first;
    if (standardizes(&self->layer))
        cv_take_moments(frame->kernels, &from, set.folds + own, set.squares + own);
    else
        cv_reduce_slices(frame->kernels, self->layer.node, &from, set.folds + own);
}

/* Of the slices from `first` up to `end` together, from the means of their chunks. */
static double merged_mean(const long_stage *self, slice_set set, int64_t first, int64_t end) {
    double sum = 0;
    for (int64_t chunk = 0; chunk < self->chunks; chunk++)
        for (int64_t i = first; i < end; i++)
            sum += (double)length_of(self, chunk) * set.folds[chunk * self->layer.slices + i];
    return sum / ((double)self->layer.length * (double)(end - first));
}

static void merge_folds(const long_stage *self, const cv_frame *frame, slice_set set) {
    float folds[CV_MAX_SLICES];
    if (cv_is_mean(self->layer.node))
        for (int64_t i = 0; i < set.count; i++)
            folds[i] = (float)merged_mean(self, set, set.first + i, set.first + i + 1);
    else
        frame->kernels->fold(
            cv_reduction_fold(self->layer.node),
            &(cv_slices){set.folds + set.first, set.count, 1, self->chunks, self->layer.slices},
            NULL, folds);
    cv_finish_reduction(&self->layer, frame, set.at, set.count, folds);
}

/* Gives each slice of the group that starts at `first` the group's mean, and the reciprocal of its
 * deviation. */
static void merge_group(const long_stage *self, slice_set set, int64_t first) {
    int64_t slices = self->layer.slices, end = first + self->layer.group_slices;
    double count = (double)self->layer.length * (double)self->layer.group_slices;
    double mean = merged_mean(self, set, first, end), squares = 0;
    for (int64_t chunk = 0; chunk < self->chunks; chunk++) {
        for (int64_t i = first; i < end; i++) {
            double distance = set.folds[chunk * slices + i] - mean;
            squares += set.squares[chunk * slices + i] +
                       (double)length_of(self, chunk) * distance * distance;
        }
    }
    double epsilon = ((const cv_normalize_attrs *)self->layer.node->attrs)->epsilon;
    float scale = (float)(1 / sqrt(squares / count + epsilon));
    for (int64_t i = first; i < end; i++) {
        set.folds[self->chunks * slices + i] = (float)mean;
        set.squares[self->chunks * slices + i] = scale;
    }
}

static void merge_moments(const long_stage *self, const cv_frame *frame, slice_set set) {
    (void)frame;
    int64_t size = self->layer.group_slices;
    for (int64_t first = cv_round_up(set.first, size); first < set.first + set.count; first += size)
        merge_group(self, set, first);
}

static void rescale_chunk(const long_stage *self, const cv_frame *frame, slice_set set) {
    static const float zeros[CV_MAX_SLICES];
    cv_slices from = chunk_of(self, &self->layer.input, frame, set);
    cv_slices to = chunk_of(self, &self->layer.output, frame, set);
    int64_t merged = self->chunks * self->layer.slices + set.first;
    frame->kernels->rescale(&(cv_rescaling){false, set.folds + merged, set.squares + merged, zeros},
                            &from, &to);
    cv_finish_normalized(&self->layer, frame, set.at, &to);
}

static int64_t matrix_floats(const long_stage *self) {
    return 2 * (self->chunks + 1) * self->layer.slices;
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const long_stage *self = (const long_stage *)stage;
    cv_range all = cv_split_piece(&self->split, index).rows;
    int64_t chunks = self->split.rows / (self->layer.matrices * self->sets);
    for (int64_t i = all.first; i < all.end; i++) {
        int64_t number = i / chunks, slice = number % self->sets * self->set_slices;
        int64_t matrix = number / self->sets, start = i % chunks * self->chunk_length;
        float *folds = (float *)frame->shared + matrix * matrix_floats(self);
        self->compute(self, frame,
                      (slice_set){self->layer.reduces_rows ? (cv_point){matrix, start, slice}
                                                           : (cv_point){matrix, slice, start},
                                  slice, cv_min(self->set_slices, self->layer.slices - slice),
                                  i % chunks, folds, folds + matrix_floats(self) / 2});
    }
}

static cv_status add_stage(cv_cpu_plan *plan, long_stage self, int64_t chunks, double cost) {
    self.split = cv_split_work(plan->cpu,
                               (cv_work){self.layer.matrices * self.sets * chunks, 1, cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "fold in chunks");
}

cv_status cv_prepare_long_slices(cv_cpu_plan *plan, const cv_statistics *layer) {
    long_stage self = {.layer = *layer, .set_slices = set_slices(layer), .compute = sum_up_chunk};
    self.sets = cv_ceil_div(layer->slices, self.set_slices);
    self.chunk_length = cv_round_up(CHUNK_FLOATS / self.set_slices, plan->cpu->kernels->lanes);
    self.chunks = cv_ceil_div(layer->length, self.chunk_length);
    double cost = (double)(length_of(&self, 0) * self.set_slices) / 4;
    plan->current->shared_bytes =
        cv_whole_cache_lines(layer->matrices * matrix_floats(&self) * (int64_t)sizeof(float));
    CV_TRY(add_stage(plan, self, self.chunks, cost));

    self.compute = standardizes(layer) ? merge_moments : merge_folds;
    CV_TRY(add_stage(plan, self, 1, 8 * (double)(self.chunks * self.set_slices)));
    self.compute = rescale_chunk;
    return standardizes(layer) ? add_stage(plan, self, self.chunks, cost) : CONVOLT_OK;
}
