/* The `cpu` device. */
#include <stdio.h>
#include <unistd.h>

#include "backends/cpu/choose.h"

static void describe(const cv_instruction_set *set, int threads, convolt_device_info *info) {
    *info = (convolt_device_info){.name = "cpu", .usable = true};
    snprintf(info->description, sizeof info->description, "%s%s, %d thread%s", set->name,
             set->has_bf16 ? " with bf16" : "", threads, threads == 1 ? "" : "s");
}

static size_t list(convolt_device_info *devices, size_t capacity) {
    if (capacity == 0)
        return 1;
    cv_instruction_set set;
    if (cv_choose_instruction_set(&set) == CONVOLT_OK) {
        describe(&set, cv_usable_cpus(), devices);
    } else {
        *devices = (convolt_device_info){.name = "cpu"};
        snprintf(devices->description, sizeof devices->description, "%s", convolt_error_message());
    }
    return 1;
}

static const char *kernel_name(const cv_executable *executable, int task) {
    const cv_cpu_task *prepared = &((const cv_cpu_plan *)executable)->tasks[task];
    return prepared->stages ? prepared->kernel : "plain";
}

static void destroy(cv_backend *backend) {
    cv_cpu *cpu = (cv_cpu *)backend;
    cv_cpu_free_workspaces(cpu);
    cv_thread_pool_free(cpu->pool);
    cv_free(cpu);
}

/* Within the sizes for which the layers' shares of it make sense. */
static int64_t l2_bytes(void) {
    enum { LEAST = 512 * 1024, USUAL = 1024 * 1024, MOST = 2048 * 1024 };
    int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return bytes > 0 ? cv_min(cv_max(bytes, LEAST), MOST) : USUAL;
}

static cv_status create(int ordinal, const convolt_options *options, cv_backend **backend) {
    (void)ordinal;
    cv_instruction_set set;
    CV_TRY(cv_choose_instruction_set(&set));
    if (options->precision == CONVOLT_FP16)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "fp16 is for GPUs; the CPU runs fp32 or bf16");
    if (options->precision == CONVOLT_BF16 && !set.has_bf16)
        return cv_fail(CONVOLT_UNSUPPORTED,
                       "bf16 needs AVX-512 BF16, and this CPU runs %s without it", set.name);

    cv_cpu *cpu = cv_alloc(1, sizeof *cpu);
    CV_TRY_ALLOC(cpu);
    cpu->l2_bytes = l2_bytes();
    cpu->set = set;
    cpu->kernels = set.kernels;
    bool rounds = options->precision == CONVOLT_BF16 && (set.bf16_is_quick || set.amx);
    cpu->backend = (cv_backend){
        .target = {.sums_integers = true,
                   .alignment = sizeof(float),
                   .narrow_storage = CV_FLOAT32,
                   .product_operand = rounds ? CV_BFLOAT16 : CV_FLOAT32,
                   .normalizes_groups = true,
                   /* Shorter rows are quicker to normalise side by side, and fewer to share by
                      columns. */
                   .attention = {.widest_head = INT64_MAX,
                                 .fewest_queries = 24,
                                 .fewest_keys = 32,
                                 .takes_float64 = true,
                                 .zeroes_nan_rows = true},
                   .layout_rule = cv_cpu_layout_rule,
                   .accepts_fusion = cv_cpu_accepts_fusion},
        .list_candidates = cv_cpu_list_candidates,
        .settle = cv_cpu_settle,
        .prepare = cv_cpu_prepare,
        .release = cv_cpu_release,
        .run = cv_cpu_run,
        .kernel_name = kernel_name,
        .preprocess = cv_cpu_preprocess,
        .destroy = destroy,
    };
    cv_status status = cv_thread_pool_create(options->threads, &cpu->pool);
    if (status != CONVOLT_OK) {
        destroy(&cpu->backend);
        return status;
    }
    describe(&set, cv_thread_pool_size(cpu->pool), &cpu->backend.info);
    *backend = &cpu->backend;
    return CONVOLT_OK;
}

const cv_backend_kind cv_cpu_backend = {.name = "cpu", .list = list, .create = create};
