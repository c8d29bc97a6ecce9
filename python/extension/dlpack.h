/* The memory layout of DLPack 1.x, the protocol by which array libraries lend memory. */
#pragma once

#include <stdint.h>

enum {
    DL_CPU = 1,
    DL_CUDA = 2,
    DL_CUDA_PINNED = 3,
    DL_EXTENSION = 12, /* MUSA has no code of its own */
    DL_CUDA_MANAGED = 13,
};

enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };

/* Values of the protocol's `stream` argument that are not handles. */
enum { DL_NO_STREAM = -1, DL_DEFAULT_STREAM = 1, DL_THREAD_STREAM = 2 };

typedef struct {
    int32_t kind, ordinal;
} dl_device;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} dl_type;

typedef struct {
    uint32_t major, minor;
} dl_version;

typedef struct {
    void *data;
    dl_device device;
    int32_t rank;
    dl_type type;
    int64_t *dims;
    int64_t *strides; /* in elements; NULL means dense */
    uint64_t byte_offset;
} dl_tensor;

/* In a capsule named "dltensor". */
typedef struct dl_legacy {
    dl_tensor tensor;
    void *owner;
    void (*release)(struct dl_legacy *);
} dl_legacy;

/* In a capsule named "dltensor_versioned". */
typedef struct dl_versioned {
    dl_version version;
    void *owner;
    void (*release)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* What an array type's `__dlpack_c_exchange_api__` holds: export with no Python call. */
typedef struct {
    dl_version version;
    void *older_table;
    void *allocate;
    int (*export_tensor)(void *object, dl_versioned **tensor);
    void *import_tensor;
    void *view_tensor;
    int (*current_stream)(int32_t kind, int32_t ordinal, void **stream);
} dl_exchange;
