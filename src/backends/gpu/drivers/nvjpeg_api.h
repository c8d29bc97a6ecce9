/* The part of nvJPEG that we call, declared here so that no toolkit is needed to build. */
#pragma once

#include "backends/gpu/drivers/api.h"

enum {
    CV_NVJPEG_OUT_OF_MEMORY = 5,
    CV_NVJPEG_KERNELS = 2, /* two of its back ends */
    CV_NVJPEG_HARDWARE = 3,
    CV_NVJPEG_INTERPOLATE_CHROMA = 1 << 5,
    CV_NVJPEG_PACKED_RGB = 5,
};

typedef struct {
    unsigned char *planes[4];
    size_t row_bytes[4];
} cv_nvjpeg_image;

/* As CV_DRIVER_CORE_CALLS. */
#define CV_NVJPEG_CALLS(X)                                                                         \
    X(CreateEx, , (int, void *, void *, unsigned, void **))                                        \
    X(Destroy, , (void *))                                                                         \
    X(JpegStreamCreate, , (void *, void **))                                                       \
    X(JpegStreamDestroy, , (void *))                                                               \
    X(JpegStreamParseHeader, , (void *, const unsigned char *, size_t, void *))                    \
    X(DecodeBatchedSupported, , (void *, void *, int *))                                           \
    X(JpegStateCreate, , (void *, void **))                                                        \
    X(JpegStateDestroy, , (void *))                                                                \
    X(DecodeBatchedInitialize, , (void *, void *, int, int, int))                                  \
    X(DecodeBatched, ,                                                                             \
      (void *, void *, const unsigned char *const *, const size_t *, cv_nvjpeg_image *, void *))

typedef struct {
    CV_NVJPEG_CALLS(CV_DECLARE_CALL)
} cv_nvjpeg_api;
