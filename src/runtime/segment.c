#include "runtime/segment.h"

#include <string.h>

#include "ops/concat.h"
#include "ops/elementwise.h"
#include "runtime/array.h"
#include "runtime/tuner.h"

typedef struct cached_plan {
    struct cached_plan *older;
    atomic_int runs; /* that are using it; it rises only under the device's `lookup` */
    cv_plan *plan;
    cv_executable *executable;
    bool prepared;
    cv_region region;
    cv_tensor *inputs; /* the key; only deciding inputs have data */
} cached_plan;

struct cv_segment {
    cv_device *device;
    cv_graph *graph;
    bool *deciding; /* by value index */
    bool has_deciding_input, shapes_vary, plans_once;
    cached_plan *newest; /* in the order of last use */
};

/* Marks each value whose elements a shape depends on. */
static void mark_deciding(const cv_graph *graph, bool *deciding) {
    for (const cv_node *node = graph->last; node; node = node->previous) {
        bool result_decides = false;
        for (int i = 0; i < node->output_count; i++)
            result_decides |= deciding[node->outputs[i]->index];
        for (int i = 0; i < node->input_count; i++) {
            bool read = result_decides && !cv_has_input_bit(node->op->shape_only_inputs, i);
            if (node->inputs[i] && (read || cv_has_input_bit(node->op->deciding_inputs, i)))
                deciding[node->inputs[i]->index] = true;
        }
    }
}

cv_status cv_segment_create(cv_device *device, cv_graph *graph, bool fixed_shapes,
                            cv_segment **result) {
    cv_segment *segment = cv_alloc(1, sizeof *segment + (size_t)graph->value_count * sizeof(bool));
    CV_TRY_ALLOC(segment);
    *segment = (cv_segment){.device = device, .graph = graph, .deciding = (bool *)(segment + 1)};
    mark_deciding(graph, segment->deciding);
    for (int i = 0; i < graph->input_count; i++)
        segment->has_deciding_input |= cv_segment_reads(segment, i);
    segment->shapes_vary = !fixed_shapes || segment->has_deciding_input;
    *result = segment;
    return CONVOLT_OK;
}

bool cv_segment_reads(const cv_segment *segment, int input) {
    return segment->deciding[segment->graph->inputs[input]->index];
}

bool cv_segment_is_fixed(const cv_segment *segment) {
    return !segment->shapes_vary;
}

void cv_segment_plan_only_once(cv_segment *segment) {
    segment->plans_once = true;
}

/* Keeps what the plan holds as it is, and what it takes to work out shapes and rows again. */
static void drop_weights(const cv_segment *segment) {
    for (cv_value *value = segment->graph->newest_value; value; value = value->older) {
        const cv_op *user = value->user_count ? value->users[0]->op : NULL;
        if (!value->constant || segment->deciding[value->index] || user == &cv_elementwise_op ||
            user == &cv_concat_op || cv_shape_count(&value->shape) <= CV_MAX_RANK)
            continue;
        cv_tensor_release(value->constant);
        value->constant = NULL;
    }
}

/* Frees the older ones too. The caller holds `planning`. */
static void free_plans(cv_backend *backend, cached_plan *cached) {
    for (cached_plan *older; cached; cached = older) {
        older = cached->older;
        if (cached->prepared)
            backend->release(backend, cached->executable);
        cv_plan_free(cached->plan);
        cv_region_free(&cached->region);
        cv_free(cached);
    }
}

void cv_segment_free(cv_segment *segment) {
    if (!segment)
        return;
    if (segment->newest) {
        pthread_mutex_lock(&segment->device->planning);
        free_plans(segment->device->backend, segment->newest);
        pthread_mutex_unlock(&segment->device->planning);
    }
    cv_free(segment);
}

static bool matches_key(const cv_tensor *key, const convolt_tensor *input) {
    if (key->type != (cv_type)input->type || key->shape.rank != input->rank)
        return false;
    for (int axis = 0; axis < input->rank; axis++)
        if (key->shape.dims[axis] != input->dims[axis])
            return false;
    size_t bytes = key->data ? cv_tensor_bytes(key) : 0;
    return bytes == 0 || memcmp(key->data, input->data, bytes) == 0;
}

static bool plan_fits(const cached_plan *cached, const convolt_tensor *inputs, int count) {
    for (int i = 0; i < count; i++)
        if (!matches_key(&cached->inputs[i], &inputs[i]))
            return false;
    return true;
}

/* Counts a run of the plan, if there is one. */
static cached_plan *find_plan(cv_segment *segment, const convolt_tensor *inputs) {
    pthread_mutex_lock(&segment->device->lookup);
    cached_plan **link = &segment->newest;
    while (*link && !plan_fits(*link, inputs, segment->graph->input_count))
        link = &(*link)->older;
    cached_plan *found = *link;
    if (found) {
        *link = found->older;
        found->older = segment->newest;
        segment->newest = found;
        atomic_fetch_add(&found->runs, 1);
    }
    pthread_mutex_unlock(&segment->device->lookup);
    return found;
}

/* Returns the plans that made room. One that is running stays until a later plan comes, so that
 * only a thread that plans ever has to free one. */
static cached_plan *keep_plan(cv_segment *segment, cached_plan *cached) {
    atomic_init(&cached->runs, 1);
    pthread_mutex_lock(&segment->device->lookup);
    cached->older = segment->newest;
    segment->newest = cached;
    cached_plan *evicted = NULL, **link = &segment->newest;
    for (int place = 0; (cached = *link); place++) {
        if (place < CV_PLANS_KEPT || atomic_load(&cached->runs) > 0) {
            link = &cached->older;
            continue;
        }
        *link = cached->older;
        cached->older = evicted;
        evicted = cached;
    }
    pthread_mutex_unlock(&segment->device->lookup);
    return evicted;
}

static cv_status copy_key(const cv_segment *segment, const convolt_tensor *inputs,
                          cached_plan *cached) {
    int count = segment->graph->input_count;
    cached->inputs = cv_region_alloc(&cached->region, (size_t)count, sizeof(cv_tensor));
    CV_TRY_ALLOC(cached->inputs);
    for (int i = 0; i < count; i++) {
        cv_tensor *key = &cached->inputs[i];
        *key = cv_array_view(&inputs[i]);
        key->data = NULL;
        if (cv_segment_reads(segment, i)) {
            key->data = cv_region_copy(&cached->region, inputs[i].data, cv_tensor_bytes(key));
            CV_TRY_ALLOC(key->data);
        }
    }
    return CONVOLT_OK;
}

/* The caller frees `*result`, also after a failure. */
static cv_status make_plan(const cv_segment *segment, const convolt_tensor *inputs,
                           cached_plan **result) {
    cv_backend *backend = segment->device->backend;
    cached_plan *cached = *result = cv_alloc(1, sizeof *cached);
    CV_TRY_ALLOC(cached);
    CV_TRY(copy_key(segment, inputs, cached));
    cv_plan_request request = {segment->graph, cached->inputs, backend,
                               .shapes_vary = segment->shapes_vary};
    cv_plan *plan = NULL;
    CV_TRY(backend->tunes ? cv_plan_and_tune(&request, &plan) : cv_plan_create(&request, &plan));
    cached->plan = plan;
    plan->is_last = segment->plans_once;
    if (plan->is_last)
        drop_weights(segment);
    CV_TRY(backend->prepare(backend, plan, &cached->executable));
    cached->prepared = true;
    return CONVOLT_OK;
}

/* Deciding inputs are in host memory. */
static cv_status acquire_plan(cv_segment *segment, const convolt_tensor *inputs,
                              cached_plan **cached) {
    *cached = find_plan(segment, inputs);
    if (*cached)
        return CONVOLT_OK;
    cv_status status = CONVOLT_OK;
    pthread_mutex_lock(&segment->device->planning);
    *cached = find_plan(segment, inputs); /* another thread may have made it meanwhile */
    if (!*cached) {
        status = make_plan(segment, inputs, cached);
        free_plans(segment->device->backend,
                   status == CONVOLT_OK ? keep_plan(segment, *cached) : *cached);
    }
    pthread_mutex_unlock(&segment->device->planning);
    return status;
}

static bool must_fetch(const cv_segment *segment, const cv_call *call, int input) {
    return call->inputs[input].memory == CONVOLT_DEVICE && cv_segment_reads(segment, input);
}

static cv_status fetch_and_acquire_plan(cv_segment *segment, const cv_call *call,
                                        cached_plan **cached) {
    cv_backend *backend = segment->device->backend;
    int count = segment->graph->input_count;
    convolt_tensor *inputs = cv_alloc((size_t)count, sizeof *inputs);
    CV_TRY_ALLOC(inputs);
    cv_status status = CONVOLT_OK;
    for (int i = 0; i < count && status == CONVOLT_OK; i++) {
        if (must_fetch(segment, call, i))
            status = cv_array_fetch(backend, &call->inputs[i], call->stream, &inputs[i]);
        else
            inputs[i] = call->inputs[i];
    }
    if (status == CONVOLT_OK)
        status = acquire_plan(segment, inputs, cached);
    for (int i = 0; i < count; i++)
        if (must_fetch(segment, call, i))
            cv_array_free(backend, &inputs[i], call->stream);
    cv_free(inputs);
    return status;
}

static cv_status plan_for_call(cv_segment *segment, const cv_call *call, cached_plan **cached) {
    for (int i = 0; segment->has_deciding_input && i < segment->graph->input_count; i++)
        if (must_fetch(segment, call, i))
            return fetch_and_acquire_plan(segment, call, cached);
    return acquire_plan(segment, call->inputs, cached);
}

static cv_status execute(const cv_segment *segment, const cached_plan *cached, const cv_call *call,
                         double *microseconds) {
    cv_backend *backend = segment->device->backend;
    const cv_graph *graph = cached->plan->graph;
    for (int i = 0; i < graph->output_count; i++) {
        cv_array_describe(&call->outputs[i], graph->outputs[i]->type, &graph->outputs[i]->shape);
        if (call->rows)
            call->outputs[i].dims[0] = call->rows;
    }
    if (call->plan_only)
        return CONVOLT_OK;
    for (int i = 0; i < graph->output_count; i++)
        CV_TRY(cv_add_context(cv_array_provide(backend, &call->outputs[i], call->stream),
                              "output '%s'", segment->graph->outputs[i]->name));
    cv_run run = {call->inputs, call->outputs, call->stream, microseconds, call->stop, call->rows};
    return backend->run(backend, cached->executable, &run);
}

static cv_status visit_task(const cv_segment *segment, const cached_plan *cached, int task,
                            double microseconds, const cv_profile *profile) {
    cv_text operators = {0};
    convolt_layer layer = {0};
    cv_plan_describe(&cached->plan->tasks[task], &operators, &layer);
    layer.kernel = segment->device->backend->kernel_name(cached->executable, task);
    layer.microseconds = microseconds;
    cv_status status = operators.status;
    if (status == CONVOLT_OK && profile->visit)
        profile->visit(&layer, profile->context);
    if (profile->visit_task)
        profile->visit_task(&cached->plan->tasks[task], profile->context);
    cv_text_free(&operators);
    return status;
}

static cv_status execute_and_visit(const cv_segment *segment, const cached_plan *cached,
                                   const cv_call *call) {
    const cv_plan *plan = cached->plan;
    cv_profile *profile = call->profile;
    if (plan->arena_bytes > profile->working_bytes)
        profile->working_bytes = plan->arena_bytes;
    double *times = cv_alloc((size_t)plan->task_count, sizeof *times);
    CV_TRY_ALLOC(times);
    cv_status status = execute(segment, cached, call, profile->timed ? times : NULL);
    for (int task = 0; task < plan->task_count && status == CONVOLT_OK; task++)
        status = visit_task(segment, cached, task, times[task], profile);
    cv_free(times);
    return status;
}

cv_status cv_segment_run(cv_segment *segment, const cv_call *call) {
    cached_plan *cached = NULL;
    CV_TRY(plan_for_call(segment, call, &cached));
    cv_status status = call->profile ? execute_and_visit(segment, cached, call)
                                     : execute(segment, cached, call, NULL);
    atomic_fetch_sub(&cached->runs, 1);
    return status;
}
