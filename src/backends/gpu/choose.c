#include "backends/gpu/choose.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "backends/gpu/operators/followers.h"
#include "backends/gpu/operators/overrides.h"

static const cv_gpu_method *const chain_methods[] = {
    &cv_band_method, &cv_cascade_method,     &cv_excitation_method, &cv_gemm_method,
    &cv_deep_method, &cv_expectation_method, &cv_head_method};

typedef struct {
    const cv_gpu_method *const *at;
    int count;
} method_list;

struct cv_gpu_search {
    const cv_gpu_traits *traits;
    const cv_gpu_method *method;
    cv_candidates *list;
    bool is_favoured;
    cv_followers followers;
    _Alignas(16) char layer[CV_MOST_LAYER_BYTES], tiling[CV_MOST_TILING_BYTES];
};

typedef struct {
    const cv_gpu_method *method;
    const void *layer, *tiling;
} settled_task;

static method_list methods_for(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    if (count - cv_find_followers(nodes, count).count > 1)
        return (method_list){chain_methods, CV_COUNT(chain_methods)};
    const cv_gpu_operator *entry = cv_gpu_find_operator(traits, nodes[0]);
    method_list methods = {entry ? entry->methods : NULL, 0};
    while (entry && methods.count < CV_COUNT(entry->methods) && entry->methods[methods.count])
        methods.count++;
    return methods;
}

static bool begin_search(cv_gpu_search *search, const cv_gpu_method *method, cv_node *const *nodes,
                         int count) {
    search->method = method;
    memset(search->layer, 0, method->layer_bytes);
    cv_followers followers = search->followers = cv_find_followers(nodes, count);
    if (followers.count > 0 && !method->take_followers)
        return false;
    return method->match(search->traits, nodes, count - followers.count, search->layer) &&
           (followers.count == 0 || method->take_followers(search->layer, followers));
}

static double fit(cv_gpu_search *search, const int *numbers) {
    memset(search->tiling, 0, search->method->tiling_bytes);
    return (search->method->fit(search->traits, search->layer, numbers, search->tiling) +
            cv_followers_cycles(search->traits, search->followers)) /
           search->traits->rates.cycles_per_microsecond;
}

/* Returns whether the tiling suits. */
static bool offer(cv_gpu_search *search, const int *numbers, bool is_favoured) {
    cv_candidate candidate = {.microseconds = fit(search, numbers), .is_favoured = is_favoured};
    if (!isfinite(candidate.microseconds))
        return false;
    memcpy(candidate.kernel, search->method->name, strlen(search->method->name));
    memcpy(candidate.tiling, numbers, sizeof candidate.tiling);
    cv_offer(search->list, &candidate);
    return true;
}

void cv_try_tiling(cv_gpu_search *search, const int *numbers) {
    offer(search, numbers, search->is_favoured);
}

bool cv_is_thorough(const cv_gpu_search *search) {
    return search->list->is_thorough;
}

/* CONVOLT_GPU_TUNING may hold the method's numbers, and its longest chain and whether to insist. */
static void list_method(cv_gpu_search *search, int count) {
    const cv_gpu_method *method = search->method;
    int chain[] = {CV_MAX_CHAIN, false}, numbers[CV_TILING_NUMBERS] = {0};
    int follows = false;
    if (search->followers.count > 0 && cv_override("followers", &follows, 1) && !follows)
        return;
    count -= search->followers.count;
    char entry[32];
    snprintf(entry, sizeof entry, "%s_nodes", method->name);
    if (cv_override(entry, chain, CV_COUNT(chain)) && count > chain[0])
        return;
    search->is_favoured =
        (count > 1 && chain[1]) || follows ||
        (method->is_favoured && method->is_favoured(search->traits, search->layer));
    if (cv_override(method->name, numbers, CV_TILING_NUMBERS) &&
        offer(search, numbers, search->is_favoured || count == 1))
        return;
    if (method->list)
        method->list(search->traits, search->layer, search);
    else
        cv_try_tiling(search, CV_NUMBERS(0));
}

static cv_gpu_traits traits_for(const cv_backend *backend, const cv_plan *plan) {
    cv_gpu_traits traits = ((const cv_gpu_backend *)backend)->traits;
    traits.shapes_vary = plan->shapes_vary;
    return traits;
}

static double plain_estimate(const cv_gpu_traits *traits, const cv_node *node) {
    return cv_plain_cycles(traits, &node, 1) / traits->rates.cycles_per_microsecond;
}

void cv_gpu_list_candidates(const cv_backend *backend, const cv_plan *plan, cv_node *const *nodes,
                            int count, cv_candidates *list) {
    cv_gpu_traits traits = traits_for(backend, plan);
    cv_gpu_search search = {.traits = &traits, .list = list};
    method_list methods = methods_for(&traits, nodes, count);
    if (methods.count == 0 && count == 1)
        cv_offer(list, &(cv_candidate){"plain", .microseconds = plain_estimate(&traits, nodes[0])});
    for (int i = 0; i < methods.count; i++)
        if (begin_search(&search, methods.at[i], nodes, count))
            list_method(&search, count);
}

/* Leaves the search with the candidate's layer and tiling, or with no method. */
static double complete(cv_gpu_search *search, cv_node *const *nodes, int count,
                       const cv_candidate *candidate) {
    method_list methods = methods_for(search->traits, nodes, count);
    for (int i = 0; i < methods.count; i++)
        if (strcmp(methods.at[i]->name, candidate->kernel) == 0)
            return begin_search(search, methods.at[i], nodes, count)
                       ? fit(search, candidate->tiling)
                       : INFINITY;
    return methods.count == 0 && count == 1 ? plain_estimate(search->traits, nodes[0]) : INFINITY;
}

double cv_gpu_estimate(const cv_gpu_traits *traits, cv_node *const *nodes, int count,
                       const cv_candidate *candidate) {
    return complete(&(cv_gpu_search){.traits = traits}, nodes, count, candidate);
}

cv_status cv_gpu_settle(cv_backend *backend, cv_plan *plan, cv_plan_task *task) {
    cv_gpu_traits traits = traits_for(backend, plan);
    cv_gpu_search search = {.traits = &traits};
    complete(&search, task->nodes, task->node_count, &task->choice);
    const cv_gpu_method *method = search.method;
    if (!method)
        return CONVOLT_OK;
    if (plan->shapes_vary && method->validity && !task->is_tuned)
        CV_TRY(cv_reuse_tiling(&((cv_gpu_backend *)backend)->tilings, method, task,
                               method->validity(&traits, search.layer), search.tiling));
    cv_region *region = &plan->graph->region;
    settled_task settled = {method, cv_region_copy(region, search.layer, method->layer_bytes),
                            cv_region_copy(region, search.tiling, method->tiling_bytes)};
    CV_TRY_ALLOC(settled.layer && settled.tiling &&
                 (task->detail = cv_region_copy(region, &settled, sizeof settled)));
    return CONVOLT_OK;
}

cv_status cv_gpu_emit(cv_generator *generator, const cv_plan_task *task) {
    const settled_task *settled = task->detail;
    if (settled)
        return settled->method->emit(generator, settled->layer, settled->tiling);
    const cv_node *node = task->nodes[0];
    const cv_gpu_operator *entry = cv_gpu_find_operator(&generator->traits, node);
    if (!entry || !entry->generate)
        return cv_fail(CONVOLT_UNSUPPORTED, "no GPU kernel runs it on %s",
                       cv_type_name(node->inputs[0]->type));
    return entry->generate(generator, node);
}
