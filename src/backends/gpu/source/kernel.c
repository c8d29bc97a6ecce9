#include "backends/gpu/source/kernel.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "backends/gpu/operators/residency.h"
#include "ops/bounds.h"
#include "ops/quantized.h"

static void keep_failure(cv_generator *generator, cv_status status) {
    if (generator->status == CONVOLT_OK)
        generator->status = status;
}

static int next_slot(cv_kernel *kernel, int *count, int capacity) {
    if (*count < capacity)
        return (*count)++;
    keep_failure(kernel->generator,
                 cv_fail(CONVOLT_UNSUPPORTED, "a kernel needs more arguments than a GPU takes"));
    return 0;
}

static int add_size(cv_kernel *kernel, int64_t value) {
    int slot = next_slot(kernel, &kernel->size_count, CV_MAX_SIZES);
    kernel->sizes[slot] = value;
    return slot;
}

cv_kernel *cv_kernel_begin(cv_generator *generator) {
    cv_kernel *kernel = cv_alloc(1, sizeof *kernel);
    if (!kernel) {
        keep_failure(generator, CONVOLT_OUT_OF_MEMORY);
        return NULL;
    }
    kernel->generator = generator;
    kernel->task = generator->task;
    kernel->sizes_are_arguments = generator->plan->shapes_vary;
    kernel->depth = 1;
    *(generator->last ? &generator->last->next : &generator->first) = kernel;
    generator->last = kernel;
    return kernel;
}

cv_kernel *cv_kernel_begin_packing(cv_generator *generator, const cv_value *weights, size_t bytes,
                                   cv_address *packed) {
    cv_kernel *kernel = cv_kernel_begin(generator);
    if (!kernel)
        return NULL;
    kernel->sizes_are_arguments = true;
    if (weights->constant) {
        kernel->packed_bytes = bytes;
        *packed = (cv_address){.kind = CV_AT_PACKED, .packer = kernel};
    } else {
        *packed = cv_generator_scratch(generator, bytes);
    }
    return kernel;
}

/* Blocks past a few on a multiprocessor are not missed. */
static bool can_spare_shared(const cv_kernel *kernel, int64_t total) {
    const cv_gpu_info *gpu = kernel->generator->traits.gpu;
    int blocks = 8;
    while (blocks > 1 && (int)kernel->shared_bytes > cv_shared_bytes_each(gpu, blocks))
        blocks--;
    return cv_gpu_has(gpu, CV_WARP_MMA) && total <= cv_shared_bytes_each(gpu, blocks);
}

/* See kernels/common/tables.cuh. */
static void add_tables(cv_kernel *kernel, cv_text *source) {
    int64_t at = cv_round_up(kernel->shared_bytes, 128);
    int64_t end = at + (int64_t)kernel->table_count * CV_TABLE_SIZE;
    if (can_spare_shared(kernel, end)) {
        cv_text_add(source, "#define TABLES_AT %" PRId64 "\n", at);
        kernel->shared_bytes = (unsigned)end;
    }
    cv_text_add(source, "#define TABLE_COUNT %d\n#define TABLE_POINTERS", kernel->table_count);
    for (int i = 0; i < kernel->table_count; i++)
        cv_text_add(source, " %d,", kernel->tables[i]);
    cv_text_append(source, "\n#include \"common/tables.cuh\"\n");
}

cv_status cv_kernel_end(cv_kernel *kernel, const char *file, int64_t blocks, int threads) {
    cv_generator *generator = kernel->generator;
    if (blocks > INT32_MAX)
        keep_failure(generator, cv_fail(CONVOLT_UNSUPPORTED,
                                        "%" PRId64 " blocks are past the GPU's limit", blocks));
    kernel->blocks = (unsigned)blocks;
    kernel->threads = (unsigned)threads;
    if (!kernel->name[0])
        cv_kernel_name(kernel, "%.*s", (int)strcspn(file, "."), file);

    char backwards[40] = "false";
    if (generator->direction != CV_EITHER_WAY && kernel->packed_bytes == 0)
        snprintf(backwards, sizeof backwards, "(args.sizes[%d] != 0)",
                 add_size(kernel, generator->direction == CV_BACKWARDS));

    cv_text whole = {0};
    cv_text_add(&whole, "#define GOES_BACKWARDS %s\n", backwards);
    cv_text_add(&whole,
                "#define WIDE_INDICES %d\n#define POINTER_COUNT %d\n#define SIZE_COUNT %d\n"
                "#define THREADS %d\n#include \"common/arguments.cuh\"\n"
                "#include \"common/functions.cuh\"\n#include \"common/vector.cuh\"\n"
                "#include \"common/indirect.cuh\"\n#include \"common/remainders.cuh\"\n",
                generator->wide_indices, kernel->pointer_count, kernel->size_count, threads);
    if (kernel->is_clustered)
        cv_text_add(&whole,
                    "#include \"intrinsics/clusters.cuh\"\n#define ENTRY(blocks) "
                    "CLUSTER_KERNEL(THREADS, blocks, %u)\n",
                    kernel->depth);
    else
        cv_text_append(&whole, "#define ENTRY(blocks) KERNEL(THREADS, blocks)\n");
    if (kernel->table_count > 0)
        add_tables(kernel, &whole);
    cv_text_append(&whole, cv_text_string(&kernel->source));
    cv_text_add(&whole, "#include \"%s\"\n", file);
    keep_failure(generator, kernel->source.status);
    keep_failure(generator, whole.status);
    cv_text_free(&kernel->source);
    kernel->source = whole;
    return generator->status;
}

void cv_generator_free_kernels(cv_generator *generator) {
    while (generator->first) {
        cv_kernel *next = generator->first->next;
        cv_text_free(&generator->first->source);
        cv_free(generator->first);
        generator->first = next;
    }
    generator->last = NULL;
}

void cv_kernel_print(cv_kernel *kernel, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cv_text_add_list(&kernel->source, format, arguments);
    va_end(arguments);
}

void cv_kernel_name(cv_kernel *kernel, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(kernel->name, sizeof kernel->name, format, arguments);
    va_end(arguments);
}

void cv_print_integer_argument(cv_kernel *kernel, int64_t value) {
    cv_kernel_print(kernel, "Index(args.sizes[%d])", add_size(kernel, value));
}

void cv_print_size(cv_kernel *kernel, int64_t value) {
    if (kernel->sizes_are_arguments)
        cv_print_integer_argument(kernel, value);
    else
        cv_kernel_print(kernel, "Index(%" PRId64 ")", value);
}

void cv_print_divisor(cv_kernel *kernel, int64_t value) {
    if (kernel->generator->wide_indices) {
        cv_print_size(kernel, value);
    } else if (!kernel->sizes_are_arguments) {
        cv_kernel_print(kernel, "FixedDivisor<%" PRId64 ">()", value);
    } else {
        uint64_t divisor = (uint64_t)cv_max(value, 1), shift = 0;
        while (UINT64_C(1) << shift < divisor)
            shift++;
        uint64_t multiplier = (((UINT64_C(1) << shift) - divisor) << 32) / divisor + 1;
        int slot = add_size(kernel, value);
        add_size(kernel, (int64_t)(shift << 32 | multiplier));
        cv_kernel_print(kernel, "Divisor(args.sizes[%d], args.sizes[%d])", slot, slot + 1);
    }
}

static int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Bits are exact, cover infinities, and do not depend on the locale's decimal point. */
void cv_print_real(cv_kernel *kernel, double value) {
    cv_kernel_print(kernel, "double_from_bits(0x%" PRIx64 "ull)", (uint64_t)bits_of(value));
}

void cv_print_float_argument(cv_kernel *kernel, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    cv_kernel_print(kernel, "__uint_as_float((unsigned)args.sizes[%d])", add_size(kernel, bits));
}

void cv_print_pointer(cv_kernel *kernel, cv_address address, cv_type storage) {
    int slot = next_slot(kernel, &kernel->pointer_count, CV_MAX_POINTERS);
    kernel->pointers[slot] = address;
    cv_kernel_print(kernel, "((%s *)args.pointers[%d])", cv_stored_type(storage), slot);
}

int cv_kernel_add_tables(cv_kernel *kernel, const uint8_t *entries, int count) {
    cv_tensor *tables =
        cv_generator_constant(kernel->generator, CV_UINT8, (int64_t)count * CV_TABLE_SIZE);
    if (tables)
        memcpy(tables->data, entries, cv_tensor_bytes(tables));
    int first = kernel->table_count;
    for (int64_t i = 0; i < count; i++) {
        int slot = next_slot(kernel, &kernel->pointer_count, CV_MAX_POINTERS);
        kernel->pointers[slot] =
            (cv_address){.kind = CV_AT_CONSTANT, .offset = i * CV_TABLE_SIZE, .constant = tables};
        kernel->tables[next_slot(kernel, &kernel->table_count, CV_MAX_POINTERS)] = slot;
    }
    return first;
}

void cv_define(cv_kernel *kernel, const char *name, int64_t value) {
    cv_kernel_print(kernel, "#define %s (%" PRId64 ")\n", name, value);
}

void cv_define_size(cv_kernel *kernel, const char *name, int64_t value) {
    cv_kernel_print(kernel, "#define %s ", name);
    cv_print_size(kernel, value);
    cv_kernel_print(kernel, "\n");
}

void cv_define_divisor(cv_kernel *kernel, const char *name, int64_t value) {
    cv_kernel_print(kernel, "#define %s ", name);
    cv_print_divisor(kernel, value);
    cv_kernel_print(kernel, "\n");
}

void cv_define_real(cv_kernel *kernel, const char *name, double value, bool varies) {
    cv_kernel_print(kernel, "#define %s ", name);
    if (varies && kernel->sizes_are_arguments)
        cv_kernel_print(kernel, "double_from_bits(args.sizes[%d])",
                        add_size(kernel, bits_of(value)));
    else
        cv_print_real(kernel, value);
    cv_kernel_print(kernel, "\n");
}

void cv_define_pointer(cv_kernel *kernel, const char *name, cv_address address, cv_type storage) {
    cv_kernel_print(kernel, "#define %s ", name);
    cv_print_pointer(kernel, address, storage);
    cv_kernel_print(kernel, "\n");
}

void cv_define_tensor_map(cv_kernel *kernel, const char *name, cv_address address,
                          cv_tensor_map map) {
    map.pointer = next_slot(kernel, &kernel->pointer_count, CV_MAX_POINTERS);
    kernel->pointers[map.pointer] = address;
    int slot = next_slot(kernel, &kernel->map_count, CV_MOST_TENSOR_MAPS);
    kernel->maps[slot] = map;
    cv_kernel_print(kernel, "#define %s (maps.all + %d)\n", name, slot);
}

void cv_define_null(cv_kernel *kernel, const char *name, cv_type storage) {
    cv_kernel_print(kernel, "#define %s ((%s *)nullptr)\n", name, cv_stored_type(storage));
}

void cv_kernel_include(cv_kernel *kernel, const char *file) {
    cv_kernel_print(kernel, "#include \"%s\"\n", file);
}

void cv_define_config(cv_kernel *kernel, const char *type, const char *name, const int *fields,
                      size_t count) {
    if (!strstr(cv_text_string(&kernel->source), "tensor/config.h"))
        cv_kernel_include(kernel, "tensor/config.h");
    cv_kernel_print(kernel, "constexpr %s %s = {", type, name);
    for (size_t i = 0; i < count; i++)
        cv_kernel_print(kernel, i + 1 < count ? "%d, " : "%d};\n", fields[i]);
}

void cv_define_absent(cv_kernel *kernel, const char *name, const char *stand_in) {
    cv_kernel_include(kernel, "tensor/absent.cuh");
    cv_kernel_print(kernel, "typedef %s %s;\n", stand_in, name);
}

void cv_kernel_set_cluster(cv_kernel *kernel, int64_t blocks) {
    kernel->depth = (unsigned)blocks;
    kernel->is_clustered = blocks > 1;
}

void cv_define_index_report(cv_kernel *kernel, const cv_value *indices, int64_t least,
                            int64_t most) {
    cv_bounds bounds = cv_integer_bounds(indices);
    if (bounds.least >= (double)least && bounds.most <= (double)most) {
        cv_kernel_print(kernel, "#define REPORT_BAD_INDEX() (void)0\n");
        return;
    }
    cv_kernel_print(kernel, "#define REPORT_BAD_INDEX() (void)(");
    cv_print_pointer(kernel, (cv_address){.kind = CV_AT_BAD_INDEX}, CV_INT32);
    cv_kernel_print(kernel, "[0] = (int)args.sizes[%d])\n", add_size(kernel, kernel->task + 1));
}

const char *cv_stored_type(cv_type storage) {
    static const char *const names[] = {
        [CV_FLOAT32] = "float",
        [CV_FLOAT16] = "half",
        [CV_FLOAT64] = "double",
        [CV_INT64] = "long long",
        [CV_INT32] = "int",
        [CV_INT8] = "signed char",
        [CV_UINT8] = "unsigned char",
        [CV_BOOL] = "unsigned char",
        [CV_BFLOAT16] = "Bfloat",
        [CV_INT16] = "short",
        [CV_UINT16] = "unsigned short",
        [CV_UINT32] = "unsigned",
        [CV_UINT64] = "unsigned long long",
        [CV_INT4] = "signed char",
        [CV_UINT4] = "unsigned char",
        [CV_FLOAT8] = "Float8",
    };
    return names[storage];
}

const char *cv_computed_type(cv_type type) {
    if (type == CV_BOOL)
        return "bool";
    return cv_stored_type(cv_type_is_float(type) && type != CV_FLOAT64 ? CV_FLOAT32 : type);
}

cv_address cv_address_of(const cv_value *value) {
    const cv_buffer *buffer = value->layout.buffer;
    cv_address address = {.port = buffer->port, .constant = buffer->constant};
    address.offset = value->layout.offset * (int64_t)cv_type_size(buffer->storage);
    switch (buffer->home) {
    case CV_IN_INPUT: address.kind = CV_AT_INPUT; break;
    case CV_IN_OUTPUT: address.kind = CV_AT_OUTPUT; break;
    case CV_IN_CONSTANT: address.kind = CV_AT_CONSTANT; break;
    default: address.offset += (int64_t)buffer->arena_offset;
    }
    return address;
}

cv_address cv_generator_scratch(cv_generator *generator, size_t bytes) {
    cv_address address = {.kind = CV_AT_ARENA, .offset = (int64_t)generator->arena_bytes};
    generator->arena_bytes += (size_t)cv_round_up((int64_t)bytes, CV_ARENA_ALIGNMENT);
    return address;
}

cv_tensor *cv_generator_constant(cv_generator *generator, cv_type type, int64_t count) {
    cv_value *holder = cv_graph_add_value(generator->plan->graph, "");
    cv_shape shape = {1, {count}};
    cv_tensor *tensor = NULL;
    cv_status status = holder ? cv_shape_check(&shape) : CONVOLT_OUT_OF_MEMORY;
    keep_failure(generator,
                 status == CONVOLT_OK ? cv_tensor_create(type, &shape, &tensor) : status);
    if (tensor)
        cv_value_set_constant(holder, tensor);
    cv_tensor_release(tensor);
    return tensor;
}

cv_address cv_generator_counters(cv_generator *generator, int64_t count) {
    cv_address address = {.kind = CV_AT_COUNTERS,
                          .offset = generator->counters * (int64_t)sizeof(int)};
    generator->counters += count;
    return address;
}
