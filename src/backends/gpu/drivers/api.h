/* The part of the driver API that we call, declared here so that no toolkit is needed to build.
 * CUDA and MUSA differ in the prefix of the names. Handles and device addresses are `void *`. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CV_DRIVER_OUT_OF_MEMORY = 2,
    CV_DRIVER_NOT_INITIALIZED = 3,
    CV_DRIVER_STUB_LIBRARY = 34,
    CV_DRIVER_NO_DEVICE = 100,
    CV_DRIVER_CONTAINED_FAULT = 226,
    CV_DRIVER_NOT_READY = 600,
    CV_DRIVER_ILLEGAL_ADDRESS = 700,
    CV_DRIVER_LAUNCH_TIMEOUT = 702,
    CV_DRIVER_ASSERTION = 710,
    CV_DRIVER_FIRST_KERNEL_FAULT = 714,
    CV_DRIVER_LAST_KERNEL_FAULT = 719,
    CV_DRIVER_TENSOR_MEMORY_LEAK = 721,
    CV_DRIVER_MPS_CLIENT_TERMINATED = 810,
    CV_DRIVER_EXTERNAL_DEVICE_FAULT = 911,

    CV_ATTRIBUTE_SHARED_BYTES = 8,
    CV_ATTRIBUTE_WARP_SIZE = 10,
    CV_ATTRIBUTE_MULTIPROCESSORS = 16,
    CV_ATTRIBUTE_L2_BYTES = 38,
    CV_ATTRIBUTE_MAJOR = 75,
    CV_ATTRIBUTE_MINOR = 76,
    CV_ATTRIBUTE_RAISED_SHARED_BYTES = 97,
    CV_ATTRIBUTE_HAS_POOLS = 115,

    CV_FUNCTION_DYNAMIC_SHARED_LIMIT = 8,
    CV_STREAM_NON_BLOCKING = 1,
    CV_EVENT_UNTIMED = 2,
    CV_PINNED_FOR_ALL_CONTEXTS = 1,
    CV_PINNED_MAPPED = 2,
    CV_POOL_PINNED = 1,
    CV_POOL_ON_DEVICE = 1,
    CV_POOL_RELEASE_THRESHOLD = 4,
    CV_LAUNCH_PROGRAMMATIC = 6,
    CV_EDGE_PROGRAMMATIC = 1,
    CV_PORT_PROGRAMMATIC = 1,

    CV_MAP_UINT8 = 0,
    CV_MAP_UINT16 = 1,
    CV_MAP_UINT32 = 2,
    CV_MAP_SWIZZLE_32 = 1,
    CV_MAP_SWIZZLE_64 = 2,
    CV_MAP_SWIZZLE_128 = 3,
    CV_MAP_FETCH_ANY = 0,
    CV_MAP_FETCH_128 = 2,
};

typedef struct {
    void *function;
    unsigned grid[3], block[3];
    unsigned shared_bytes;
    void **parameters, **extra;
    void *kernel, *context;
} cv_driver_node;

typedef struct {
    int id, padding;
    int value, reserved[15];
} cv_driver_attribute;

typedef struct {
    unsigned grid[3], block[3];
    unsigned shared_bytes;
    void *stream;
    const cv_driver_attribute *attributes;
    unsigned attribute_count;
} cv_driver_launch;

typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} cv_driver_edge;

typedef struct {
    int allocation_type, handle_types, location_type, device;
    void *reserved[9];
} cv_driver_pool;

/* X(name without the prefix, version suffix, parameters). Each returns 0 or an error number. */
#define CV_DRIVER_CORE_CALLS(X)                                                                    \
    X(Init, , (unsigned))                                                                          \
    X(DriverGetVersion, , (int *))                                                                 \
    X(GetErrorString, , (int, const char **))                                                      \
    X(DeviceGetCount, , (int *))                                                                   \
    X(DeviceGet, , (int *, int))                                                                   \
    X(DeviceGetName, , (char *, int, int))                                                         \
    X(DeviceGetAttribute, , (int *, int, int))                                                     \
    X(DevicePrimaryCtxRetain, , (void **, int))                                                    \
    X(DevicePrimaryCtxRelease, _v2, (int))                                                         \
    X(CtxPushCurrent, _v2, (void *))                                                               \
    X(CtxPopCurrent, _v2, (void **))                                                               \
    X(CtxSynchronize, , (void))                                                                    \
    X(MemAlloc, _v2, (void **, size_t))                                                            \
    X(MemFree, _v2, (void *))                                                                      \
    X(MemHostAlloc, , (void **, size_t, unsigned))                                                 \
    X(MemFreeHost, , (void *))                                                                     \
    X(MemcpyHtoDAsync, _v2, (void *, const void *, size_t, void *))                                \
    X(MemcpyDtoHAsync, _v2, (void *, const void *, size_t, void *))                                \
    X(MemcpyDtoDAsync, _v2, (void *, const void *, size_t, void *))                                \
    X(MemsetD8Async, , (void *, unsigned char, size_t, void *))                                    \
    X(StreamCreate, , (void **, unsigned))                                                         \
    X(StreamDestroy, _v2, (void *))                                                                \
    X(StreamSynchronize, , (void *))                                                               \
    X(StreamQuery, , (void *))                                                                     \
    X(StreamWaitEvent, , (void *, void *, unsigned))                                               \
    X(EventCreate, , (void **, unsigned))                                                          \
    X(EventDestroy, _v2, (void *))                                                                 \
    X(EventRecord, , (void *, void *))                                                             \
    X(EventQuery, , (void *))                                                                      \
    X(EventSynchronize, , (void *))                                                                \
    X(EventElapsedTime, , (float *, void *, void *))                                               \
    X(ModuleLoadData, , (void **, const void *))                                                   \
    X(ModuleGetFunction, , (void **, void *, const char *))                                        \
    X(ModuleUnload, , (void *))                                                                    \
    X(LaunchKernel, ,                                                                              \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))

/* Raised shared-memory limits, early launches, pools, tensor maps and graphs, for vendors where
 * they are known to work. */
#define CV_DRIVER_EXTENDED_CALLS(X)                                                                \
    X(FuncSetAttribute, , (void *, int, int))                                                      \
    X(LaunchKernelEx, , (const cv_driver_launch *, void *, void **, void **))                      \
    X(MemPoolCreate, , (void **, const cv_driver_pool *))                                          \
    X(MemPoolSetAttribute, , (void *, int, void *))                                                \
    X(MemPoolDestroy, , (void *))                                                                  \
    X(MemAllocFromPoolAsync, , (void **, size_t, void *, void *))                                  \
    X(MemFreeAsync, , (void *, void *))                                                            \
    X(TensorMapEncodeTiled, ,                                                                      \
      (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *,        \
       const uint32_t *, int, int, int, int))                                                      \
    X(TensorMapEncodeIm2col, ,                                                                     \
      (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const int *,             \
       const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int))                     \
    X(GraphCreate, , (void **, unsigned))                                                          \
    X(GraphDestroy, , (void *))                                                                    \
    X(GraphAddKernelNode, _v2, (void **, void *, void *const *, size_t, const cv_driver_node *))   \
    X(GraphAddDependencies, _v2,                                                                   \
      (void *, void *const *, void *const *, const cv_driver_edge *, size_t))                      \
    X(GraphInstantiateWithFlags, , (void **, void *, unsigned long long))                          \
    X(GraphExecKernelNodeSetParams, _v2, (void *, void *, const cv_driver_node *))                 \
    X(GraphLaunch, , (void *, void *))                                                             \
    X(GraphExecDestroy, , (void *))

/* NVRTC and MTRTC. The two calls that fetch the binary are named by each vendor. */
#define CV_RTC_CALLS(X)                                                                            \
    X(CreateProgram, ,                                                                             \
      (void **, const char *, const char *, int, const char *const *, const char *const *))        \
    X(CompileProgram, , (void *, int, const char *const *))                                        \
    X(GetProgramLogSize, , (void *, size_t *))                                                     \
    X(GetProgramLog, , (void *, char *))                                                           \
    X(DestroyProgram, , (void **))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments form a declaration */
#define CV_DECLARE_CALL(name, suffix, parameters) int(*name) parameters;

typedef struct {
    CV_DRIVER_CORE_CALLS(CV_DECLARE_CALL)
    CV_DRIVER_EXTENDED_CALLS(CV_DECLARE_CALL)
} cv_driver_api;

typedef struct {
    CV_RTC_CALLS(CV_DECLARE_CALL)
    int (*GetBinarySize)(void *, size_t *);
    int (*GetBinary)(void *, char *);
} cv_rtc_api;
