/* Runs consecutive layers over one band of lines at a time, so that the values between them never
 * leave the L2 cache. Each such value has a window of lines that slides down the image. */
#include "backends/cpu/layers/chain.h"

#include <string.h>

#include "backends/cpu/layers/conv.h"
#include "ops/pool.h"

enum {
    /* Shares of the L2 cache, in percent. */
    MIN_VALUE_SHARE = 25, /* on one thread, smaller values stay in cache anyway */
    MAX_WEIGHT_SHARE = 25,
    WINDOW_SHARE = 50,            /* all of a chain's together */
    MIN_SHARED_BYTES = 16 * 1024, /* smaller values are seldom shared among threads */
    HANDOVER_COST = 1250,         /* cycles for each thread, to pass a value between their caches */
    MIN_BAND_LINES = 4,
    MAX_BAND_LINES = 16,
};

/* The share of the work that threads may repeat where their strips meet, besides what is saved. */
#define MAX_REPEATED_WORK 0.05

typedef struct {
    const cv_image_layer *layer;
    cv_axis y;
    int64_t width, line_bytes; /* of the output */
    int64_t window_offset;
} member;

typedef struct {
    cv_cpu_stage stage;
    member members[CV_MAX_CHAIN];
    int count;
    int64_t band_lines, window_bytes;
    cv_split split;
} chain;

/* Moves a window on to the lines `needed`, and returns those that it does not hold yet. */
static cv_range slide_window(const member *owner, char *windows, cv_range *held, cv_range needed) {
    if (needed.first == needed.end)
        return needed;
    char *window = windows + owner->window_offset;
    int64_t kept = cv_max(0, held->end - needed.first);
    if (kept > 0 && needed.first > held->first)
        memmove(window, window + (needed.first - held->first) * owner->line_bytes,
                (size_t)(kept * owner->line_bytes));
    *held = needed;
    return (cv_range){needed.first + kept, needed.end};
}

static void compute_strip(const chain *self, const cv_frame *frame, int64_t image, cv_range strip,
                          char *windows) {
    int last = self->count - 1;
    cv_point origin = {.matrix = image};
    cv_range held[CV_MAX_CHAIN] = {{0}}, fresh[CV_MAX_CHAIN];
    for (int64_t line = strip.first; line < strip.end; line += self->band_lines) {
        fresh[last] = (cv_range){line, cv_min(line + self->band_lines, strip.end)};
        for (int i = last - 1; i >= 0; i--)
            fresh[i] = slide_window(&self->members[i], windows, &held[i],
                                    cv_cells_read(&self->members[i + 1].y, fresh[i + 1]));

        cv_image_work work = {.image = image, .scratch = windows + self->window_bytes};
        work.input = cv_view_address(&self->members[0].layer->input, frame, origin);
        for (int i = 0; i <= last; i++, work.input = work.output) {
            const member *next = &self->members[i];
            work.output =
                i == last
                    ? cv_view_address(&next->layer->output, frame, origin)
                    : (void *)(windows + next->window_offset - held[i].first * next->line_bytes);
            work.pixels = (cv_range){fresh[i].first * next->width, fresh[i].end * next->width};
            work.parts = (cv_range){0, next->layer->work.parts};
            if (work.pixels.first < work.pixels.end)
                next->layer->compute(next->layer, frame, &work);
        }
    }
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const chain *self = (const chain *)stage;
    cv_range lines = cv_split_piece(&self->split, index).rows, strip;
    while (lines.first < lines.end) {
        int64_t image = cv_take_matrix(&lines, self->members[self->count - 1].y.outputs, &strip);
        compute_strip(self, frame, image, strip, scratch);
    }
}

static int64_t element_bytes(const cv_value *value) {
    return cv_type_size(value->type) == 1 ? 1 : (int64_t)sizeof(float);
}

static member describe_member(const cv_node *node) {
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    const cv_value *output = node->outputs[0];
    int64_t pitch =
        cv_max(cv_layout_pitch(&output->layout, &output->shape, 1), output->shape.dims[1]);
    int64_t width = axes[CV_WIDTH].outputs;
    return (member){NULL, axes[CV_HEIGHT], width, width * pitch * element_bytes(output), 0};
}

/* Places the windows for bands of this many lines. */
static void place_windows(chain *self, int64_t band_lines) {
    self->band_lines = band_lines;
    self->window_bytes = 0;
    int64_t lines = band_lines;
    for (int i = self->count - 2; i >= 0; i--) {
        member *owner = &self->members[i];
        lines = cv_min(cv_input_span(&self->members[i + 1].y, lines), owner->y.outputs);
        owner->window_offset = self->window_bytes;
        self->window_bytes += cv_whole_cache_lines(lines * owner->line_bytes);
    }
}

static void describe_chain(cv_node *const *nodes, int count, chain *self) {
    self->count = count;
    for (int i = 0; i < count; i++)
        self->members[i] = describe_member(nodes[i]);
}

/* 0 if not even the lowest fit. */
static int tallest_bands(const cv_cpu *cpu, chain *self) {
    for (int lines = MAX_BAND_LINES; lines >= MIN_BAND_LINES; lines -= 2) {
        place_windows(self, lines);
        if (self->window_bytes <= cv_cache_share(cpu, WINDOW_SHARE))
            return lines;
    }
    return 0;
}

static double line_cost(const cv_node *node, const member *self) {
    const cv_shape *shape = &node->outputs[0]->shape;
    double operations = node->op->arithmetic ? node->op->arithmetic(node) : 0;
    return (operations * (double)element_bytes(node->inputs[0]) / 256 +
            (double)cv_shape_count(shape) / 4) /
           (double)(shape->dims[0] * self->y.outputs);
}

/* A row is a line of the last layer, and each piece pays for the lines above its first. */
static cv_work chain_work(const chain *self, cv_node *const *nodes) {
    cv_work work = {nodes[0]->outputs[0]->shape.dims[0] * self->members[self->count - 1].y.outputs,
                    1, 0, 0, 0};
    int64_t lines = 1, step = 1;
    for (int i = self->count - 1; i >= 0; i--) {
        const member *next = &self->members[i];
        double cost = line_cost(nodes[i], next);
        work.cell_cost += (double)step * cost;
        work.part_cost += (double)cv_max(0, lines - step) * cost;
        lines = cv_min(cv_input_span(&next->y, lines), next->y.inputs);
        step = cv_min(step * next->y.stride, next->y.inputs);
    }
    return work;
}

static bool is_worth_running(const cv_cpu *cpu, cv_node *const *nodes, int count) {
    chain self;
    describe_chain(nodes, count, &self);
    if (!tallest_bands(cpu, &self))
        return false;
    cv_work work = chain_work(&self, nodes);
    int threads = cv_thread_pool_size(cpu->pool);
    double share = (double)work.rows / threads * work.cell_cost;
    double piece = (double)cv_ceil_div(work.rows, threads) * work.cell_cost + work.part_cost;
    double saved = (double)HANDOVER_COST * threads * (count - 1);
    return threads == 1 || piece <= share * (1 + MAX_REPEATED_WORK) + saved;
}

static int64_t stored_bytes(const cv_value *value) {
    return cv_shape_count(&value->shape) * element_bytes(value);
}

static bool is_favoured(const cv_cpu *cpu, cv_node *const *nodes, int count) {
    bool alone = cv_thread_pool_size(cpu->pool) == 1;
    int64_t least_bytes = alone ? cv_cache_share(cpu, MIN_VALUE_SHARE) : MIN_SHARED_BYTES;
    int64_t weight_bytes = 0;
    for (int i = 0; i < count; i++) {
        if (i > 0 && stored_bytes(nodes[i]->inputs[0]) < least_bytes)
            return false;
        weight_bytes += nodes[i]->op != &cv_pool_op ? stored_bytes(nodes[i]->inputs[1]) : 0;
    }
    /* Of the chains that can run, the one that leaves the least to be written out. */
    for (int length = 2; length < count; length++)
        if (stored_bytes(nodes[length - 1]->outputs[0]) <
                stored_bytes(nodes[count - 1]->outputs[0]) &&
            is_worth_running(cpu, nodes, length))
            return false;
    return weight_bytes <= cv_cache_share(cpu, MAX_WEIGHT_SHARE) &&
           is_worth_running(cpu, nodes, count);
}

/* The tiling is the lines of a band. */
void cv_list_chains(const cv_cpu *cpu, cv_node *const *nodes, int count, cv_candidates *list) {
    for (int i = 0; i < count; i++)
        if (nodes[i]->input_count == 0 || nodes[i]->inputs[0]->shape.rank != 4 ||
            !cv_has_image_layer(cpu, nodes[i]))
            return;
    chain self;
    describe_chain(nodes, count, &self);
    int lines = tallest_bands(cpu, &self);
    bool favoured = is_favoured(cpu, nodes, count);
    if (favoured || (lines > 0 && list->is_thorough))
        cv_offer(list, &(cv_candidate){"bands", {lines}, .is_favoured = favoured});
    if (lines / 2 >= MIN_BAND_LINES && list->is_thorough)
        cv_offer(list, &(cv_candidate){"bands", .tiling = {lines / 2}});
}

cv_status cv_prepare_chain(cv_cpu_plan *plan, const cv_plan_task *task) {
    chain self = {.stage.compute = compute_piece};
    describe_chain(task->nodes, task->node_count, &self);
    place_windows(&self, task->choice.tiling[0]);
    plan->choice = NULL; /* each layer runs in its usual way */
    for (int i = 0; i < self.count; i++) {
        cv_image_layer *layer = NULL;
        CV_TRY(cv_create_image_layer(plan, task->nodes[i], &layer));
        self.members[i].layer = layer;
        self.stage.scratch_bytes = cv_max(self.stage.scratch_bytes, layer->scratch_bytes);
    }
    self.stage.scratch_bytes += self.window_bytes;
    self.split = cv_split_work(plan->cpu, chain_work(&self, task->nodes));
    self.stage.pieces = cv_split_count(&self.split);
    return cv_add_stage(plan, &self.stage, sizeof self, "bands");
}
