/* Launching kernels, one at a time or as a graph. */
#include <string.h>

#include "backends/gpu/drivers/device.h"
#include "base/memory.h"

enum { MAX_GRID_HEIGHT = 65535, MAX_THREADS = 1024, MAX_ARGUMENT_BYTES = 4096 };

struct cv_gpu_graph {
    cv_region region;
    cv_gpu_launch *launches;
    int count;
    /* With driver graphs. An update names a node of the definition, so that is kept. */
    void *definition, *executable;
    void **nodes;
};

static cv_status raise_shared_limit(cv_gpu *gpu, cv_gpu_kernel *kernel, unsigned bytes) {
    cv_status status = CONVOLT_OK;
    pthread_mutex_lock(&gpu->setup_lock);
    if (bytes > kernel->shared_limit) {
        status = CV_GPU_CALL(gpu, FuncSetAttribute, kernel->function,
                             CV_FUNCTION_DYNAMIC_SHARED_LIMIT, (int)bytes);
        if (status == CONVOLT_OK)
            kernel->shared_limit = bytes;
    }
    pthread_mutex_unlock(&gpu->setup_lock);
    return status;
}

/* Checks a launch against the card's limits, and lets its kernel have the shared memory. */
static cv_status admit(cv_gpu *gpu, const cv_gpu_launch *launch) {
    const unsigned *grid = launch->grid;
    if (grid[0] > INT32_MAX || grid[1] > MAX_GRID_HEIGHT || grid[2] > MAX_GRID_HEIGHT ||
        launch->threads > MAX_THREADS || launch->argument_bytes > MAX_ARGUMENT_BYTES ||
        launch->shared_bytes > (unsigned)gpu->info.shared_bytes)
        return cv_fail(CONVOLT_UNSUPPORTED,
                       "a launch of %u x %u x %u blocks of %u threads, with %u bytes of shared "
                       "memory and %zu of arguments, is past the GPU's limits",
                       grid[0], grid[1], grid[2], launch->threads, launch->shared_bytes,
                       launch->argument_bytes);
    if (gpu->driver.vendor->has_extended_calls &&
        launch->shared_bytes > launch->kernel->shared_limit)
        return raise_shared_limit(gpu, launch->kernel, launch->shared_bytes);
    return CONVOLT_OK;
}

typedef struct {
    cv_encoded_map maps[CV_MOST_TENSOR_MAPS];
    void *list[2];
} parameters;

static cv_status gather_parameters(cv_gpu *gpu, const cv_gpu_launch *launch, const void *arguments,
                                   parameters *gathered) {
    gathered->list[0] = (void *)arguments;
    gathered->list[1] = gathered->maps;
    for (int i = 0; i < launch->map_count; i++)
        CV_TRY(cv_gpu_encode_map(gpu, &launch->maps[i],
                                 ((void *const *)arguments)[launch->maps[i].pointer],
                                 &gathered->maps[i]));
    return CONVOLT_OK;
}

static bool starts_early(const cv_gpu *gpu, const cv_gpu_launch *launch) {
    return launch->may_start_early && cv_gpu_has(&gpu->info, CV_DEPENDENT_LAUNCH);
}

static cv_status launch_early(cv_gpu *gpu, const cv_gpu_launch *launch, parameters *gathered,
                              void *stream) {
    static const cv_driver_attribute early = {CV_LAUNCH_PROGRAMMATIC, .value = 1};
    cv_driver_launch configuration = {.grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
                                      .block = {launch->threads, 1, 1},
                                      .shared_bytes = launch->shared_bytes,
                                      .stream = stream,
                                      .attributes = &early,
                                      .attribute_count = 1};
    return CV_GPU_CALL(gpu, LaunchKernelEx, &configuration, launch->kernel->function,
                       gathered->list, NULL);
}

cv_status cv_gpu_launch_kernel(cv_gpu *gpu, const cv_gpu_launch *launch, void *stream) {
    CV_TRY(admit(gpu, launch));
    parameters gathered;
    CV_TRY(gather_parameters(gpu, launch, launch->arguments, &gathered));
    if (starts_early(gpu, launch))
        return launch_early(gpu, launch, &gathered, stream);
    return CV_GPU_CALL(gpu, LaunchKernel, launch->kernel->function, launch->grid[0],
                       launch->grid[1], launch->grid[2], launch->threads, 1, 1,
                       launch->shared_bytes, stream, gathered.list, NULL);
}

static cv_driver_node describe_node(const cv_gpu_launch *launch, parameters *gathered) {
    return (cv_driver_node){.function = launch->kernel->function,
                            .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
                            .block = {launch->threads, 1, 1},
                            .shared_bytes = launch->shared_bytes,
                            .parameters = gathered->list};
}

static bool repeats_earlier(const int *values, int index) {
    for (int i = 0; i < index; i++)
        if (values[i] == values[index])
            return true;
    return false;
}

static cv_status add_node(cv_gpu *gpu, cv_gpu_graph *graph, const cv_gpu_launch *launch,
                          int index) {
    parameters gathered;
    CV_TRY(gather_parameters(gpu, launch, launch->arguments, &gathered));
    cv_driver_node node = describe_node(launch, &gathered);
    CV_TRY(CV_GPU_CALL(gpu, GraphAddKernelNode, &graph->nodes[index], graph->definition, NULL, 0,
                       &node));
    cv_driver_edge edge = {0};
    if (starts_early(gpu, launch))
        edge = (cv_driver_edge){.from_port = CV_PORT_PROGRAMMATIC, .type = CV_EDGE_PROGRAMMATIC};
    for (int i = 0; i < launch->after_count; i++)
        if (!repeats_earlier(launch->after, i)) /* the driver refuses a second edge */
            CV_TRY(CV_GPU_CALL(gpu, GraphAddDependencies, graph->definition,
                               &graph->nodes[launch->after[i]], &graph->nodes[index], &edge, 1));
    return CONVOLT_OK;
}

static cv_status instantiate(cv_gpu *gpu, cv_gpu_graph *graph, const cv_gpu_launch *launches) {
    graph->nodes = (void **)cv_region_alloc(&graph->region, (size_t)graph->count, sizeof(void *));
    CV_TRY_ALLOC(graph->nodes);
    CV_TRY(CV_GPU_CALL(gpu, GraphCreate, &graph->definition, 0));
    for (int i = 0; i < graph->count; i++)
        CV_TRY(add_node(gpu, graph, &launches[i], i));
    return CV_GPU_CALL(gpu, GraphInstantiateWithFlags, &graph->executable, graph->definition, 0);
}

static cv_status fill_graph(cv_gpu *gpu, cv_gpu_graph *graph, const cv_gpu_launch *launches) {
    graph->launches = cv_region_alloc(&graph->region, (size_t)graph->count, sizeof *launches);
    CV_TRY_ALLOC(graph->launches);
    for (int i = 0; i < graph->count; i++) {
        CV_TRY(admit(gpu, &launches[i]));
        cv_gpu_launch *copy = &graph->launches[i];
        *copy = launches[i];
        copy->after = NULL;
        copy->after_count = 0;
        copy->arguments = cv_region_copy(&graph->region, copy->arguments, copy->argument_bytes);
        CV_TRY_ALLOC(copy->arguments);
    }
    return gpu->info.has_graphs ? instantiate(gpu, graph, launches) : CONVOLT_OK;
}

cv_status cv_gpu_graph_create(cv_gpu *gpu, const cv_gpu_launch *launches, int count,
                              cv_gpu_graph **graph) {
    *graph = cv_alloc(1, sizeof **graph);
    CV_TRY_ALLOC(*graph);
    (*graph)->count = count;
    cv_status status = fill_graph(gpu, *graph, launches);
    if (status != CONVOLT_OK) {
        cv_gpu_graph_free(gpu, *graph);
        *graph = NULL;
    }
    return status;
}

cv_status cv_gpu_graph_update(cv_gpu *gpu, cv_gpu_graph *graph, int index, const void *arguments) {
    const cv_gpu_launch *launch = &graph->launches[index];
    if (memcmp(launch->arguments, arguments, launch->argument_bytes) == 0)
        return CONVOLT_OK;
    if (graph->executable) {
        parameters gathered;
        CV_TRY(gather_parameters(gpu, launch, arguments, &gathered));
        cv_driver_node node = describe_node(launch, &gathered);
        CV_TRY(CV_GPU_CALL(gpu, GraphExecKernelNodeSetParams, graph->executable,
                           graph->nodes[index], &node));
    }
    memcpy((void *)launch->arguments, arguments, launch->argument_bytes);
    return CONVOLT_OK;
}

cv_status cv_gpu_graph_replay(cv_gpu *gpu, cv_gpu_graph *graph, void *stream) {
    if (graph->executable)
        return CV_GPU_CALL(gpu, GraphLaunch, graph->executable, stream);
    for (int i = 0; i < graph->count; i++)
        CV_TRY(cv_gpu_launch_kernel(gpu, &graph->launches[i], stream));
    return CONVOLT_OK;
}

void cv_gpu_graph_free(cv_gpu *gpu, cv_gpu_graph *graph) {
    if (!graph)
        return;
    if (graph->executable)
        gpu->driver.api.GraphExecDestroy(graph->executable);
    if (graph->definition)
        gpu->driver.api.GraphDestroy(graph->definition);
    cv_region_free(&graph->region);
    cv_free(graph);
}
