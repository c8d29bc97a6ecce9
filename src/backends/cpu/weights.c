#include "backends/cpu/weights.h"

#include <string.h>

#include "backends/reference/plain.h"

typedef struct {
    cv_cpu_stage stage;
    const cv_buffer *source;
    cv_weight_layout layout;
    cv_panels panels;
    cv_split split;
} packing;

/* Every panel's width is a multiple of four. */
typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_ints __attribute__((vector_size(16)));
typedef uint32_t four_words __attribute__((vector_size(16)));

static four_words bf16_bits(four_floats values) {
    four_words bits = (four_words)values, is_nan = (four_words)((bits & INT32_MAX) > 0x7f800000);
    return (is_nan & 0x7fc0) | (~is_nan & (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Whether each column is one run of channels with their taps, as a convolution stores it. */
static bool is_one_run(const cv_weight_layout *layout) {
    return layout->taps.depth == 1 && layout->taps.strides[0] == 1 &&
           layout->channel_stride == layout->taps.counts[0];
}

/* Fills `lines` with a line for each channel and tap, in that order. */
static void read_panel(const packing *job, const cv_frame *frame, cv_panel panel, float *lines) {
    const cv_weight_layout *layout = &job->layout;
    int64_t taps = cv_loops_count(&layout->taps), columns = cv_range_size(panel.columns);
    int64_t size = (int64_t)cv_type_size(job->source->storage);
    int64_t offset = layout->offset + cv_loops_offset(&layout->groups, panel.group) +
                     panel.columns.first * layout->column_stride;
    const char *start =
        (char *)cv_buffer_address(job->source, frame->run, frame->arena) + offset * size;
    if (columns < panel.width)
        memset(lines, 0, (size_t)(taps * layout->channels * panel.width) * sizeof(float));

    cv_block from = {start, 1, layout->column_stride, job->source->storage};
    if (is_one_run(layout)) {
        frame->kernels->copy(&from,
                             &(cv_area){lines, panel.width, taps * layout->channels, columns});
        return;
    }
    from.row_stride = layout->channel_stride;
    for (int64_t tap = 0; tap < taps; tap++) {
        from.data = start + cv_loops_offset(&layout->taps, tap) * size;
        frame->kernels->copy(&from, &(cv_area){lines + tap * panel.width, taps * panel.width,
                                               layout->channels, columns});
    }
}

/* Takes the zero points from a panel's weights, and sums its columns. */
static void centre_lines(const packing *job, cv_panel panel, four_floats *lines, int32_t *sums) {
    const cv_tensor *given = job->layout.zeros;
    four_floats zeros[CV_MAX_PANEL_COLUMNS / 4] = {0}, totals[CV_MAX_PANEL_COLUMNS / 4] = {0};
    for (int64_t i = 0; given && i < cv_range_size(panel.columns); i++) {
        int64_t column = cv_first_column(&job->panels, panel) + i;
        zeros[i / 4][i % 4] = (float)cv_tensor_real(given, column % cv_shape_count(&given->shape));
    }
    /* The totals are exact, within CV_MAX_QUANTIZED_DEPTH. */
    for (int64_t left = cv_loops_count(&job->layout.taps) * job->layout.channels; left > 0; left--)
        for (int64_t i = 0; i < panel.width / 4; i++)
            totals[i] += *lines++ -= zeros[i];
    for (int64_t i = 0; i < panel.width; i++)
        sums[i] = (int32_t)totals[i / 4][i % 4];
}

/* Makes one line of words from `count` lines of floats that lie `step` apart. */
static void join_lines(cv_word word, const float *from, int64_t count, int64_t step, int64_t width,
                       float *line) {
    int bits = 32 / (int)cv_word_channels(word);
    for (int64_t i = 0; i < width; i += 4) {
        four_words words = {0};
        for (int part = 0; part < count; part++) {
            four_floats values = *(const four_floats *)(from + part * step + i);
            four_words own = word == CV_BF16_WORD
                                 ? bf16_bits(values)
                                 : (four_words) __builtin_convertvector(values, four_ints);
            words |= (own & ((1U << bits) - 1)) << part * bits;
        }
        memcpy(line + i, &words, sizeof words);
    }
}

static void order_lines(const packing *job, const float *lines, int64_t width, float *to) {
    const cv_weight_layout *layout = &job->layout;
    int64_t taps = cv_loops_count(&layout->taps), each = cv_word_channels(layout->word);
    const float *end = to + job->panels.depth * width;
    for (int64_t tap = 0; tap < taps; tap++) {
        for (int64_t c = 0; c < layout->channels; c += each, to += width) {
            const float *line = lines + (c * taps + tap) * width;
            if (layout->word == CV_FLOAT_WORD)
                memcpy(to, line, (size_t)width * sizeof(float));
            else
                join_lines(layout->word, line, cv_min(each, layout->channels - c), taps * width,
                           width, to);
        }
    }
    memset(to, 0, (size_t)(end - to) * sizeof(float));
}

static void pack_panels(const cv_cpu_stage *stage, const cv_frame *frame, int64_t piece,
                        void *scratch) {
    const packing *job = (const packing *)stage;
    const cv_panels *panels = &job->panels;
    float *packed = (float *)cv_panels_data(panels, frame);
    cv_range range = cv_split_piece(&job->split, piece).rows;
    for (int64_t i = range.first; i < range.end; i++) {
        cv_panel panel = cv_panel_at(panels, i);
        read_panel(job, frame, panel, stage->scratch_bytes ? scratch : packed + panel.offset);
        if (cv_holds_integers(job->layout.word))
            centre_lines(job, panel, scratch,
                         (int32_t *)cv_column_sums(panels, cv_loops_count(&job->layout.groups)) +
                             cv_padded_column(panels, panel));
        if (stage->scratch_bytes)
            order_lines(job, scratch, panel.width, packed + panel.offset);
    }
}

typedef struct {
    const packing *job;
    cv_frame frame;
    char *scratch;
} constant_packing;

static void pack_constant_piece(void *context, int64_t piece, int worker) {
    const constant_packing *work = context;
    const cv_cpu_stage *stage = &work->job->stage;
    pack_panels(stage, &work->frame, piece, work->scratch + worker * stage->scratch_bytes);
}

cv_status cv_hold_weights(cv_cpu_plan *plan, uint64_t key, void ***data) {
    cv_held_weights *held = cv_region_alloc(&plan->region, 1, sizeof *held);
    CV_TRY_ALLOC(held);
    CV_TRY(cv_weight_cache_acquire(&plan->cpu->weights, key, &held->packed));
    held->next = plan->held;
    plan->held = held;
    *data = &held->packed->data;
    return CONVOLT_OK;
}

static int64_t packed_bytes(const packing *job) {
    const cv_panels *panels = &job->panels;
    int64_t lines = panels->depth + cv_holds_integers(job->layout.word);
    return cv_loops_count(&job->layout.groups) * panels->vectors * panels->lanes * lines *
           (int64_t)sizeof(float);
}

static int64_t panel_bytes(const packing *job) {
    int64_t lines = cv_loops_count(&job->layout.taps) * job->layout.channels;
    return cv_whole_cache_lines(lines * cv_panel_at(&job->panels, 0).width *
                                (int64_t)sizeof(float));
}

/* Whether nothing else can read the constant, and each panel would take the very bytes that its
 * columns have now. New memory is slow to touch. */
static bool packs_in_place(const cv_value *value, const packing *job) {
    const cv_tensor *tensor = value->constant;
    const cv_weight_layout *layout = &job->layout;
    bool exclusive =
        tensor && tensor->references == 1 && !tensor->data_owner && cv_value_only_user(value);
    bool in_order =
        (is_one_run(layout) || (layout->taps.depth == 0 && layout->channel_stride == 1)) &&
        layout->column_stride == job->panels.depth;
    return exclusive && in_order && tensor->type == CV_FLOAT32 && layout->word == CV_FLOAT_WORD &&
           layout->columns % job->panels.lanes == 0 &&
           (size_t)packed_bytes(job) == cv_tensor_bytes(tensor);
}

static cv_status fill_constant(cv_cpu *cpu, packing *job, bool in_place, void **data) {
    cv_tensor *tensor = job->source->constant;
    if (in_place)
        job->stage.scratch_bytes = panel_bytes(job);
    size_t scratch_bytes = (size_t)(job->stage.scratch_bytes * cv_thread_pool_size(cpu->pool));
    constant_packing work = {job, {.kernels = cpu->kernels}, cv_alloc_data(scratch_bytes)};
    CV_TRY_ALLOC(work.scratch);
    job->panels.constant = *data =
        in_place ? tensor->data : cv_alloc_data((size_t)packed_bytes(job));
    if (*data)
        cv_parallel_for(cpu->pool, job->stage.pieces, pack_constant_piece, &work);
    cv_free(work.scratch);
    CV_TRY_ALLOC(*data);
    if (in_place)
        tensor->data = NULL;
    return CONVOLT_OK;
}

static cv_status pack_constant(cv_cpu_plan *plan, const cv_value *value, packing *job) {
    uint64_t id = job->source->constant->id;
    job->panels.key =
        cv_hash(cv_hash(CV_HASH_SEED, &id, sizeof id), &job->layout, sizeof job->layout);
    void **data = NULL;
    CV_TRY(cv_hold_weights(plan, job->panels.key, &data));
    job->panels.constant = *data;
    return *data ? CONVOLT_OK : fill_constant(plan->cpu, job, packs_in_place(value, job), data);
}

cv_status cv_pack_weights(cv_cpu_plan *plan, const cv_value *value, const cv_weight_layout *layout,
                          cv_panels *panels) {
    int64_t lanes = plan->cpu->kernels->lanes, taps = cv_loops_count(&layout->taps);
    int64_t vectors = cv_ceil_div(layout->columns, lanes), groups = cv_loops_count(&layout->groups);
    int64_t words = cv_ceil_div(layout->channels, cv_word_channels(layout->word));
    packing job = {.source = value->layout.buffer, .layout = *layout};
    job.layout.offset += value->layout.offset;
    job.panels = (cv_panels){.count = cv_ceil_div(vectors, layout->panel_vectors),
                             .columns = layout->columns,
                             .vectors = vectors,
                             .lanes = lanes,
                             .depth = cv_round_up(taps * words, cv_max(1, layout->depth_granule))};

    job.split = cv_split_work(plan->cpu, (cv_work){groups * job.panels.count, 1,
                                                   .cell_cost = (double)panel_bytes(&job) / 8});
    job.stage = (cv_cpu_stage){.pieces = cv_split_count(&job.split), .compute = pack_panels};
    if (layout->word != CV_FLOAT_WORD || (taps > 1 && layout->channels > 1))
        job.stage.scratch_bytes = panel_bytes(&job);

    if (job.source->home == CV_IN_CONSTANT) {
        CV_TRY(pack_constant(plan, value, &job));
    } else {
        job.panels.shared_offset = plan->current->shared_bytes;
        plan->current->shared_bytes += cv_whole_cache_lines(packed_bytes(&job));
        CV_TRY(cv_add_stage(plan, &job.stage, sizeof job, NULL));
    }
    *panels = job.panels;
    return CONVOLT_OK;
}

cv_status cv_pack_vector(cv_cpu_plan *plan, const cv_value *value, cv_panels *panels) {
    *panels = (cv_panels){0};
    if (!value)
        return CONVOLT_OK;
    int64_t count = value->shape.dims[0];
    cv_weight_layout layout = {.columns = count,
                               .column_stride = value->layout.strides[0],
                               .channels = 1,
                               .panel_vectors = count};
    return cv_pack_weights(plan, value, &layout, panels);
}
