/* Writes the source and the arguments of the kernels that run a task.
 *
 * A kernel is a few printed definitions, followed by a file from kernels/. Definitions are macros
 * that may refer to `args`, the kernel's parameter. No string from a model is ever printed.
 *
 * The first failure is kept in the generator, and later calls do no harm. */
#pragma once

#include "backends/gpu/operators/costs.h"
#include "runtime/plan.h"

typedef struct cv_kernel cv_kernel;

/* Device memory that a kernel will be pointed at. */
typedef struct {
    enum {
        CV_AT_ARENA, /* scratch memory too */
        CV_AT_INPUT,
        CV_AT_OUTPUT,
        CV_AT_BAD_INDEX, /* see cv_define_index_report */
        CV_AT_COUNTERS,  /* integers that are zero before and after each run */
        CV_AT_CONSTANT,  /* `constant`, as it is */
        CV_AT_PACKED,    /* what `packer` wrote */
    } kind;
    int port;
    const cv_tensor *constant;
    cv_kernel *packer;
    int64_t offset; /* bytes */
} cv_address;

/* The order of a task's rows. A kernel takes a turn that is not CV_EITHER_WAY as an argument. */
typedef enum { CV_EITHER_WAY, CV_FORWARDS, CV_BACKWARDS } cv_direction;

typedef struct {
    cv_gpu_traits traits;
    const cv_plan *plan;
    bool wide_indices;      /* some tensor has over 2^30 elements */
    size_t arena_bytes;     /* the plan's, and the scratch memory after it */
    int64_t counters;       /* see CV_AT_COUNTERS */
    int task;               /* the one being written */
    cv_direction direction; /* of that task */
    /* See operators/norm_sums.h. */
    struct cv_left_sums *left_sums;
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
    cv_tensor_map maps[CV_MOST_TENSOR_MAPS];
    int tables[CV_MAX_POINTERS]; /* which pointers are tables of bytes */
    int pointer_count, size_count, map_count, table_count;
    bool slows_on_nan;
    unsigned blocks, depth, threads, shared_bytes; /* the grid is blocks x 1 x depth */
    bool is_clustered;                             /* along that depth */

    /* Set on a kernel that packs constants: it runs once, and sessions keep its result. */
    size_t packed_bytes;
    struct cv_packed *packed;

    cv_kernel *next;
};

/* Adds a kernel that runs after the task's earlier ones. NULL when out of memory. */
cv_kernel *cv_kernel_begin(cv_generator *generator);
/* Ends the source with kernels/`file`, and defines THREADS. The kernel may open with
 * ENTRY(blocks on a multiprocessor), which declares its clusters too. */
cv_status cv_kernel_end(cv_kernel *kernel, const char *file, int64_t blocks, int threads);
void cv_generator_free_kernels(cv_generator *generator);

CV_PRINTF(2) void cv_kernel_print(cv_kernel *kernel, const char *format, ...);
CV_PRINTF(2) void cv_kernel_name(cv_kernel *kernel, const char *format, ...);

void cv_kernel_include(cv_kernel *kernel, const char *file);
/* Blocks along z that form a cluster; 1 for none. */
void cv_kernel_set_cluster(cv_kernel *kernel, int64_t blocks);

/* Defines the constant `name` as `*config`, a struct of `type` from kernels/tensor/config.h. */
#define CV_DEFINE_CONFIG(kernel, type, name, config)                                               \
    cv_define_config(kernel, #type, name, (const int *)(const type *){config},                     \
                     sizeof(type) / sizeof(int))
void cv_define_config(cv_kernel *kernel, const char *type, const char *name, const int *fields,
                      size_t count);
/* For a stage that the kernel lacks. `stand_in` is NoSteps or NoTensor. */
void cv_define_absent(cv_kernel *kernel, const char *name, const char *stand_in);
void cv_define_null(cv_kernel *kernel, const char *name, cv_type storage);

/* A number that the model fixes. The preprocessor may test it. */
void cv_define(cv_kernel *kernel, const char *name, int64_t value);
/* A number that may change with the input's shape, and is then an argument. An Index. */
void cv_define_size(cv_kernel *kernel, const char *name, int64_t value);
/* A positive size that Index values below 2^31 can be divided by quickly, with / and %. */
void cv_define_divisor(cv_kernel *kernel, const char *name, int64_t value);
/* A double: fixed by the model, or an argument where it `varies` with the input's shape. */
void cv_define_real(cv_kernel *kernel, const char *name, double value, bool varies);
void cv_define_pointer(cv_kernel *kernel, const char *name, cv_address address, cv_type storage);
/* A `const TensorMap *` for the tensor at `address`. See intrinsics/tensor_copy.cuh. */
void cv_define_tensor_map(cv_kernel *kernel, const char *name, cv_address address,
                          cv_tensor_map map);
/* Defines REPORT_BAD_INDEX(), which leaves the task's number, from 1, for the host to find. The
 * run then waits for the GPU, so this does nothing where the graph proves that `indices` lie from
 * `least` to `most`. */
void cv_define_index_report(cv_kernel *kernel, const cv_value *indices, int64_t least,
                            int64_t most);

/* The same things as expressions, within a line that is being printed. */
void cv_print_size(cv_kernel *kernel, int64_t value);
void cv_print_divisor(cv_kernel *kernel, int64_t value);
void cv_print_real(cv_kernel *kernel, double value);
/* These two are always arguments. */
void cv_print_integer_argument(cv_kernel *kernel, int64_t value);
void cv_print_float_argument(cv_kernel *kernel, float value);
void cv_print_pointer(cv_kernel *kernel, cv_address address, cv_type storage);

/* Adds tables that lie one after another, for kernels/common/tables.cuh. Returns the first's
 * number. */
int cv_kernel_add_tables(cv_kernel *kernel, const uint8_t *entries, int count);

/* C types: as held in memory, and as computed with (float, for every narrower float). */
const char *cv_stored_type(cv_type storage);
const char *cv_computed_type(cv_type type);

cv_address cv_address_of(const cv_value *value);
/* Memory that the kernels of one task may use between them. */
cv_address cv_generator_scratch(cv_generator *generator, size_t bytes);

/* A vector for the caller to fill, which the plan keeps. NULL after a failure. */
cv_tensor *cv_generator_constant(cv_generator *generator, cv_type type, int64_t count);

cv_address cv_generator_counters(cv_generator *generator, int64_t count);

/* Begins a kernel that rearranges `weights` into `bytes` at `*packed`. For a constant it runs
 * once for the session, and otherwise in every run. Its sizes are always arguments. */
cv_kernel *cv_kernel_begin_packing(cv_generator *generator, const cv_value *weights, size_t bytes,
                                   cv_address *packed);
