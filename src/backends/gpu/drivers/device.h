/* What the files of this folder share: the state of a GPU, and what differs between vendors. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "backends/gpu/drivers/compiler.h"
#include "backends/gpu/drivers/gpu.h"

typedef struct {
    const char *name;
    const char *prefix;  /* of the driver's symbols */
    const char *prelude; /* a file of kernels/ */
    bool has_extended_calls;
    bool may_lack_suffixes; /* a call may be exported without its version suffix */
    bool needs_self_test;
    /* NULL, with the places in `tried`, if there is no driver. */
    void *(*find_driver)(cv_text *tried);
    /* Given the rest of gpu->info, sets the tier and the compiler, or refuses the card. */
    cv_status (*prepare)(cv_gpu *gpu);
} cv_vendor;

extern const cv_vendor cv_cuda_vendor, cv_musa_vendor;

typedef struct {
    const cv_vendor *vendor;
    cv_driver_api api;
    void *library;
    int version;
    bool is_absent; /* after a failure to load: there is no driver, or it has no card */
} cv_driver;

struct cv_gpu_kernel {
    cv_gpu_kernel *next; /* in its bucket */
    void *module, *_Atomic function;
    atomic_uint shared_limit; /* the dynamic shared memory that the driver has allowed it */
    bool is_queued;           /* for compilation */
    char source[];
};

enum { CV_KERNEL_BUCKETS = 1024 };

struct cv_gpu {
    cv_driver driver;
    cv_gpu_info info;
    cv_compiler compiler;
    int device;
    bool has_pools;

    pthread_mutex_t setup_lock; /* held briefly: for `context`, `pool` and shared limits */
    void *_Atomic context, *_Atomic pool;

    pthread_mutex_t kernel_lock; /* held while kernels are added and compiled */
    cv_gpu_kernel *_Atomic kernels[CV_KERNEL_BUCKETS];
};

/* Turns the result of the driver's call `name` into a status and a message. */
cv_status cv_driver_check(const cv_driver *driver, const char *name, int result);
#define CV_DRIVER_CALL(driver, name, ...)                                                          \
    cv_driver_check(driver, #name, (driver)->api.name(__VA_ARGS__))
#define CV_GPU_CALL(gpu, name, ...) CV_DRIVER_CALL(&(gpu)->driver, name, __VA_ARGS__)

/* Opens the vendor's driver, and does not start it. */
cv_status cv_driver_open(const cv_vendor *vendor, cv_driver *driver);
/* Opens and starts it. */
cv_status cv_driver_load(const cv_vendor *vendor, cv_driver *driver);
/* Fails in a process that was forked after a driver was initialised. */
cv_status cv_driver_refuse_forked(void);
bool cv_any_driver_has_started(void);

/* Fails unless the card compiles and runs a small kernel, and gets the right answer. */
cv_status cv_gpu_self_test(cv_gpu *gpu);
/* Without `entered`, only the host's memory is freed. */
void cv_gpu_unload_kernels(cv_gpu *gpu, bool entered);

cv_status cv_gpu_encode_map(cv_gpu *gpu, const cv_tensor_map *map, void *address,
                            cv_encoded_map *encoded);
