/* The size and layout in which an input of a model takes images. */
#include "image/job.h"

static bool counts_colours(int64_t size) {
    return size == 1 || size == 3;
}

/* `asked` is the caller's size, if any. A size that nobody fixes is `own`. */
static cv_status choose_side(const char *side, int64_t declared, int asked, int own,
                             int64_t *size) {
    if (declared >= 0 && asked && asked != declared)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "its %s is fixed at %lld, and cannot be %d", side,
                       (long long)declared, asked);
    *size = declared >= 0 ? declared : asked ? asked : own;
    return CONVOLT_OK;
}

cv_status cv_image_target_for(const convolt_port *port, const convolt_preprocess *options,
                              int own_width, int own_height, cv_image_target *target) {
    const int64_t *dims = port->rank < 0 ? (const int64_t[]){-1, -1, -1, -1} : port->dims;
    bool last = !counts_colours(dims[1]) && counts_colours(dims[3]);
    int64_t channels = dims[last ? 3 : 1] < 0 ? 3 : dims[last ? 3 : 1];
    bool typed = port->type == CONVOLT_FLOAT32 || port->type == CONVOLT_FLOAT16 ||
                 port->type == CONVOLT_UINT8;
    if ((port->rank >= 0 && port->rank != 4) || !counts_colours(channels) || !typed)
        return cv_fail(
            CONVOLT_INVALID_ARGUMENT,
            "it cannot take an image, which needs [N, C, H, W] or [N, H, W, C] with 1 or "
            "3 channels of float32, float16 or uint8");
    int64_t width, height;
    CV_TRY(choose_side("width", dims[last ? 2 : 3], options->width, own_width, &width));
    CV_TRY(choose_side("height", dims[last ? 1 : 2], options->height, own_height, &height));
    CV_TRY(cv_image_check_size("it", width, height));
    *target = (cv_image_target){(cv_type)port->type, (int)width, (int)height, (int)channels, last};
    return CONVOLT_OK;
}

cv_shape cv_image_batch_shape(const cv_image_target *target, size_t count) {
    cv_shape planar = {4, {(int64_t)count, target->channels, target->height, target->width}};
    cv_shape packed = {4, {(int64_t)count, target->height, target->width, target->channels}};
    return target->channels_last ? packed : planar;
}
