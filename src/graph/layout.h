/* Where a value's elements lie in memory. A value keeps its logical shape (N, C, spatial...)
 * throughout; channels-last order, transposes, slices and broadcasts are all just strides. */
#pragma once

#include "graph/tensor.h"

typedef enum {
    CV_IN_ARENA,
    CV_IN_INPUT,    /* the caller's input `port`; dense, and never written */
    CV_IN_OUTPUT,   /* the caller's output `port`; dense */
    CV_IN_CONSTANT, /* `constant` */
    CV_ON_CHIP,     /* passes between the layers of one chain, and has no memory */
} cv_home;

typedef struct {
    cv_home home;
    cv_type storage; /* may be a narrower or wider float than its values' type */
    int index;       /* counts the plan's buffers */
    int port;
    cv_tensor *constant;
    size_t bytes;
    int64_t row_size, row_pitch; /* if it is made of rows: what lies between them is nobody's */
    size_t arena_offset;
    size_t remainders_at; /* or 0: the offset of a byte for each half. See keep_remainders.c */
} cv_buffer;

/* Offset and strides count elements. A stride may be zero or negative. */
typedef struct {
    cv_buffer *buffer;
    int64_t offset;
    int64_t strides[CV_MAX_RANK];
} cv_layout;

/* The layouts that a kernel can ask for. In the last two, one axis has stride 1 and makes rows;
 * the other axes, in order, number rows that lie a constant pitch apart. Offset and pitch are
 * multiples of the back end's alignment. The gap after a row may hold anything, or another
 * value's elements: mask it when reading, and write only what cv_layout_spare allows. */
typedef enum {
    CV_ANY_LAYOUT,
    CV_DENSE,         /* row-major with no gaps */
    CV_CHANNELS_LAST, /* rows run along axis 1 */
    CV_ROWS,          /* rows run along the last axis */
} cv_arrangement;

/* `alignment` counts elements. Axes of size 1 match any stride. */
bool cv_layout_matches(const cv_layout *layout, const cv_shape *shape, cv_arrangement arrangement,
                       int64_t alignment);
/* Sets the strides, and returns the elements that they span. */
int64_t cv_layout_arrange(cv_layout *layout, const cv_shape *shape, cv_arrangement arrangement,
                          int64_t alignment);
void cv_buffer_note_rows(cv_buffer *buffer, const cv_shape *shape, cv_arrangement arrangement,
                         int64_t alignment);
/* The distance between rows that run along `axis`; 0 if there is only one. */
int64_t cv_layout_pitch(const cv_layout *layout, const cv_shape *shape, int axis);
/* The elements after each row along `axis` that are the buffer's padding. */
int64_t cv_layout_spare(const cv_layout *layout, const cv_shape *shape, int axis);
/* The same elements under another shape. False if strides cannot express that. */
bool cv_layout_reshape(const cv_layout *layout, const cv_shape *from, const cv_shape *to,
                       cv_layout *result);
/* The layout as seen from the larger shape `to`, with stride 0 along repeated axes. */
cv_layout cv_layout_broadcast(const cv_layout *layout, const cv_shape *from, const cv_shape *to);
