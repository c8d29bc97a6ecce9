/* The `cuda` and `musa` devices: one back end over either driver. */
#include "backends/gpu/gpu_backend.h"

#include "backends/gpu/choose.h"
#include "backends/gpu/listing.h"
#include "backends/gpu/operators/exact_floats.h"
#include "backends/gpu/operators/operators.h"
#include "backends/gpu/operators/overrides.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/resize.h"

static const cv_gpu_traits *traits_of(const cv_target *target) {
    return &((const cv_gpu_backend *)target)->traits;
}

static cv_layout_rule layout_rule(const cv_target *target, const cv_node *node) {
    const cv_gpu_operator *entry = cv_gpu_find_operator(traits_of(target), node);
    if (entry && entry->layout_rule)
        return entry->layout_rule(node);
    return (cv_layout_rule){.writes_any_layout = true};
}

/* Kernels for floats finish their results as floats, which can hold any byte but no wider integer.
 * Those for quantised values can make any type. */
static bool can_convert_result(const cv_node *node) {
    cv_type subject = cv_subject_type(node), result = node->outputs[0]->type;
    if (subject == result || cv_makes_quantized_sums(node))
        return true;
    if (subject == CV_FLOAT32)
        return cv_type_size(result) == 1 && cv_expression_has(&node->epilogue, CV_FN_QUANTIZE);
    return subject == CV_UINT8 && (node->op == &cv_pool_op || node->op == &cv_resize_op);
}

/* A prologue on bytes has so many steps that a kernel of its own is quicker. One with a Q would
 * get floats that were already rounded. */
static bool accepts_fusion(const cv_target *target, const cv_node *node) {
    const cv_gpu_operator *entry = cv_gpu_find_operator(traits_of(target), node);
    return entry && (node->epilogue.count == 0 || entry->takes_epilogue) &&
           can_convert_result(node) &&
           (node->prologue.count == 0 ||
            (node->inputs[0]->type != CV_UINT8 &&
             !cv_expression_has(&node->prologue, CV_FN_QUANTIZE) && entry->takes_prologue &&
             entry->takes_prologue(traits_of(target), node)));
}

static const char *kernel_name(const cv_executable *executable, int task) {
    return ((const cv_gpu_executable *)executable)->kernel_names[task];
}

static void destroy(cv_backend *base) {
    cv_gpu_backend *backend = (cv_gpu_backend *)base;
    if (cv_gpu_enter(backend->gpu) == CONVOLT_OK) {
        cv_gpu_free_contexts(backend);
        if (backend->packing_stream)
            cv_gpu_stream_free(backend->gpu, backend->packing_stream);
        cv_gpu_leave(backend->gpu);
    }
    cv_gpu_close(backend->gpu);
    if (backend->copiers)
        cv_thread_pool_free(backend->copiers);
    cv_region_free(&backend->tilings.region);
    cv_free(backend);
}

static cv_status create_packing_stream(cv_gpu_backend *backend) {
    CV_TRY(cv_gpu_enter(backend->gpu));
    cv_status status = cv_gpu_stream_create(backend->gpu, &backend->packing_stream);
    cv_gpu_leave(backend->gpu);
    return status;
}

static cv_status create(cv_gpu_vendor vendor, int ordinal, const convolt_options *options,
                        cv_backend **result) {
    if (options->precision == CONVOLT_BF16)
        return cv_fail(CONVOLT_UNSUPPORTED, "bf16 is for CPUs; a GPU takes fp32 or fp16");
    cv_gpu *gpu = NULL;
    CV_TRY(cv_gpu_open(vendor, ordinal, &gpu));
    cv_gpu_backend *backend = cv_alloc(1, sizeof *backend);
    if (!backend) {
        cv_gpu_close(gpu);
        return CONVOLT_OUT_OF_MEMORY;
    }
    cv_type operand = options->precision == CONVOLT_FP16 ? CV_FLOAT16 : CV_FLOAT32;
    bool has_half_products = operand == CV_FLOAT16 && cv_gpu_has(cv_gpu_describe(gpu), CV_WARP_MMA);
    int integers = true;
    cv_override("integers", &integers, 1);
    backend->base = (cv_backend){
        .target = {.overlaps_steps =
                       cv_gpu_describe(gpu)->has_graphs && !cv_override("in_order", NULL, 0),
                   .merges_siblings = true,
                   .scatters_cheaply = true,
                   .chains_shared_values = true,
                   .runs_followers = true,
                   .alignment = 16,
                   .fewest_streamed_elements =
                       operand == CV_FLOAT16 ? cv_streamed_bytes(cv_gpu_describe(gpu)) / 2 : 0,
                   .narrow_storage = operand,
                   .product_operand = operand,
                   .normalizes_groups = true,
                   .pads_channels = true,
                   .divides_norms = has_half_products && !cv_override("whole_norms", NULL, 0),
                   .joins_concats = true,
                   .reaches_through = true,
                   .transposes_enlarged = true,
                   .sums_integers = integers,
                   .spells_quantized_steps = integers,
                   .attention = {.widest_head = 128,
                                 .absorbing_depth =
                                     has_half_products &&
                                             cv_gpu_has(cv_gpu_describe(gpu), CV_WARPGROUP_MMA)
                                         ? 192
                                         : 0,
                                 .zeroes_nan_rows = true},
                   .most_loose_stores = 150000,
                   .multiplies_float8 = integers ? cv_gpu_multiplies_float8 : NULL,
                   .prefers_floats = cv_gpu_prefers_floats,
                   .layout_rule = layout_rule,
                   .accepts_fusion = accepts_fusion},
        .info = cv_describe_card(vendor, ordinal, gpu),
        .device_memory = &cv_gpu_device_memory,
        .list_candidates = cv_gpu_list_candidates,
        .settle = cv_gpu_settle,
        .prepare = cv_gpu_prepare,
        .release = cv_gpu_release,
        .run = cv_gpu_run,
        .kernel_name = kernel_name,
        .destroy = destroy,
    };
    backend->gpu = gpu;
    backend->threads = options->threads;
    backend->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    backend->nvjpeg =
        (cv_nvjpeg){.lock = PTHREAD_MUTEX_INITIALIZER, .decoding = PTHREAD_MUTEX_INITIALIZER};
    cv_status status = cv_describe_traits(cv_gpu_describe(gpu), &backend->traits);
    if (status == CONVOLT_OK)
        status = create_packing_stream(backend);
    if (status == CONVOLT_OK)
        *result = &backend->base;
    else
        destroy(&backend->base);
    return status;
}

static size_t list_cuda(convolt_device_info *devices, size_t capacity) {
    return cv_list_cards(CV_VENDOR_CUDA, devices, capacity);
}

static size_t list_musa(convolt_device_info *devices, size_t capacity) {
    return cv_list_cards(CV_VENDOR_MUSA, devices, capacity);
}

static int count_cuda(void) {
    return cv_gpu_count_present(CV_VENDOR_CUDA);
}

static int count_musa(void) {
    return cv_gpu_count_present(CV_VENDOR_MUSA);
}

static cv_status create_cuda(int ordinal, const convolt_options *options, cv_backend **backend) {
    return create(CV_VENDOR_CUDA, ordinal, options, backend);
}

static cv_status create_musa(int ordinal, const convolt_options *options, cv_backend **backend) {
    return create(CV_VENDOR_MUSA, ordinal, options, backend);
}

const cv_backend_kind cv_cuda_backend = {"cuda", list_cuda, count_cuda, create_cuda};
const cv_backend_kind cv_musa_backend = {"musa", list_musa, count_musa, create_musa};
