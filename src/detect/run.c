/* Takes images through a detector, and its boxes back to their pixels. */
#include <math.h>

#include "base/numbers.h"
#include "detect/detector.h"
#include "image/job.h"
#include "ops/best_boxes.h"
#include "ops/checks.h"
#include "runtime/array.h"

/* On a GPU. A CPU is full with one image. */
enum { MOST_ROWS = 32, MOST_BATCH_PIXELS = 16 << 20 };

typedef struct {
    convolt_detector *detector;
    convolt_preprocess preprocess; /* with the size of this batch */
    const convolt_image *images;
    size_t count, rows; /* spare rows repeat the last image */
    cv_image_target target;
    void *stream;
} batch;

static cv_status find_target(const batch *batch, const convolt_image *image,
                             cv_image_target *target) {
    const convolt_detector *detector = batch->detector;
    int width = image->width, height = image->height;
    cv_family_size(&detector->family, &width, &height);
    return cv_add_context(
        cv_image_target_for(&detector->images, &batch->preprocess, width, height, target),
        "input '%s'", detector->images.name);
}

static bool keeps_rows_apart(const batch *batch) {
    convolt_tensor input = {0};
    cv_shape dims = cv_image_batch_shape(&batch->target, batch->rows);
    cv_array_describe(&input, batch->target.type, &dims);
    bool apart = false;
    return convolt_session_keeps_rows(batch->detector->session, &input, 1, NULL, &apart) ==
               CONVOLT_OK &&
           apart;
}

/* Takes images from the front that get one size. Open batches are powers of two, for few plans. */
static cv_status choose_images(batch *batch, size_t available) {
    const convolt_port *port = &batch->detector->images;
    const cv_image_target *target = &batch->target;
    CV_TRY(find_target(batch, batch->images, &batch->target));
    int64_t fixed_rows =
        port->rank > 0 && !batch->detector->session->opens_batch ? cv_max(port->dims[0], 0) : 0;
    int64_t pixels = cv_max((int64_t)target->width * target->height, 1);
    int64_t most = fixed_rows ? fixed_rows
                   : batch->detector->session->device.backend->device_memory
                       ? cv_min(MOST_ROWS, MOST_BATCH_PIXELS / pixels)
                       : 1;
    size_t count = 1;
    for (; count < available && (int64_t)count < most; count++) {
        cv_image_target other = {0};
        CV_TRY(find_target(batch, &batch->images[count], &other));
        if (other.width != target->width || other.height != target->height)
            break;
    }
    while (!fixed_rows && count & (count - 1))
        count &= count - 1;
    batch->rows = fixed_rows ? (size_t)fixed_rows : count;
    batch->count = count > 1 && keeps_rows_apart(batch) ? count : 1;
    if (!fixed_rows)
        batch->rows = batch->count;
    batch->preprocess.width = target->width;
    batch->preprocess.height = target->height;
    return CONVOLT_OK;
}

static cv_status run_batch(const batch *batch, convolt_tensor *boxes) {
    convolt_session *session = batch->detector->session;
    convolt_image *rows = cv_alloc(batch->rows, sizeof *rows);
    CV_TRY_ALLOC(rows);
    for (size_t i = 0; i < batch->rows; i++)
        rows[i] = batch->images[i < batch->count ? i : batch->count - 1];
    convolt_tensor input = {0};
    cv_status status = convolt_session_preprocess(session, 0, &batch->preprocess, rows, batch->rows,
                                                  &input, batch->stream);
    if (status == CONVOLT_OK)
        status = convolt_session_run(session, &input, 1, boxes, 1, batch->stream);
    convolt_tensor_free(session, &input, batch->stream);
    cv_free(rows);
    return status;
}

static float map_back(float position, int64_t begin, int64_t size, int image_size) {
    return (float)fmin(fmax((position - (double)begin) * image_size / (double)size, 0), image_size);
}

static cv_status read_rows(const batch *batch, const convolt_image *image, const float *rows,
                           convolt_detection *found, size_t *count) {
    convolt_rectangle place;
    CV_TRY(convolt_preprocess_place(&batch->preprocess, image->width, image->height,
                                    batch->target.width, batch->target.height, &place));
    size_t most = batch->detector->info.max_detections;
    const float *row = rows;
    for (*count = 0; *count < most && row[CV_BOX_SCORE] > 0;
         ++*count, row += CV_BOX_FIELDS, found++) {
        found->class_index = (int)fmax(fmin(row[CV_BOX_CLASS], INT32_MAX), INT32_MIN);
        found->score = row[CV_BOX_SCORE];
        for (int i = 0; i < 4; i += 2) {
            found->box[i] = map_back(row[i], place.x, place.width, image->width);
            found->box[i + 1] = map_back(row[i + 1], place.y, place.height, image->height);
        }
    }
    return cv_family_check_boxes(&batch->detector->family, rows, *count, batch->target.width,
                                 batch->target.height);
}

static cv_status detect(const batch *batch, convolt_detection *detections, size_t *counts) {
    size_t most = batch->detector->info.max_detections;
    convolt_tensor boxes = {0};
    cv_status status = run_batch(batch, &boxes);
    for (size_t i = 0; i < batch->count && status == CONVOLT_OK; i++)
        status = read_rows(batch, &batch->images[i], (float *)boxes.data + i * most * CV_BOX_FIELDS,
                           detections + i * most, &counts[i]);
    convolt_tensor_free(batch->detector->session, &boxes, batch->stream);
    return status;
}

convolt_status convolt_detector_run(convolt_detector *detector,
                                    const convolt_preprocess *preprocess,
                                    const convolt_image *images, size_t count,
                                    convolt_detection *detections, size_t *counts, void *stream) {
    CV_REQUIRE(detector && (!count || (images && detections && counts)),
               "the detector, the images or a place for the results is NULL");
    for (size_t i = 0; i < count; i++)
        CV_TRY(cv_add_context(cv_image_check(&images[i]), "image %zu", i));
    for (size_t done = 0; done < count;) {
        batch batch = {detector, preprocess ? *preprocess : detector->info.preprocess,
                       images + done, .stream = stream};
        CV_TRY(choose_images(&batch, count - done));
        CV_TRY(detect(&batch, detections + done * detector->info.max_detections, counts + done));
        done += batch.count;
    }
    return CONVOLT_OK;
}
