#include "image/image.h"

#include <math.h>

#include "base/numbers.h"

cv_image_taps cv_image_find_taps(const cv_image_axis *axis, int position) {
    if (position < axis->begin || position >= axis->end)
        return (cv_image_taps){0};
    double centre = ((double)(position - axis->begin) + 0.5) * axis->step;
    int64_t first = cv_max((int64_t)floor(centre - axis->reach + 0.5), 0);
    int64_t end = cv_min((int64_t)floor(centre + axis->reach + 0.5), axis->source_size);
    return (cv_image_taps){(int)first, (int)(end - first), centre};
}

double cv_image_tap_weight(const cv_image_axis *axis, const cv_image_taps *taps, int tap) {
    return axis->reach - fabs(taps->first + tap + 0.5 - taps->centre);
}

/* The first three bytes of a pixel of the source. A grey one has zeros for the last two. */
static void read_pixel(const cv_image_job *job, int x, int y, uint8_t bytes[3]) {
    const uint8_t *pixel = job->pixels + y * job->row_bytes + (int64_t)x * job->pixel_bytes;
    const cv_chroma *chroma = &job->chroma;
    if (!chroma->step) {
        for (int byte = 0; byte < 3; byte++)
            bytes[byte] = byte < job->pixel_bytes ? pixel[byte] : 0;
        return;
    }
    int64_t sample = y / 2 * chroma->row_bytes + (int64_t)(x / 2) * chroma->step;
    uint32_t rgb = cv_yuv_to_rgb(&chroma->matrix, *pixel, chroma->u[sample], chroma->v[sample]);
    for (int byte = 0; byte < 3; byte++)
        bytes[byte] = (uint8_t)(rgb >> 8 * byte);
}

void cv_image_store(const cv_image_job *job, int64_t pixel, int channel, double value) {
    cv_tensor target = {.type = job->type, .data = job->target};
    if (job->type == CV_UINT8)
        value = fmin(fmax(value + 0.5, 0), UINT8_MAX);
    cv_tensor_set_real(&target, pixel * job->pixel_stride + channel * job->channel_stride, value);
}

static double evaluate_channel(const cv_image_job *job, const cv_image_taps *rows,
                               const cv_image_taps *columns, int channel) {
    if (!rows->count || !columns->count)
        return job->fill[channel];
    double sum = 0, total_weight = 0;
    for (int row = 0; row < rows->count; row++)
        for (int column = 0; column < columns->count; column++) {
            uint8_t pixel[3];
            read_pixel(job, columns->first + column, rows->first + row, pixel);
            double weight = cv_image_tap_weight(&job->y, rows, row) *
                            cv_image_tap_weight(&job->x, columns, column);
            for (int byte = 0; byte < 3; byte++)
                sum += weight * job->mix[channel][byte] * pixel[byte];
            total_weight += weight;
        }
    return sum / total_weight + job->shift[channel];
}

void cv_image_evaluate(const cv_image_job *job) {
    int64_t pixel = 0;
    for (int y = 0; y < job->y.target_size; y++) {
        cv_image_taps rows = cv_image_find_taps(&job->y, y);
        for (int x = 0; x < job->x.target_size; x++, pixel++) {
            cv_image_taps columns = cv_image_find_taps(&job->x, x);
            for (int channel = 0; channel < job->channels; channel++)
                cv_image_store(job, pixel, channel,
                               evaluate_channel(job, &rows, &columns, channel));
        }
    }
}
