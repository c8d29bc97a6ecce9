/* NVIDIA's JPEG decoder, opened at run time. Calls are made between
 * cv_gpu_enter and cv_gpu_leave. */
#pragma once

#include <pthread.h>

#include "backends/gpu/drivers/gpu.h"
#include "backends/gpu/drivers/nvjpeg_api.h"

enum { CV_NVJPEG_MOST_FILES = 256 };

/* Starts as zeros, but for its locks. Any number of threads may share it. */
typedef struct {
    pthread_mutex_t lock; /* for opening, and the parser */
    bool was_sought;
    convolt_jpeg_decoder kind;
    cv_nvjpeg_api api;
    void *handle, *parser;

    /* One batch keeps all of a card's decoders busy, and several at once are slower. */
    pthread_mutex_t decoding;
    void *state;
    int batch_size;
} cv_nvjpeg;

typedef struct {
    int count;
    const unsigned char *files[CV_NVJPEG_MOST_FILES];
    size_t sizes[CV_NVJPEG_MOST_FILES];
    cv_nvjpeg_image targets[CV_NVJPEG_MOST_FILES]; /* each is one plane of RGB */
} cv_nvjpeg_batch;

convolt_jpeg_decoder cv_nvjpeg_open(cv_nvjpeg *nvjpeg, const cv_gpu *gpu);
/* By the file's headers alone. */
bool cv_nvjpeg_takes(cv_nvjpeg *nvjpeg, const uint8_t *bytes, size_t size);
/* Waits for the pixels. */
cv_status cv_nvjpeg_decode(cv_nvjpeg *nvjpeg, cv_gpu *gpu, cv_nvjpeg_batch *batch, void *stream);
void cv_nvjpeg_close(const cv_nvjpeg *nvjpeg);
