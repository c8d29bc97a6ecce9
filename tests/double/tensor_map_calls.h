// The part of driver.cpp that encodes tensor maps, within the documented limits.
#pragma once

#include "device/tensor_map.h"

namespace {

TensorMap &begin_map(void *encoded, int type, uint32_t rank, void *address, const uint64_t *sizes,
                     const uint64_t *strides, const uint32_t *steps, int swizzle, uint32_t row) {
    require(current_card().architecture >= 90, "tensor maps need sm_90");
    require(reinterpret_cast<uintptr_t>(encoded) % 64 == 0 &&
                reinterpret_cast<uintptr_t>(address) % 16 == 0,
            "a misaligned tensor map or tensor");
    require(rank >= 2 && rank <= 5 && type <= CV_MAP_UINT32, "an invalid rank or type");
    require(row << type == 16U << swizzle, "rows are emulated only if as wide as their swizzle");
    TensorMap &map = *static_cast<TensorMap *>(encoded) = {};
    map.address = static_cast<const char *>(address);
    map.rank = rank;
    map.swizzle_bytes = 16 << swizzle;
    for (uint32_t axis = 0; axis < rank; axis++) {
        require(sizes[axis] > 0 && sizes[axis] <= UINT32_MAX && steps[axis] >= 1 &&
                    steps[axis] <= 8,
                "an invalid size or step");
        require(axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] >> 40 == 0),
                "an invalid stride");
        map.sizes[axis] = sizes[axis];
        map.strides[axis] = axis == 0 ? 1U << type : strides[axis - 1];
        map.steps[axis] = steps[axis];
    }
    return map;
}

} // namespace

API(TensorMapEncodeTiled)
(void *encoded, int type, uint32_t rank, void *address, const uint64_t *sizes,
 const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int, int swizzle, int, int) {
    return call(IN_CONTEXT, [=] {
        TensorMap &map =
            begin_map(encoded, type, rank, address, sizes, strides, steps, swizzle, box[0]);
        for (uint32_t axis = 0; axis < rank; axis++) {
            require(box[axis] >= 1 && box[axis] <= 256, "an invalid box");
            map.box[axis] = box[axis];
        }
    });
}

API(TensorMapEncodeIm2col)
(void *encoded, int type, uint32_t rank, void *address, const uint64_t *sizes,
 const uint64_t *strides, const int *first, const int *last, uint32_t channels, uint32_t pixels,
 const uint32_t *steps, int, int swizzle, int, int) {
    return call(IN_CONTEXT, [=] {
        TensorMap &map =
            begin_map(encoded, type, rank, address, sizes, strides, steps, swizzle, channels);
        require(rank >= 4 && pixels >= 1 && pixels <= 1024, "an invalid box");
        map.has_windows = true;
        map.box[1] = pixels;
        int limit = rank == 4 ? 128 : 16;
        for (uint32_t axis = 0; axis < rank - 2; axis++) {
            require(std::min(first[axis], last[axis]) >= -limit &&
                        std::max(first[axis], last[axis]) < limit &&
                        first[axis] < static_cast<int64_t>(sizes[axis + 1]) + last[axis],
                    "invalid corners");
            map.first[axis] = static_cast<short>(first[axis]);
            map.last[axis] = static_cast<short>(last[axis]);
        }
    });
}
