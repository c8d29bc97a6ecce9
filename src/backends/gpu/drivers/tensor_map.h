/* Tells the copy engine (TMA) how a tensor lies in memory, and what one copy takes of it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CV_MOST_TENSOR_MAPS 3 /* for a kernel */
#define CV_MOST_MAP_AXES 5
#define CV_MOST_BOX 256
#define CV_MOST_WINDOWS 1024

/* Axes are listed from the fastest, whose elements are adjacent. What lies outside the tensor is
 * read as zeros. The address and the strides are multiples of 16 bytes. */
typedef struct {
    int pointer; /* which of the kernel's pointers is the tensor's address */
    int element_bytes, rank;
    uint64_t sizes[CV_MOST_MAP_AXES];
    uint64_t strides[CV_MOST_MAP_AXES - 1]; /* in bytes, from the second axis on */
    /* Elements in a copy. Its rows are 32, 64 or 128 bytes, and get the swizzle of that width. */
    uint32_t box[CV_MOST_MAP_AXES];

    /* For an image, with axes of channels, pixels and the batch, a copy may instead take one tap of
     * box[1] consecutive windows (im2col). Along each axis of pixels, windows start `steps` apart,
     * from `first` up to `last` after the last pixel. */
    bool has_windows;
    int first[CV_MOST_MAP_AXES - 2], last[CV_MOST_MAP_AXES - 2], steps[CV_MOST_MAP_AXES - 2];
} cv_tensor_map;

typedef struct {
    _Alignas(64) unsigned char opaque[128];
} cv_encoded_map;
