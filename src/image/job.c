#include "image/job.h"

#include <math.h>

#include "base/numbers.h"

#define SMALLEST_CROP 0.01

static const struct {
    int bytes;
    int colour_bytes[3]; /* where red, green and blue lie */
    int chroma_step;
} formats[] = {
    [CONVOLT_RGB] = {3, {0, 1, 2}, 0},  [CONVOLT_BGR] = {3, {2, 1, 0}, 0},
    [CONVOLT_RGBA] = {4, {0, 1, 2}, 0}, [CONVOLT_BGRA] = {4, {2, 1, 0}, 0},
    [CONVOLT_GREY] = {1, {0, 0, 0}, 0}, [CONVOLT_NV12] = {1, {0, 1, 2}, 2},
    [CONVOLT_I420] = {1, {0, 1, 2}, 1}, [CONVOLT_JPEG] = {3, {0, 1, 2}, 0},
};

cv_status cv_image_check_size(const char *what, int64_t width, int64_t height) {
    if (cv_min(width, height) >= 1 && cv_max(width, height) <= CONVOLT_MAX_IMAGE_SIDE)
        return CONVOLT_OK;
    return cv_fail(CONVOLT_INVALID_ARGUMENT, "%s is %lldx%lld pixels; a side must be from 1 to %d",
                   what, (long long)width, (long long)height, CONVOLT_MAX_IMAGE_SIDE);
}

cv_status cv_image_check_options(const convolt_preprocess *options) {
    if ((unsigned)options->resize > CONVOLT_CORNER)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "unknown kind of resize %d", (int)options->resize);
    double crop = options->crop_fraction;
    if (crop != 0 && !(crop >= SMALLEST_CROP && crop <= 1))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the crop fraction must be from %g to 1, not %g",
                       SMALLEST_CROP, crop);
    if (!(options->fill >= 0 && options->fill <= UINT8_MAX))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the fill must be from 0 to 255, not %g",
                       options->fill);
    for (int channel = 0; channel < 3; channel++)
        if (!isfinite(options->scale + options->mean[channel] + options->std[channel]))
            return cv_fail(CONVOLT_INVALID_ARGUMENT, "the scale, mean and std must be finite");
    return CONVOLT_OK;
}

static cv_status check_pitch(const char *name, size_t pitch, size_t least) {
    if (!pitch || (pitch >= least && pitch <= INT32_MAX))
        return CONVOLT_OK;
    return cv_fail(CONVOLT_INVALID_ARGUMENT, "its %s must be from %zu to %d, not %zu", name, least,
                   INT32_MAX, pitch);
}

static cv_status check_jpeg(const convolt_image *image) {
    cv_jpeg headers;
    convolt_image own;
    if (cv_image_of_jpeg(image->pixels, image->file_bytes, image->orientation, &headers, &own) &&
        own.width == image->width && own.height == image->height && own.memory == image->memory)
        return CONVOLT_OK;
    return cv_fail(CONVOLT_INVALID_ARGUMENT, "it is not as convolt_session_takes_jpeg set it");
}

cv_status cv_image_check(const convolt_image *image) {
    if ((unsigned)image->format >= CV_COUNT(formats))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "unknown pixel format %d", (int)image->format);
    CV_TRY(cv_image_check_size("it", image->width, image->height));
    if (!image->pixels)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "its pixels are NULL");
    if (image->format == CONVOLT_JPEG)
        return check_jpeg(image);
    size_t width = (size_t)image->width, step = (size_t)formats[image->format].chroma_step;
    CV_TRY(
        check_pitch("row_bytes", image->row_bytes, width * (size_t)formats[image->format].bytes));
    if (!step)
        return CONVOLT_OK;
    if ((unsigned)image->yuv > CONVOLT_BT709_FULL)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "unknown kind of YUV %d", (int)image->yuv);
    return check_pitch("chroma_row_bytes", image->chroma_row_bytes, (width + 1) / 2 * step);
}

static int32_t to_fixed(double value) {
    return (int32_t)lrint(ldexp(value, CV_YUV_FRACTION_BITS));
}

/* A standard gives the shares of red and blue in Y. U and V are B - Y and R - Y, scaled to fit. */
static cv_yuv_matrix matrix_for(convolt_yuv yuv) {
    bool full = yuv == CONVOLT_BT601_FULL || yuv == CONVOLT_BT709_FULL;
    bool hd = yuv == CONVOLT_BT709 || yuv == CONVOLT_BT709_FULL;
    double red = hd ? 0.2126 : 0.299, blue = hd ? 0.0722 : 0.114, green = 1 - red - blue;
    double black = full ? 0 : 16, y_gain = full ? 1 : 255.0 / 219, gain = full ? 1 : 255.0 / 224;
    double v_red = 2 * (1 - red) * gain, u_blue = 2 * (1 - blue) * gain;
    return (cv_yuv_matrix){
        .y_gain = to_fixed(y_gain),
        .offset = to_fixed(0.5 - black * y_gain),
        .v_red = to_fixed(v_red),
        .u_green = to_fixed(-u_blue * blue / green),
        .v_green = to_fixed(-v_red * red / green),
        .u_blue = to_fixed(u_blue),
    };
}

static cv_chroma find_chroma(const convolt_image *image, int64_t luma_row_bytes) {
    int step = formats[image->format].chroma_step;
    if (!step)
        return (cv_chroma){0};
    int64_t pitch = image->chroma_row_bytes ? (int64_t)image->chroma_row_bytes
                    : step == 2             ? cv_max(luma_row_bytes, cv_round_up(image->width, 2))
                                            : cv_ceil_div(luma_row_bytes, 2);
    const uint8_t *u =
        image->chroma[0] ? image->chroma[0] : image->pixels + image->height * luma_row_bytes;
    const uint8_t *v = step == 2          ? u + 1
                       : image->chroma[1] ? image->chroma[1]
                                          : u + cv_ceil_div(image->height, 2) * pitch;
    return (cv_chroma){u, v, pitch, step, matrix_for(image->yuv)};
}

/* A job that knows only its source. */
static cv_image_job job_from(const convolt_image *image) {
    int pixel_bytes = formats[image->format].bytes;
    int64_t row_bytes = image->row_bytes ? (int64_t)image->row_bytes : image->width * pixel_bytes;
    return (cv_image_job){image->pixels, row_bytes, pixel_bytes, pixel_bytes,
                          .chroma = find_chroma(image, row_bytes)};
}

static void convert_row(const uint8_t *luma, cv_chroma chroma, int y, size_t width,
                        uint8_t *restrict rgb) {
    const uint8_t *u = chroma.u + y / 2 * chroma.row_bytes,
                  *v = chroma.v + y / 2 * chroma.row_bytes;
    for (size_t x = 0; x < width; x++, rgb += 3) {
        size_t sample = x / 2 * (size_t)chroma.step;
        uint32_t colour = cv_yuv_to_rgb(&chroma.matrix, luma[x], u[sample], v[sample]);
        rgb[0] = (uint8_t)colour;
        rgb[1] = (uint8_t)(colour >> 8);
        rgb[2] = (uint8_t)(colour >> 16);
    }
}

static void reorder_row(const uint8_t *pixel, convolt_pixel_format format, size_t width,
                        uint8_t *restrict rgb) {
    const int *places = formats[format].colour_bytes;
    for (size_t x = 0; x < width; x++, rgb += 3, pixel += formats[format].bytes) {
        rgb[0] = pixel[places[0]];
        rgb[1] = pixel[places[1]];
        rgb[2] = pixel[places[2]];
    }
}

convolt_status convolt_image_to_rgb(const convolt_image *image, uint8_t *rgb) {
    if (!image || !rgb || image->memory != CONVOLT_HOST || image->format == CONVOLT_JPEG)
        return cv_fail(CONVOLT_INVALID_ARGUMENT,
                       "the image and the result must be pixels in host memory");
    CV_TRY(cv_add_context(cv_image_check(image), "the image"));
    cv_image_job job = job_from(image);
    size_t width = (size_t)image->width;
    for (int y = 0; y < image->height; y++, rgb += 3 * width) {
        const uint8_t *row = job.pixels + y * job.row_bytes;
        if (job.chroma.step)
            convert_row(row, job.chroma, y, width, rgb);
        else
            reorder_row(row, image->format, width, rgb);
    }
    return CONVOLT_OK;
}

/* Sizes are rounded down, and offsets to even, as in torchvision's Resize and CenterCrop. */
static convolt_rectangle place_crop(double fraction, int64_t image_width, int64_t image_height,
                                    int width, int height) {
    convolt_rectangle place = {.width = (int64_t)(width / fraction),
                               .height = (int64_t)(height / fraction)};
    if (image_width * place.height > image_height * place.width)
        place.width = image_width * place.height / image_height;
    else
        place.height = image_height * place.width / image_width;
    place.x = -llrint((double)(place.width - width) / 2);
    place.y = -llrint((double)(place.height - height) / 2);
    return place;
}

static convolt_rectangle place_letterbox(int image_width, int image_height, int width, int height) {
    double zoom = fmin((double)width / image_width, (double)height / image_height);
    convolt_rectangle place = {.width = cv_max(llrint(image_width * zoom), 1),
                               .height = cv_max(llrint(image_height * zoom), 1)};
    place.x = (width - place.width) / 2;
    place.y = (height - place.height) / 2;
    return place;
}

/* Sizes are rounded down, as in YOLOX. */
static convolt_rectangle place_in_corner(int64_t image_width, int64_t image_height, int width,
                                         int height) {
    return (convolt_rectangle){
        .width = cv_max(cv_min(image_width * height / image_height, width), 1),
        .height = cv_max(cv_min(image_height * width / image_width, height), 1)};
}

static convolt_rectangle place_image(const convolt_preprocess *options, int image_width,
                                     int image_height, int width, int height) {
    double fraction = options->crop_fraction ? options->crop_fraction : 1;
    switch (options->resize) {
    case CONVOLT_CROP: return place_crop(fraction, image_width, image_height, width, height);
    case CONVOLT_LETTERBOX: return place_letterbox(image_width, image_height, width, height);
    case CONVOLT_CORNER: return place_in_corner(image_width, image_height, width, height);
    default: return (convolt_rectangle){.width = width, .height = height};
    }
}

convolt_status convolt_preprocess_place(const convolt_preprocess *options, int image_width,
                                        int image_height, int width, int height,
                                        convolt_rectangle *place) {
    const convolt_preprocess *given = options ? options : &(convolt_preprocess){0};
    CV_TRY(cv_image_check_options(given));
    CV_TRY(cv_image_check_size("the image", image_width, image_height));
    CV_TRY(cv_image_check_size("the input", width, height));
    *place = place_image(given, image_width, image_height, width, height);
    return CONVOLT_OK;
}

static cv_image_axis axis_for(const convolt_preprocess *options, int source_size, int target_size,
                              int64_t begin, int64_t size) {
    double step = source_size / (double)size;
    double reach = options->no_antialias ? 1 : fmax(step, 1);
    return (cv_image_axis){source_size, target_size, begin, begin + size, step, reach};
}

/* How much of each of red, green and blue goes into a channel. Grey is ITU-R 601 luma. */
static double colour_share(const convolt_preprocess *options, int channels, int channel,
                           int colour) {
    static const double luma[] = {0.299, 0.587, 0.114};
    if (channels == 1)
        return luma[colour];
    return colour == (options->bgr ? 2 - channel : channel);
}

static void set_colours(const convolt_preprocess *options, convolt_pixel_format format,
                        cv_image_job *job) {
    double usual_scale = job->type == CV_UINT8 ? 1 : 1.0 / UINT8_MAX;
    double scale = options->scale ? options->scale : usual_scale;
    for (int channel = 0; channel < job->channels; channel++) {
        double std = options->std[channel] ? options->std[channel] : 1;
        double shares[3] = {0};
        for (int colour = 0; colour < 3; colour++)
            shares[formats[format].colour_bytes[colour]] +=
                colour_share(options, job->channels, channel, colour);
        for (int byte = 0; byte < 3; byte++)
            job->mix[channel][byte] = (float)(shares[byte] * scale / std);
        job->shift[channel] = (float)(-options->mean[channel] / std);
        job->fill[channel] = (float)((options->fill * scale - options->mean[channel]) / std);
    }
}

cv_image_job cv_image_job_for(const convolt_preprocess *options, const convolt_image *image,
                              const cv_image_target *target) {
    convolt_rectangle place =
        place_image(options, image->width, image->height, target->width, target->height);
    cv_image_job job = job_from(image);
    job.x = axis_for(options, image->width, target->width, place.x, place.width);
    job.y = axis_for(options, image->height, target->height, place.y, place.height);
    job.type = target->type;
    job.channels = target->channels;
    job.channel_stride = target->channels_last ? 1 : (int64_t)target->width * target->height;
    job.pixel_stride = target->channels_last ? target->channels : 1;
    set_colours(options, image->format, &job);
    return job;
}
