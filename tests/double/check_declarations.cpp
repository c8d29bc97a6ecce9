// Compiles only if our declarations of the driver API, NVRTC and nvJPEG agree with their headers.
#include <cuda.h>
#include <nvrtc.h>
#if __has_include(<nvjpeg.h>)
#include <nvjpeg.h>
#endif

#include <string_view>
#include <type_traits>

#include "backends/gpu/drivers/nvjpeg_api.h"

// Handles and device addresses are `void *` for us, and enumerations are `int`.
template <class Ours, class Theirs>
constexpr bool same_layout() {
    using OurTarget = std::remove_pointer_t<Ours>;
    using TheirTarget = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<OurTarget>)
        return std::is_pointer_v<Theirs> && sizeof(OurTarget) == sizeof(TheirTarget) &&
               std::is_floating_point_v<OurTarget> == std::is_floating_point_v<TheirTarget>;
    else
        return sizeof(Ours) == sizeof(Theirs) && !std::is_floating_point_v<Theirs>;
}

template <class Result, class... Ours, class... Theirs>
constexpr bool same_call(int (*)(Ours...), Result (*)(Theirs...)) {
    return sizeof(Result) == sizeof(int) && (same_layout<Ours, Theirs>() && ...);
}

// The header's macros give the symbol of the version that it declares. The one exception is a call
// whose second version, with the same parameters, is missing from drivers before 12.8.
constexpr bool same_symbol(std::string_view ours, std::string_view theirs) {
    return ours == theirs || (ours == "cuEventElapsedTime" && theirs == "cuEventElapsedTime_v2");
}

#define QUOTE(name) #name
#define SYMBOL_OF(name) QUOTE(name)

#if CUDA_VERSION < 13000
#define cuGraphAddDependencies cuGraphAddDependencies_v2
#endif

#define CHECK_DRIVER_CALL(name, suffix, parameters)                                                \
    static_assert(same_call(decltype(cv_driver_api::name){}, decltype(&cu##name){}), #name);       \
    static_assert(same_symbol("cu" #name #suffix, SYMBOL_OF(cu##name)), #name);
CV_DRIVER_CORE_CALLS(CHECK_DRIVER_CALL)
CV_DRIVER_EXTENDED_CALLS(CHECK_DRIVER_CALL)

#define CHECK_RTC_CALL(name, suffix, parameters)                                                   \
    static_assert(same_call(decltype(cv_rtc_api::name){}, decltype(&nvrtc##name){}), #name);
CV_RTC_CALLS(CHECK_RTC_CALL)
static_assert(same_call(decltype(cv_rtc_api::GetBinarySize){}, decltype(&nvrtcGetCUBINSize){}));
static_assert(same_call(decltype(cv_rtc_api::GetBinary){}, decltype(&nvrtcGetCUBIN){}));

#define SAME_VALUE(ours, theirs) static_assert(int{ours} == static_cast<int>(theirs))
SAME_VALUE(CV_DRIVER_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(CV_DRIVER_NOT_READY, CUDA_ERROR_NOT_READY);
SAME_VALUE(CV_DRIVER_ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_ADDRESS);
SAME_VALUE(CV_DRIVER_LAUNCH_TIMEOUT, CUDA_ERROR_LAUNCH_TIMEOUT);
SAME_VALUE(CV_DRIVER_ASSERTION, CUDA_ERROR_ASSERT);
SAME_VALUE(CV_DRIVER_FIRST_KERNEL_FAULT, CUDA_ERROR_HARDWARE_STACK_ERROR);
SAME_VALUE(CV_DRIVER_LAST_KERNEL_FAULT, CUDA_ERROR_LAUNCH_FAILED);
SAME_VALUE(CV_ATTRIBUTE_SHARED_BYTES, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
SAME_VALUE(CV_ATTRIBUTE_WARP_SIZE, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
SAME_VALUE(CV_ATTRIBUTE_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_VALUE(CV_ATTRIBUTE_L2_BYTES, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
SAME_VALUE(CV_ATTRIBUTE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_VALUE(CV_ATTRIBUTE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_VALUE(CV_ATTRIBUTE_RAISED_SHARED_BYTES, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
SAME_VALUE(CV_ATTRIBUTE_HAS_POOLS, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
SAME_VALUE(CV_FUNCTION_DYNAMIC_SHARED_LIMIT, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_VALUE(CV_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME_VALUE(CV_EVENT_UNTIMED, CU_EVENT_DISABLE_TIMING);
SAME_VALUE(CV_PINNED_FOR_ALL_CONTEXTS, CU_MEMHOSTALLOC_PORTABLE);
SAME_VALUE(CV_PINNED_MAPPED, CU_MEMHOSTALLOC_DEVICEMAP);
SAME_VALUE(CV_POOL_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_VALUE(CV_POOL_ON_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);
SAME_VALUE(CV_POOL_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
SAME_VALUE(CV_LAUNCH_PROGRAMMATIC, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
SAME_VALUE(CV_EDGE_PROGRAMMATIC, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
SAME_VALUE(CV_PORT_PROGRAMMATIC, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
SAME_VALUE(CV_MAP_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT8);
SAME_VALUE(CV_MAP_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT16);
SAME_VALUE(CV_MAP_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT32);
SAME_VALUE(CV_MAP_SWIZZLE_32, CU_TENSOR_MAP_SWIZZLE_32B);
SAME_VALUE(CV_MAP_SWIZZLE_64, CU_TENSOR_MAP_SWIZZLE_64B);
SAME_VALUE(CV_MAP_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B);
SAME_VALUE(CV_MAP_FETCH_ANY, CU_TENSOR_MAP_L2_PROMOTION_NONE);
SAME_VALUE(CV_MAP_FETCH_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);

#define SAME_PLACE(ours, our_field, theirs, their_field)                                           \
    static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field))
SAME_PLACE(cv_driver_node, grid, CUDA_KERNEL_NODE_PARAMS, gridDimX);
SAME_PLACE(cv_driver_node, block, CUDA_KERNEL_NODE_PARAMS, blockDimX);
SAME_PLACE(cv_driver_node, shared_bytes, CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
SAME_PLACE(cv_driver_node, parameters, CUDA_KERNEL_NODE_PARAMS, kernelParams);
SAME_PLACE(cv_driver_launch, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_PLACE(cv_driver_launch, stream, CUlaunchConfig, hStream);
SAME_PLACE(cv_driver_launch, attributes, CUlaunchConfig, attrs);
SAME_PLACE(cv_driver_attribute, value, CUlaunchAttribute, value);
static_assert(sizeof(cv_driver_attribute) == sizeof(CUlaunchAttribute));
SAME_PLACE(cv_driver_edge, from_port, CUgraphEdgeData, from_port);
SAME_PLACE(cv_driver_edge, type, CUgraphEdgeData, type);
SAME_PLACE(cv_driver_pool, allocation_type, CUmemPoolProps, allocType);
SAME_PLACE(cv_driver_pool, location_type, CUmemPoolProps, location.type);
SAME_PLACE(cv_driver_pool, device, CUmemPoolProps, location.id);

#ifdef NVJPEG_VER_MAJOR
#define CHECK_NVJPEG_CALL(name, suffix, parameters)                                                \
    static_assert(same_call(decltype(cv_nvjpeg_api::name){}, decltype(&nvjpeg##name){}), #name);
CV_NVJPEG_CALLS(CHECK_NVJPEG_CALL)
SAME_VALUE(CV_NVJPEG_OUT_OF_MEMORY, NVJPEG_STATUS_ALLOCATOR_FAILURE);
SAME_VALUE(CV_NVJPEG_KERNELS, NVJPEG_BACKEND_GPU_HYBRID);
SAME_VALUE(CV_NVJPEG_HARDWARE, NVJPEG_BACKEND_HARDWARE);
SAME_VALUE(CV_NVJPEG_INTERPOLATE_CHROMA, NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION);
SAME_VALUE(CV_NVJPEG_PACKED_RGB, NVJPEG_OUTPUT_RGBI);
SAME_PLACE(cv_nvjpeg_image, row_bytes, nvjpegImage_t, pitch);
#endif
