/* Pre-processing of an image, as one launch of kernels/preprocess.cuh. */
#include <stdio.h>

#include "backends/gpu/gpu_backend.h"
#include "base/numbers.h"

enum { TILE_WIDTH = 32, TILE_HEIGHT = 4 };

static const char *element_name(cv_type type) {
    return type == CV_FLOAT32 ? "float" : type == CV_FLOAT16 ? "half" : "unsigned char";
}

static cv_status launch(cv_gpu *gpu, const cv_image_job *job, void *stream) {
    char source[320];
    snprintf(source, sizeof source,
             "typedef %s Element;\n"
             "constexpr int PIXEL_BYTES = %d, CHROMA_STEP = %d, YUV_FRACTION_BITS = %d;\n"
             "constexpr int TILE_WIDTH = %d, TILE_HEIGHT = %d, JOB_BYTES = %zu;\n"
             "#include \"preprocess.cuh\"\n",
             element_name(job->type), job->pixel_bytes, job->chroma.step, CV_YUV_FRACTION_BITS,
             TILE_WIDTH, TILE_HEIGHT, sizeof *job);
    cv_gpu_launch launch = {
        .grid = {(unsigned)cv_ceil_div(job->x.target_size, TILE_WIDTH),
                 (unsigned)cv_ceil_div(job->y.target_size, TILE_HEIGHT), 1},
        .threads = TILE_WIDTH * TILE_HEIGHT,
        .arguments = job,
        .argument_bytes = sizeof *job,
    };
    CV_TRY(cv_gpu_load_kernels(gpu, &(const char *){source}, 1, &launch.kernel));
    return cv_gpu_launch_kernel(gpu, &launch, stream);
}

cv_status cv_gpu_preprocess(cv_backend *backend, const cv_image_job *job, void *stream) {
    cv_gpu *gpu = ((cv_gpu_backend *)backend)->gpu;
    CV_TRY(cv_gpu_enter(gpu));
    cv_status status = launch(gpu, job, stream);
    cv_gpu_leave(gpu);
    return status;
}
