/* Writes the source and the arguments of the kernels that run a task.
 *
 * A kernel is a few printed definitions, followed by a file from kernels/. Definitions are macros
 * that may refer to `args`, the kernel's parameter. No string from a model is ever printed.
 *
 * The first failure is kept in the generator, and later calls do no harm. */
#pragma once

#include "backends/gpu/drivers/gpu.h"
#include "runtime/plan.h"

typedef struct cv_kernel cv_kernel;

/* Device memory that a kernel will be pointed at. */
typedef struct {
    enum {
        CV_AT_ARENA, /* scratch memory too */
        CV_AT_INPUT,
        CV_AT_OUTPUT,
        CV_AT_BAD_INDEX, /* see cv_define_index_report */
        CV_AT_CONSTANT,  /* `constant`, as it is */
        CV_AT_PACKED,    /* what `packer` wrote */
    } kind;
    int port;
    const cv_tensor *constant;
    cv_kernel *packer;
    int64_t offset; /* bytes */
} cv_address;

typedef struct {
    const cv_gpu_info *gpu;
    bool half_precision;
} cv_gpu_traits;

#define CV_CHOICE_BUCKETS 256

/* A session's tilings. See operators/choices.h. */
typedef struct {
    cv_region region;
    struct cv_gpu_choice *buckets[CV_CHOICE_BUCKETS];
} cv_gpu_choices;

typedef struct {
    cv_gpu_traits traits;
    cv_gpu_choices *choices;
    const cv_plan *plan;
    bool wide_indices;  /* some tensor has over 2^30 elements */
    size_t arena_bytes; /* the plan's, and the scratch memory after it */
    int task;           /* the one being written */
    cv_kernel *first, *last;
    cv_status status;
} cv_generator;

#define CV_MAX_POINTERS 48
#define CV_MAX_SIZES 400

struct cv_kernel {
    cv_generator *generator;
    int task;
    char name[48]; /* for profiles */
    cv_text source;
    bool sizes_are_arguments;
    cv_address pointers[CV_MAX_POINTERS];
    int64_t sizes[CV_MAX_SIZES];
    int pointer_count, size_count;
    bool ends_with_repair_switch;
    unsigned blocks, cluster, threads, shared_bytes; /* the grid is blocks x 1 x cluster */

    /* Set on a kernel that packs constants: it runs once, and sessions keep its result. */
    size_t packed_bytes;
    struct cv_packed *packed;

    cv_kernel *next;
};

/* Adds a kernel that runs after the task's earlier ones. NULL when out of memory. */
cv_kernel *cv_kernel_begin(cv_generator *generator);
/* Ends the source with kernels/`file`, and defines THREADS. */
cv_status cv_kernel_end(cv_kernel *kernel, const char *file, int64_t blocks, int threads);
void cv_generator_free_kernels(cv_generator *generator);

CV_PRINTF(2) void cv_kernel_print(cv_kernel *kernel, const char *format, ...);
CV_PRINTF(2) void cv_kernel_name(cv_kernel *kernel, const char *format, ...);

/* A number that the model fixes. The preprocessor may test it. */
void cv_define(cv_kernel *kernel, const char *name, int64_t value);
/* A number that may change with the input's shape, and is then an argument. An Index. */
void cv_define_size(cv_kernel *kernel, const char *name, int64_t value);
/* A positive size that Index values below 2^31 can be divided by quickly, with / and %. */
void cv_define_divisor(cv_kernel *kernel, const char *name, int64_t value);
/* A double: fixed by the model, or an argument where it `varies` with the input's shape. */
void cv_define_real(cv_kernel *kernel, const char *name, double value, bool varies);
void cv_define_pointer(cv_kernel *kernel, const char *name, cv_address address, cv_type storage);
/* Defines REPAIRS_NANS, which is false while layers are timed: they then run on leftovers, and
 * would spend their time on NaNs that a real run does not have. It must be the kernel's last
 * number. */
void cv_define_repair_switch(cv_kernel *kernel);
/* Defines REPORT_BAD_INDEX(), which leaves the task's number, from 1, for the host to find. The
 * run then waits for the GPU, so this does nothing where the graph proves that `indices` lie from
 * `least` to `most`. */
void cv_define_index_report(cv_kernel *kernel, const cv_value *indices, int64_t least,
                            int64_t most);

/* The same things as expressions, within a line that is being printed. */
void cv_print_size(cv_kernel *kernel, int64_t value);
void cv_print_divisor(cv_kernel *kernel, int64_t value);
void cv_print_real(cv_kernel *kernel, double value);
void cv_print_pointer(cv_kernel *kernel, cv_address address, cv_type storage);

/* C types: as held in memory, and as computed with (float, for every narrower float). */
const char *cv_stored_type(cv_type storage);
const char *cv_computed_type(cv_type type);

cv_address cv_address_of(const cv_value *value);
/* Memory that the kernels of one task may use between them. */
cv_address cv_generator_scratch(cv_generator *generator, size_t bytes);

/* Begins a kernel that rearranges `weights` into `bytes` at `*packed`. For a constant it runs
 * once for the session, and otherwise in every run. Its sizes are always arguments. */
cv_kernel *cv_kernel_begin_packing(cv_generator *generator, const cv_value *weights, size_t bytes,
                                   cv_address *packed);
