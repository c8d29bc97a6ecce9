// The software twin of kernels/intrinsics/tensor_copy.cuh.
#pragma once
#include "bulk_copy.h"
#include "tensor_map.h"

template <int Count>
struct TensorMaps {
    TensorMap all[Count];
};

DEVICE void prefetch_map(const TensorMap *) {}

#define REQUIRE_OF_COPY(condition)                                                                 \
    ((condition) ? (void)0 : machine->fault("not " #condition, __FILE__, __LINE__))

// Row `row` of a box, which starts at the element `at`.
DEVICE void copy_box_row(void *shared, const TensorMap *map, const int *at, int row,
                         Barrier *barrier) {
    const int bytes = map->swizzle_bytes, element = (int)map->strides[0];
    const char *source = map->address;
    bool is_inside = true;
    for (int axis = 0; axis < map->rank; axis++) {
        is_inside &= axis == 0 || (unsigned)at[axis] < map->sizes[axis];
        source += at[axis] * (long long)map->strides[axis];
    }
    REQUIRE_OF_COPY((unsigned long)shared % (8 * bytes) == 0 && at[0] * element % 16 == 0);
    alignas(16) char line[128] = {};
    const int swizzle = row * bytes / 128 * 16 % bytes;
    for (int i = 0; is_inside && i < bytes; i++)
        if ((unsigned)(at[0] + i / element) < map->sizes[0])
            line[i ^ swizzle] = source[i];
    copy_bulk((char *)shared + row * bytes, line, bytes, barrier);
}

template <int Rank>
DEVICE void copy_box(void *shared, const TensorMap *map, const int (&at)[Rank], Barrier *barrier) {
    REQUIRE_OF_COPY(map->rank == Rank && !map->has_windows);
    for (int row = 0;; row++) {
        int place[Rank] = {at[0]}, rest = row;
        for (int axis = 1; axis < Rank; rest /= map->box[axis++])
            place[axis] = at[axis] + rest % map->box[axis];
        if (rest > 0)
            return;
        copy_box_row(shared, map, place, row, barrier);
    }
}

template <int Rank>
DEVICE void copy_windows(void *shared, const TensorMap *map, const int (&at)[Rank],
                         const unsigned short (&tap)[Rank - 2], Barrier *barrier) {
    REQUIRE_OF_COPY(map->rank == Rank && map->has_windows);
    auto end = [&](int axis) { return (int)map->sizes[axis] + map->last[axis - 1]; };
    int corner[Rank];
    for (int axis = 0; axis < Rank; axis++)
        corner[axis] = at[axis];
    for (int axis = 1; axis < Rank - 1; axis++)
        REQUIRE_OF_COPY(at[axis] >= map->first[axis - 1] && at[axis] < end(axis) &&
                        tap[axis - 1] < (Rank == 4 ? 256 : 32));
    for (int row = 0; row < map->box[1]; row++) {
        int place[Rank], axis;
        for (axis = 0; axis < Rank; axis++)
            place[axis] = corner[axis] + (axis > 0 && axis < Rank - 1 ? tap[axis - 1] : 0);
        copy_box_row(shared, map, place, row, barrier);
        for (axis = 1;
             (corner[axis] += map->steps[axis]), axis < Rank - 1 && corner[axis] >= end(axis);
             axis++)
            corner[axis] = map->first[axis - 1];
    }
}
