/* A small kernel with a known answer, for cards on which Convolt has not been tested. */
#include <math.h>
#include <stdio.h>

#include "backends/gpu/drivers/device.h"

enum { THREADS = 256, BLOCKS = 2, COUNT = THREADS * BLOCKS, SCALE = 3 };
enum { PORTABLE_SHARED_BYTES = 28 << 10 };

typedef struct {
    float input[COUNT][4];
    float output[COUNT];
} test_data;

static cv_status launch_test(cv_gpu *gpu, const void *input, float *output) {
    char text[64];
    snprintf(text, sizeof text, "#define THREADS %d\n#include \"self_test.cu\"\n", THREADS);
    const char *source = text;
    struct {
        const void *input;
        float *output;
        float scale;
    } arguments = {.input = input, .scale = SCALE};
    arguments.output = output;
    cv_gpu_launch launch = {.grid = {BLOCKS, 1, 1},
                            .threads = THREADS,
                            .shared_bytes = THREADS * sizeof(uint16_t),
                            .arguments = &arguments,
                            .argument_bytes = sizeof arguments};
    CV_TRY(cv_gpu_load_kernels(gpu, &source, 1, &launch.kernel));
    CV_TRY(cv_gpu_launch_kernel(gpu, &launch, NULL));
    return cv_gpu_stream_finish(gpu, NULL);
}

static cv_status run_and_compare(cv_gpu *gpu, test_data *pinned, void *input) {
    for (int i = 0; i < COUNT; i++) {
        pinned->input[i][0] = (float)i;
        pinned->input[i][1] = 0.5F;
        pinned->input[i][2] = (float)(1024 + i) + 0.75F; /* fp16 rounds it up to a whole number */
        pinned->input[i][3] = NAN;
        pinned->output[i] = 0;
    }
    CV_TRY(cv_gpu_copy(gpu, input, CONVOLT_DEVICE, pinned->input, CONVOLT_HOST,
                       sizeof pinned->input, NULL));
    CV_TRY(launch_test(gpu, input, pinned->output));
    for (int i = 0; i < COUNT; i++) {
        int mirrored = i ^ (THREADS - 1);
        float expected = (float)(SCALE * mirrored + 1025 + mirrored) + 0.5F;
        if (pinned->output[i] != expected)
            return cv_fail(CONVOLT_DEVICE_ERROR, "element %d is %g, where %g is right", i,
                           pinned->output[i], expected);
    }
    return CONVOLT_OK;
}

static cv_status allocate_and_run(cv_gpu *gpu) {
    void *pinned = NULL, *input = NULL;
    CV_TRY(cv_gpu_allocate_pinned(gpu, sizeof(test_data), &pinned));
    cv_status status = cv_gpu_allocate(gpu, sizeof(test_data), &input);
    if (status == CONVOLT_OK)
        status = run_and_compare(gpu, pinned, input);
    cv_gpu_free(gpu, input);
    cv_gpu_free_pinned(gpu, pinned);
    return status;
}

cv_status cv_gpu_self_test(cv_gpu *gpu) {
    if (gpu->info.shared_bytes < PORTABLE_SHARED_BYTES)
        return cv_fail(CONVOLT_DEVICE_ERROR, "%s has %d bytes of shared memory, and %d are needed",
                       gpu->info.name, gpu->info.shared_bytes, PORTABLE_SHARED_BYTES);
    CV_TRY(cv_gpu_enter(gpu));
    cv_status status = allocate_and_run(gpu);
    cv_gpu_leave(gpu);
    return cv_add_context(status, "%s failed its self-test", gpu->info.name);
}
