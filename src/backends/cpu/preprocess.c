/* Pre-processing of an image, in bands of rows. */
#include <string.h>

#include "backends/cpu/cpu.h"

enum { BAND_ROWS = 16, WIDEST_VECTOR = 16 };

typedef struct {
    const cv_image_job *job;
    const cv_kernels *kernels;
    int first_column;   /* of the target, that the image covers */
    int64_t first_read; /* the first column of the source that they read; even in a video frame */
    cv_resampling row;  /* all that is the same for every row */
    float *scratch;     /* zeroed; for each worker: averages, planes, row weights, a frame's RGB */
    int64_t average_floats, rgb_offset, worker_floats;
} resizer;

static void find_weights(const cv_image_axis *axis, const cv_image_taps *taps, float *weights,
                         int64_t stride) {
    double total = 0;
    for (int tap = 0; tap < taps->count; tap++)
        total += cv_image_tap_weight(axis, taps, tap);
    for (int tap = 0; tap < taps->count; tap++)
        weights[tap * stride] = (float)(cv_image_tap_weight(axis, taps, tap) / total);
}

static int most_taps(const cv_image_axis *axis, int begin, int end) {
    int most = 0;
    for (int position = begin; position < end; position++)
        most = (int)cv_max(most, cv_image_find_taps(axis, position).count);
    return most;
}

/* Spare taps and columns have no weight. */
static cv_status plan_columns(resizer *resizer, cv_region *region) {
    const cv_image_job *job = resizer->job;
    cv_resampling *row = &resizer->row;
    int begin = (int)cv_max(job->x.begin, 0), end = (int)cv_min(job->x.end, job->x.target_size);
    resizer->first_column = begin;
    resizer->first_read = cv_image_find_taps(&job->x, begin).first & (job->chroma.step ? ~1 : ~0);
    row->columns = end - begin;
    row->weight_pitch = cv_round_up(row->columns, WIDEST_VECTOR);
    row->tap_count = most_taps(&job->x, begin, end);
    int32_t *offsets = cv_region_alloc(region, (size_t)row->weight_pitch, sizeof(int32_t));
    float *weights =
        cv_region_alloc(region, (size_t)(row->weight_pitch * row->tap_count), sizeof(float));
    CV_TRY_ALLOC(offsets && weights);
    for (int64_t x = 0; x < row->columns; x++) {
        cv_image_taps taps = cv_image_find_taps(&job->x, begin + (int)x);
        offsets[x] = (int32_t)((taps.first - resizer->first_read) * row->pixel_bytes);
        find_weights(&job->x, &taps, weights + x, row->weight_pitch);
        row->span = offsets[x] + taps.count * row->pixel_bytes;
    }
    row->offsets = offsets;
    row->weights = weights;
    return CONVOLT_OK;
}

/* Writes `count` values of a channel, from `pixel` on. A `step` of 0 repeats one value. */
static void write_run(const cv_image_job *job, int64_t pixel, int channel, const float *values,
                      int64_t step, int64_t count) {
    int64_t stride = job->pixel_stride;
    if (job->type != CV_FLOAT32) {
        for (int64_t i = 0; i < count; i++)
            cv_image_store(job, pixel + i, channel, values[i * step]);
        return;
    }
    float *target = (float *)job->target + pixel * stride + channel * job->channel_stride;
    for (int64_t i = 0; i < count; i++)
        target[i * stride] = values[i * step];
}

/* Points `row` at the source rows of its taps. A video frame's are first converted into `rgb`. */
static void provide_rows(const resizer *resizer, const cv_image_taps *taps, uint32_t *rgb,
                         cv_resampling *row) {
    const cv_image_job *job = resizer->job;
    row->pixels =
        job->pixels + taps->first * job->row_bytes + resizer->first_read * job->pixel_bytes;
    row->row_bytes = job->row_bytes;
    if (!job->chroma.step)
        return;
    int64_t width = row->span / row->pixel_bytes;
    for (int tap = 0; tap < taps->count; tap++) {
        cv_chroma chroma = job->chroma;
        int64_t sample =
            (taps->first + tap) / 2 * chroma.row_bytes + resizer->first_read / 2 * chroma.step;
        chroma.u += sample;
        chroma.v += sample;
        resizer->kernels->convert_yuv(row->pixels + tap * job->row_bytes, &chroma, width,
                                      rgb + tap * width);
    }
    row->pixels = (const uint8_t *)rgb;
    row->row_bytes = row->span;
}

/* The usual input is written in place, and any other by way of the scratch. */
static void resize_row(const resizer *resizer, int y, float *scratch) {
    const cv_image_job *job = resizer->job;
    cv_image_taps taps = cv_image_find_taps(&job->y, y);
    cv_resampling row = resizer->row;
    int64_t width = job->x.target_size, start = y * width;
    int64_t begin = resizer->first_column, end = begin + (taps.count ? row.columns : 0);
    bool in_place = job->type == CV_FLOAT32 && job->channels == 3 && job->pixel_stride == 1;
    float *planes = scratch + resizer->average_floats, *weights = planes + 3 * row.columns;
    if (taps.count) {
        find_weights(&job->y, &taps, weights, 1);
        provide_rows(resizer, &taps, (uint32_t *)(scratch + resizer->rgb_offset), &row);
        row.row_weights = weights;
        row.row_count = taps.count;
        row.averages = scratch;
        row.planes = in_place ? (float *)job->target + start + begin : planes;
        row.plane_pitch = in_place ? job->channel_stride : row.columns;
        resizer->kernels->resample(&row);
    }
    for (int channel = 0; channel < job->channels; channel++) {
        write_run(job, start, channel, &job->fill[channel], 0, begin);
        if (!in_place)
            write_run(job, start + begin, channel, planes + channel * row.columns, 1, end - begin);
        write_run(job, start + end, channel, &job->fill[channel], 0, width - end);
    }
}

static void resize_band(void *context, int64_t band, int worker) {
    const resizer *resizer = context;
    int64_t end = cv_min((band + 1) * BAND_ROWS, resizer->job->y.target_size);
    for (int64_t y = band * BAND_ROWS; y < end; y++)
        resize_row(resizer, (int)y, resizer->scratch + worker * resizer->worker_floats);
}

static cv_status resize(cv_cpu *cpu, const cv_image_job *job, cv_region *region) {
    resizer resizer = {
        .job = job,
        .kernels = cpu->kernels,
        .row = {.pixel_bytes = job->chroma.step ? (int)sizeof(uint32_t) : job->pixel_bytes},
    };
    cv_resampling *row = &resizer.row;
    memcpy(row->mix, job->mix, sizeof row->mix);
    memcpy(row->shift, job->shift, sizeof row->shift);
    CV_TRY(plan_columns(&resizer, region));

    int64_t overreach = (row->tap_count + 4) * row->pixel_bytes;
    int64_t most_rows = most_taps(&job->y, 0, job->y.target_size);
    int64_t rgb_pixels = job->chroma.step ? most_rows * row->span / row->pixel_bytes : 0;
    resizer.average_floats = row->span + overreach;
    resizer.rgb_offset =
        cv_round_up(resizer.average_floats + 3 * row->columns + most_rows, WIDEST_VECTOR);
    resizer.worker_floats = resizer.rgb_offset + cv_round_up(rgb_pixels, WIDEST_VECTOR);
    size_t bytes = (size_t)(resizer.worker_floats * cv_thread_pool_size(cpu->pool)) * sizeof(float);
    resizer.scratch = cv_alloc_data(bytes);
    CV_TRY_ALLOC(resizer.scratch);
    memset(resizer.scratch, 0, bytes);
    cv_parallel_for(cpu->pool, cv_ceil_div(job->y.target_size, BAND_ROWS), resize_band, &resizer);
    cv_free(resizer.scratch);
    return CONVOLT_OK;
}

cv_status cv_cpu_preprocess(cv_backend *backend, const cv_image_job *job, void *stream) {
    (void)stream;
    cv_region region = {0};
    cv_status status = resize((cv_cpu *)backend, job, &region);
    cv_region_free(&region);
    return status;
}
