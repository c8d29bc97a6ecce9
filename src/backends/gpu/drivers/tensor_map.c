#include "backends/gpu/drivers/device.h"

/* The copy engine only moves elements, so their size is all that matters of their type. */
static int element_type(const cv_tensor_map *map) {
    return map->element_bytes == 1   ? CV_MAP_UINT8
           : map->element_bytes == 2 ? CV_MAP_UINT16
                                     : CV_MAP_UINT32;
}

static int swizzle(const cv_tensor_map *map) {
    uint32_t row_bytes = map->box[0] * (uint32_t)map->element_bytes;
    return row_bytes == 32   ? CV_MAP_SWIZZLE_32
           : row_bytes == 64 ? CV_MAP_SWIZZLE_64
                             : CV_MAP_SWIZZLE_128;
}

/* Whole lines of the L2 cache, unless they would hold other channels than the tensor's. */
static int fetch_size(const cv_tensor_map *map) {
    uint64_t row_bytes = map->sizes[0] * (uint64_t)map->element_bytes;
    return map->strides[0] >= row_bytes + 32 && row_bytes % 128 != 0 ? CV_MAP_FETCH_ANY
                                                                     : CV_MAP_FETCH_128;
}

cv_status cv_gpu_encode_map(cv_gpu *gpu, const cv_tensor_map *map, void *address,
                            cv_encoded_map *encoded) {
    uint32_t steps[CV_MOST_MAP_AXES] = {1, 1, 1, 1, 1};
    if (!map->has_windows)
        return CV_GPU_CALL(gpu, TensorMapEncodeTiled, encoded, element_type(map),
                           (uint32_t)map->rank, address, map->sizes, map->strides, map->box, steps,
                           0, swizzle(map), fetch_size(map), 0);
    for (int axis = 1; axis < map->rank - 1; axis++)
        steps[axis] = (uint32_t)map->steps[axis - 1];
    return CV_GPU_CALL(gpu, TensorMapEncodeIm2col, encoded, element_type(map), (uint32_t)map->rank,
                       address, map->sizes, map->strides, map->first, map->last, map->box[0],
                       map->box[1], steps, 0, swizzle(map), fetch_size(map), 0);
}
