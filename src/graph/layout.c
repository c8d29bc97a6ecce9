#include "graph/layout.h"

#include "base/numbers.h"

/* -1 where the arrangement has no rows. */
static int row_axis(const cv_shape *shape, cv_arrangement arrangement) {
    if (arrangement == CV_CHANNELS_LAST && shape->rank > 1)
        return 1;
    return arrangement == CV_CHANNELS_LAST || arrangement == CV_ROWS ? shape->rank - 1 : -1;
}

static int64_t arrange_rows(int64_t *strides, const cv_shape *shape, int axis, int64_t pitch) {
    int64_t stride = pitch;
    for (int other = shape->rank - 1; other >= 0; other--) {
        strides[other] = other == axis ? 1 : stride;
        if (other != axis)
            stride *= shape->dims[other];
    }
    return stride;
}

int64_t cv_layout_arrange(cv_layout *layout, const cv_shape *shape, cv_arrangement arrangement,
                          int64_t alignment) {
    int axis = row_axis(shape, arrangement);
    int64_t pitch = axis < 0 ? 1 : cv_round_up(shape->dims[axis], alignment);
    return arrange_rows(layout->strides, shape, axis, pitch);
}

void cv_buffer_note_rows(cv_buffer *buffer, const cv_shape *shape, cv_arrangement arrangement,
                         int64_t alignment) {
    int axis = row_axis(shape, arrangement);
    buffer->row_size = axis < 0 ? 0 : shape->dims[axis];
    buffer->row_pitch = cv_round_up(buffer->row_size, alignment);
}

int64_t cv_layout_spare(const cv_layout *layout, const cv_shape *shape, int axis) {
    int64_t size = layout->buffer->row_size, pitch = layout->buffer->row_pitch;
    if (size == pitch || layout->strides[axis] != 1 ||
        layout->offset % pitch + shape->dims[axis] != size)
        return 0;
    for (int other = 0; other < shape->rank; other++)
        if (other != axis && shape->dims[other] > 1 && layout->strides[other] % pitch != 0)
            return 0;
    return pitch - size;
}

int64_t cv_layout_pitch(const cv_layout *layout, const cv_shape *shape, int axis) {
    for (int other = shape->rank - 1; other >= 0; other--)
        if (other != axis && shape->dims[other] > 1)
            return layout->strides[other];
    return 0;
}

bool cv_layout_matches(const cv_layout *layout, const cv_shape *shape, cv_arrangement arrangement,
                       int64_t alignment) {
    if (arrangement == CV_ANY_LAYOUT)
        return true;
    int axis = row_axis(shape, arrangement);
    int64_t pitch = 1;
    if (axis >= 0) {
        pitch = cv_layout_pitch(layout, shape, axis);
        bool one_row = cv_shape_count(shape) == shape->dims[axis];
        if (layout->offset % alignment || pitch % alignment ||
            (!one_row && pitch < shape->dims[axis]))
            return false;
    }
    int64_t expected[CV_MAX_RANK];
    arrange_rows(expected, shape, axis, pitch);
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] > 1 && layout->strides[i] != expected[i])
            return false;
    return true;
}

/* Walks both shapes from the innermost axis. `run` is what remains of a stretch of source axes
 * that are contiguous with each other, and so can be split anew. */
bool cv_layout_reshape(const cv_layout *layout, const cv_shape *from, const cv_shape *to,
                       cv_layout *result) {
    cv_layout reshaped = {layout->buffer, layout->offset, {0}};
    int source = from->rank - 1;
    int64_t run = 1, stride = 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        for (; run % to->dims[axis] != 0; source--) {
            if (from->dims[source] == 1)
                continue;
            if (run == 1)
                stride = layout->strides[source];
            else if (layout->strides[source] != stride * run)
                return false;
            run *= from->dims[source];
        }
        reshaped.strides[axis] = stride;
        stride *= to->dims[axis];
        run /= to->dims[axis];
    }
    *result = reshaped;
    return true;
}

cv_layout cv_layout_broadcast(const cv_layout *layout, const cv_shape *from, const cv_shape *to) {
    cv_layout result = {layout->buffer, layout->offset, {0}};
    int added = to->rank - from->rank;
    for (int axis = 0; axis < from->rank; axis++)
        if (from->dims[axis] > 1)
            result.strides[axis + added] = layout->strides[axis];
    return result;
}
