#include "backends/cpu/layers/staging.h"

#include <wchar.h>

#include "backends/cpu/layers/requantizer.h"

enum { ROUNDING_FLOATS = 4096 };

_Static_assert(sizeof(wchar_t) == sizeof(float), "padding is written by wmemset");

/* The input cells that are copied along one axis: `count` runs of `length` cells, `step` apart. */
typedef struct {
    int64_t first, count, run_distance, length, step;
    int64_t cell_step, tap_step; /* within the copy */
} runs;

typedef struct {
    const cv_direct *direct;
    const cv_frame *frame;
    cv_point at; /* for the prologue */
    int64_t channels, words;
    float *unrounded;
    uint32_t padding; /* a word of it */
} copier;

/* One stretch of the input, or else a run for each tap if strides or dilation leave wide gaps. */
static runs runs_for(const cv_axis *axis, cv_range cells) {
    int64_t count = cv_range_size(cells), first = cv_input_cell(axis, cells.first, 0);
    int64_t span = cv_input_span(axis, count);
    if (span <= count * axis->kernel)
        return (runs){first, 1, 0, span, 1, axis->stride, axis->dilation};
    return (runs){first, axis->kernel, axis->dilation, count, axis->stride, 1, count};
}

static int64_t cell_count(const runs *along) {
    return along->count * along->length;
}

static int64_t input_cell(const runs *along, int64_t index) {
    return along->first + index / along->length * along->run_distance +
           index % along->length * along->step;
}

static int64_t unrounded_floats(const cv_direct *direct) {
    return direct->word != CV_FLOAT_WORD
               ? cv_round_up(direct->groups * direct->channels, ROUNDING_FLOATS)
               : 0;
}

int64_t cv_staging_bytes(const cv_direct *direct, const cv_cell_box *box) {
    int64_t words = direct->groups * cv_group_words(direct);
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        runs along = runs_for(&direct->axes[i], box->cells[i]);
        words *= cell_count(&along);
    }
    return cv_whole_cache_lines((words + unrounded_floats(direct)) * (int64_t)sizeof(float));
}

static void copy_unrounded(const copier *job, const cv_block *from, const cv_area *to) {
    const cv_formula *prologue = &job->direct->prologue;
    bool readable = from->storage == CV_FLOAT32 && from->column_stride == 1;
    if (!readable || prologue->rest.count == 0)
        job->frame->kernels->copy(from, to);
    cv_formula_apply(prologue, job->frame, job->at, 0, readable ? from : NULL, to);
}

/* Words of four bytes, from up to four planes. */
static void join_planes(const copier *job, cv_block from, int64_t count, float *to) {
    cv_stacking planes = {.result = {to, count, 1, count}};
    for (int64_t i = 0; i < job->channels; i++)
        planes.lines[i] = (const uint8_t *)from.data + i * from.column_stride;
    job->frame->kernels->stack_bytes(&planes);
}

/* What follows a group's last channel in its word meets a weight of zero, so it may be anything. */
static void copy_bytes(const copier *job, cv_block from, int64_t count, float *to) {
    const cv_kernels *kernels = job->frame->kernels;
    const cv_direct *direct = job->direct;
    int64_t each = cv_word_channels(direct->word), run = job->channels;
    if (direct->groups == 1 && from.row_stride == 1 && count <= ROUNDING_FLOATS &&
        run <= cv_word_channels(CV_BYTE_WORD)) {
        join_planes(job, from, count, direct->word == CV_BYTE_WORD ? to : job->unrounded);
        if (direct->word == CV_BYTE_WORD)
            return;
        from = (cv_block){job->unrounded, sizeof(float), 1, CV_UINT8};
        run = job->words * each;
    } else if (direct->channels % each) {
        run = direct->channels;
    }
    for (int64_t done = 0; done < job->channels; done += run, to += cv_ceil_div(run, each)) {
        cv_integer_area area = {to, job->words * each, count, run};
        if (direct->word == CV_BYTE_WORD)
            kernels->map_bytes(NULL, &from, &area);
        else
            kernels->widen_to_shorts(&from, &area);
        from.data = (const uint8_t *)from.data + run * from.column_stride;
    }
}

static void copy_pixels(const copier *job, cv_block from, int64_t count, float *to) {
    const cv_kernels *kernels = job->frame->kernels;
    if (cv_holds_integers(job->direct->word)) {
        copy_bytes(job, from, count, to);
        return;
    }
    if (job->direct->word == CV_FLOAT_WORD) {
        copy_unrounded(job, &from, &(cv_area){to, job->words, count, job->channels});
        return;
    }
    if (job->direct->prologue.rest.count == 0 &&
        cv_view_is_adjacent_floats(&job->direct->layer.input)) {
        kernels->narrow(&from, job->channels, &(cv_area){to, job->words, count, job->words});
        return;
    }
    int64_t most = cv_max(1, ROUNDING_FLOATS / job->channels);
    for (int64_t done = 0; done < count; done += most) {
        cv_area plain = {job->unrounded, job->channels, cv_min(most, count - done), job->channels};
        cv_block part = from;
        part.data =
            (const char *)from.data + done * from.row_stride * (int64_t)cv_type_size(from.storage);
        copy_unrounded(job, &part, &plain);
        kernels->narrow(&(cv_block){plain.data, plain.pitch, 1, CV_FLOAT32}, job->channels,
                        &(cv_area){to + done * job->words, job->words, plain.rows, job->words});
    }
}

static void clear_pixels(const copier *job, int64_t count, float *to) {
    if (count > 0)
        wmemset((wchar_t *)to, (wchar_t)job->padding, (size_t)(count * job->words));
}

/* `offset` leads from `image` to the line's first pixel. */
static void copy_line(const copier *job, const runs *along, const void *image, int64_t offset,
                      float *to) {
    const cv_axis *axis = &job->direct->axes[CV_WIDTH];
    const cv_view *input = &job->direct->layer.input;
    cv_block from = {NULL, along->step * axis->input_stride, input->column_stride,
                     input->buffer->storage};
    for (int64_t run = 0; run < along->count; run++, to += along->length * job->words) {
        int64_t start = along->first + run * along->run_distance;
        int64_t first = cv_min(cv_ceil_div(cv_max(0, -start), along->step), along->length);
        int64_t end =
            cv_min(cv_ceil_div(cv_max(0, axis->inputs - start), along->step), along->length);
        clear_pixels(job, first, to);
        if (first < end) {
            int64_t element = offset + (start + first * along->step) * axis->input_stride;
            from.data = (const char *)image + element * (int64_t)cv_type_size(from.storage);
            copy_pixels(job, from, end - first, to + first * job->words);
        }
        clear_pixels(job, along->length - end, to + end * job->words);
    }
}

cv_block_source cv_stage_block(const cv_direct *direct, const cv_frame *frame,
                               const cv_image_work *work, const cv_cell_box *box, cv_range groups,
                               float *memory) {
    copier job = {direct,
                  frame,
                  {work->image, 0, groups.first * direct->channels},
                  cv_range_size(groups) * direct->channels,
                  .unrounded = memory};
    job.words = cv_range_size(groups) * cv_group_words(direct);
    if (direct->layer.requantizer)
        job.padding = cv_input_zero(direct->layer.requantizer, frame) *
                      (direct->word == CV_BYTE_WORD ? 0x01010101U : 0x00010001U);
    float *to = memory + unrounded_floats(direct);

    runs along[CV_MAX_SPATIAL];
    cv_block_source source = {.origin = to};
    int64_t stride = job.words;
    for (int i = CV_MAX_SPATIAL - 1; i >= 0; i--) {
        along[i] = runs_for(&direct->axes[i], box->cells[i]);
        source.cell_steps[i] = along[i].cell_step * stride;
        source.tap_steps[i] = along[i].tap_step * stride;
        stride *= cell_count(&along[i]);
    }

    const cv_axis *depth = &direct->axes[CV_DEPTH], *height = &direct->axes[CV_HEIGHT];
    int64_t width = cell_count(&along[CV_WIDTH]);
    for (int64_t i = 0; i < cell_count(&along[CV_DEPTH]); i++) {
        for (int64_t j = 0; j < cell_count(&along[CV_HEIGHT]); j++, to += width * job.words) {
            int64_t z = input_cell(&along[CV_DEPTH], i), y = input_cell(&along[CV_HEIGHT], j);
            if (z < 0 || z >= depth->inputs || y < 0 || y >= height->inputs)
                clear_pixels(&job, width, to);
            else
                copy_line(&job, &along[CV_WIDTH], work->input,
                          z * depth->input_stride + y * height->input_stride +
                              job.at.column * direct->layer.input.column_stride,
                          to);
        }
    }
    return source;
}
