/* The device that judges the others: the graph as read, on the plain implementations. */
#include "backends/reference/plain.h"
#include "base/clock.h"

static const convolt_device_info reference_info = {
    .name = "reference",
    .description = "plain implementations with sums in double; slow, for checking results",
    .usable = true,
};

static cv_layout_rule dense_rule(const cv_target *target, const cv_node *node) {
    (void)target, (void)node;
    cv_layout_rule rule = {.operands = CV_DENSE, .output = CV_DENSE};
    for (int i = 0; i < CV_RULED_INPUTS; i++)
        rule.inputs[i] = CV_DENSE;
    return rule;
}

/* A plan needs no preparing, so it is its own executable. */
static cv_status prepare(cv_backend *backend, cv_plan *plan, cv_executable **executable) {
    (void)backend;
    *executable = plan;
    return CONVOLT_OK;
}

static void release(cv_backend *backend, cv_executable *executable) {
    (void)backend, (void)executable;
}

static cv_status run_tasks(const cv_plan *plan, const cv_run *run, void *arena) {
    for (int i = 0; i < plan->task_count; i++) {
        CV_TRY(cv_check_stop(run->stop));
        double start = cv_microseconds();
        CV_TRY(cv_run_plain(plan->tasks[i].nodes[0], run, arena));
        if (run->microseconds)
            run->microseconds[i] = cv_microseconds() - start;
    }
    return CONVOLT_OK;
}

static cv_status run_plan(cv_backend *backend, cv_executable *executable, const cv_run *run) {
    (void)backend;
    const cv_plan *plan = executable;
    void *arena = cv_alloc_data(plan->arena_bytes);
    CV_TRY_ALLOC(arena);
    cv_status status = run_tasks(plan, run, arena);
    cv_free(arena);
    return status;
}

static const char *kernel_name(const cv_executable *executable, int task) {
    (void)executable, (void)task;
    return "plain";
}

static void destroy(cv_backend *backend) {
    cv_free(backend);
}

static size_t list(convolt_device_info *devices, size_t capacity) {
    if (capacity)
        devices[0] = reference_info;
    return 1;
}

static cv_status create(int ordinal, const convolt_options *options, cv_backend **backend) {
    (void)ordinal;
    if (options->precision != CONVOLT_FP32)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the reference device runs in fp32 only");
    *backend = cv_alloc(1, sizeof **backend);
    CV_TRY_ALLOC(*backend);
    **backend = (cv_backend){
        .target = {.literal = true,
                   .alignment = 16,
                   .narrow_storage = CV_FLOAT32,
                   .layout_rule = dense_rule},
        .info = reference_info,
        .prepare = prepare,
        .release = release,
        .run = run_plan,
        .kernel_name = kernel_name,
        .destroy = destroy,
    };
    return CONVOLT_OK;
}

const cv_backend_kind cv_reference_backend = {.name = "reference", .list = list, .create = create};
