/* Pre-processing of images, by kernels/preprocess.cuh. Pixels that are on the host are uploaded,
 * and JPEG files decoded, on a stream of their own, so that this overlaps the model's kernels. */
#include <stdio.h>
#include <string.h>

#include "backends/gpu/staging.h"
#include "base/numbers.h"
#include "image/job.h"

enum { TILE_WIDTH = 32, TILE_HEIGHT = 4 };
enum { ARGUMENT_BYTES = 4096, JOBS_IN_A_LAUNCH = ARGUMENT_BYTES / sizeof(cv_image_job) };
/* Of a group, unless it has one image. */
enum { MOST_PINNED_BYTES = 32 << 20, MOST_PIXEL_BYTES = 256 << 20 };
enum { PLANES = 3, ROW_ALIGNMENT = 32 };

/* Images whose pixels are brought to the device together. */
typedef struct {
    cv_gpu_backend *backend;
    const convolt_image *images;
    cv_image_job *jobs;
    size_t count;
} group;

static const char *element_name(cv_type type) {
    return type == CV_FLOAT32 ? "float" : type == CV_FLOAT16 ? "half" : "unsigned char";
}

static cv_status launch(cv_gpu *gpu, const cv_image_job *jobs, size_t count, void *stream) {
    cv_image_job arguments[JOBS_IN_A_LAUNCH];
    size_t room = count == 1 ? 1 : JOBS_IN_A_LAUNCH;
    for (size_t i = 0; i < room; i++)
        arguments[i] = jobs[i % count];
    char source[320];
    snprintf(source, sizeof source,
             "typedef %s Element;\n"
             "constexpr int PIXEL_BYTES = %d, CHROMA_STEP = %d, YUV_FRACTION_BITS = %d;\n"
             "constexpr int TILE_WIDTH = %d, TILE_HEIGHT = %d, JOB_BYTES = %zu, JOBS = %zu;\n"
             "#include \"preprocess.cuh\"\n",
             element_name(jobs->type), jobs->pixel_bytes, jobs->chroma.step, CV_YUV_FRACTION_BITS,
             TILE_WIDTH, TILE_HEIGHT, sizeof *jobs, room);
    cv_gpu_launch launch = {
        .grid = {(unsigned)cv_ceil_div(jobs->x.target_size, TILE_WIDTH),
                 (unsigned)cv_ceil_div(jobs->y.target_size, TILE_HEIGHT), (unsigned)count},
        .threads = TILE_WIDTH * TILE_HEIGHT,
        .arguments = arguments,
        .argument_bytes = room * sizeof *jobs,
    };
    CV_TRY(cv_gpu_load_kernels(gpu, &(const char *){source}, 1, &launch.kernel));
    return cv_gpu_launch_kernel(gpu, &launch, stream);
}

static cv_status launch_group(const group *group, void *stream) {
    for (size_t first = 0, count; first < group->count; first += count) {
        const cv_image_job *jobs = group->jobs + first;
        for (count = 1; first + count < group->count && count < JOBS_IN_A_LAUNCH; count++)
            if (jobs[count].pixel_bytes != jobs->pixel_bytes ||
                jobs[count].chroma.step != jobs->chroma.step)
                break;
        CV_TRY(launch(group->backend->gpu, jobs, count, stream));
    }
    return CONVOLT_OK;
}

static size_t aligned(int64_t bytes) {
    return (size_t)cv_round_up(bytes, CV_ARENA_ALIGNMENT);
}

/* Of the pixels as they are stored, before they are turned. */
static int64_t decoded_row_bytes(const convolt_image *file) {
    int64_t width = cv_image_is_transposed(file) ? file->height : file->width;
    return cv_round_up(3 * width, ROW_ALIGNMENT);
}

static size_t decoded_bytes(const convolt_image *file) {
    int height = cv_image_is_transposed(file) ? file->width : file->height;
    return aligned(height * decoded_row_bytes(file));
}

/* NV12's U and V are one plane. */
static int64_t plane_bytes(const cv_image_job *job, int plane) {
    const cv_chroma *chroma = &job->chroma;
    int64_t width = job->x.source_size, height = job->y.source_size;
    if (plane == 0)
        return (height - 1) * job->row_bytes + width * job->pixel_bytes;
    if (chroma->step == 0 || (plane == 2 && chroma->step == 2))
        return 0;
    return (height - 1) / 2 * chroma->row_bytes + cv_ceil_div(width, 2) * chroma->step;
}

static cv_gpu_needs add_needs(cv_gpu_needs needs, const convolt_image *image,
                              const cv_image_job *job) {
    if (image->format == CONVOLT_JPEG) {
        needs.arena_bytes += decoded_bytes(image);
        needs.pinned_bytes += aligned((int64_t)image->file_bytes);
        return needs;
    }
    for (int plane = 0; image->memory == CONVOLT_HOST && plane < PLANES; plane++) {
        needs.arena_bytes += aligned(plane_bytes(job, plane));
        needs.pinned_bytes += aligned(plane_bytes(job, plane));
    }
    return needs;
}

/* Shortens the group to what fits the bounds. */
static cv_gpu_needs measure(group *group) {
    cv_gpu_needs needs = add_needs((cv_gpu_needs){.own_stream = true}, group->images, group->jobs);
    size_t count = 1;
    for (; count < group->count && count < CV_NVJPEG_MOST_FILES; count++) {
        cv_gpu_needs more = add_needs(needs, &group->images[count], &group->jobs[count]);
        if (more.arena_bytes > MOST_PIXEL_BYTES || more.pinned_bytes > MOST_PINNED_BYTES)
            break;
        needs = more;
    }
    group->count = count;
    if (needs.pinned_bytes > MOST_PINNED_BYTES)
        needs.pinned_bytes = 0;
    return needs;
}

/* Moves both past what it takes. `*pinned` may be NULL. */
static cv_status upload(cv_gpu_backend *backend, cv_image_job *job, char **device, char **pinned,
                        void *stream) {
    const uint8_t **planes[PLANES] = {&job->pixels, &job->chroma.u, &job->chroma.v};
    for (int plane = 0; plane < PLANES; plane++) {
        int64_t bytes = plane_bytes(job, plane);
        CV_TRY(cv_gpu_upload(backend, *device, *pinned, *planes[plane], (size_t)bytes, stream));
        *planes[plane] = (const uint8_t *)*device;
        *device += aligned(bytes);
        *pinned = *pinned ? *pinned + aligned(bytes) : NULL;
    }
    if (job->chroma.step == 2)
        job->chroma.v = job->chroma.u + 1;
    return CONVOLT_OK;
}

/* The same. Only one thread at a time decodes, and it goes faster from pinned memory. */
static void add_file(cv_nvjpeg_batch *batch, const convolt_image *file, cv_image_job *job,
                     char **device, char **pinned) {
    uint8_t *pixels = (uint8_t *)*device;
    batch->files[batch->count] =
        *pinned ? memcpy(*pinned, file->pixels, file->file_bytes) : file->pixels;
    *pinned = *pinned ? *pinned + aligned((int64_t)file->file_bytes) : NULL;
    batch->sizes[batch->count] = file->file_bytes;
    batch->targets[batch->count++] = (cv_nvjpeg_image){{pixels}, {(size_t)decoded_row_bytes(file)}};
    cv_image_read_turned(job, file, pixels, decoded_row_bytes(file));
    *device += decoded_bytes(file);
}

/* Points the jobs at the context's memory, and waits until their pixels are there. */
static cv_status fetch_pixels(const group *group, cv_gpu_context *context, char *pinned) {
    cv_nvjpeg_batch batch;
    batch.count = 0;
    char *device = context->arena;
    for (size_t i = 0; i < group->count; i++) {
        if (group->images[i].format == CONVOLT_JPEG)
            add_file(&batch, &group->images[i], &group->jobs[i], &device, &pinned);
        else if (group->images[i].memory == CONVOLT_HOST)
            CV_TRY(upload(group->backend, &group->jobs[i], &device, &pinned, context->stream));
    }
    cv_gpu *gpu = group->backend->gpu;
    return batch.count ? cv_nvjpeg_decode(&group->backend->nvjpeg, gpu, &batch, context->stream)
                       : cv_gpu_stream_finish(gpu, context->stream);
}

static cv_status process_in_context(const group *group, cv_gpu_context *context, char *pinned,
                                    void *stream) {
    cv_gpu *gpu = group->backend->gpu;
    CV_TRY(fetch_pixels(group, context, pinned));
    context->stream = stream;
    CV_TRY(launch_group(group, stream));
    return cv_gpu_mark_context(gpu, context);
}

static cv_status process_first_group(group *group, void *stream) {
    cv_gpu_backend *backend = group->backend;
    cv_gpu_needs needs = measure(group);
    if (!needs.arena_bytes)
        return launch_group(group, stream);
    cv_gpu_context *context = NULL;
    CV_TRY(cv_gpu_borrow_context(backend, &backend->for_images, stream, &needs, &context));
    cv_status status =
        process_in_context(group, context, needs.pinned_bytes ? context->pinned : NULL, stream);
    if (status != CONVOLT_OK)
        cv_gpu_drain_context(backend, context);
    cv_gpu_return_context(backend, &backend->for_images, context);
    return status;
}

cv_status cv_gpu_preprocess_images(cv_gpu_backend *backend, const convolt_image *images,
                                   cv_image_job *jobs, size_t count, void *stream) {
    for (size_t done = 0; done < count;) {
        group group = {backend, images + done, jobs + done, count - done};
        CV_TRY(process_first_group(&group, stream));
        done += group.count;
    }
    return CONVOLT_OK;
}
