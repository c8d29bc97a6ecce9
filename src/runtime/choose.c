#include "runtime/choose.h"

#include <string.h>

#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/normalize.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "passes/passes.h"

/* The earliest that another node might read the value from memory. */
static int next_other_use(const cv_value *value) {
    if (value->user_count < 2)
        return INT32_MAX;
    /* A view's users, and copies, are not among the value's own, and may come at any time. */
    for (int u = 1; u < value->user_count; u++) {
        bool reads_it = false;
        for (int i = 0; i < value->users[u]->input_count; i++)
            reads_it |= value->users[u]->inputs[i] == value;
        if (!reads_it || !cv_node_is_kernel(value->users[u]))
            return 0;
    }
    return value->users[1]->position;
}

/* The first reader of the node's result, if that comes before `deadline`, which it lowers. */
static cv_node *next_layer(const cv_node *node, const cv_target *target, int64_t *deadline) {
    const cv_value *link = node->outputs[0];
    if (node->output_count != 1 || link->is_output || link->user_count == 0 ||
        (link->user_count > 1 && !target->chains_shared_values))
        return NULL;
    cv_node *next = link->users[0];
    /* No reader can come before a pool that is next in the graph, as at a U-Net's skip. */
    bool pools_at_once = next->op == &cv_pool_op && next == node->next;
    *deadline =
        cv_min(*deadline, cv_max(next_other_use(link), pools_at_once ? next->position + 1 : 0));
    /* An elementwise node may itself be that other reader, as where a gate scales an image. */
    bool is_in_time = next->position < *deadline + (next->op == &cv_elementwise_op);
    return cv_node_is_kernel(next) && next->inputs[0] == link && is_in_time ? next : NULL;
}

/* Nor can a reader come before the node that is next in the graph, if that is a follower. */
static cv_node *next_follower(cv_node *const *nodes, int count) {
    cv_node *next = nodes[count - 1]->next;
    const cv_node *leader = next ? cv_leader_of(next) : NULL;
    for (int n = 0; n < count; n++)
        if (nodes[n] == leader)
            return next;
    return NULL;
}

int cv_find_chain(cv_node *first, const cv_target *target, cv_node *nodes[CV_MAX_CHAIN]) {
    int count = 1;
    int64_t deadline = INT32_MAX;
    for (nodes[0] = first; count < CV_MAX_CHAIN; count++) {
        cv_node *next = next_layer(nodes[count - 1], target, &deadline);
        if (!next && target->runs_followers) {
            next = next_follower(nodes, count);
            deadline = -1;
        }
        if (!next)
            break;
        nodes[count] = next;
    }
    return count;
}

static uint64_t hash_value(uint64_t hash, const cv_value *value) {
    if (!value)
        return cv_scramble(hash);
    size_t bytes = (size_t)value->shape.rank * sizeof(int64_t);
    int facts[] = {(int)value->layout.buffer->storage, value->constant != NULL};
    hash = cv_hash(cv_hash(hash, value->shape.dims, bytes), value->layout.strides, bytes);
    return cv_hash(hash, facts, sizeof facts);
}

static uint64_t hash_functions(uint64_t hash, const cv_expression *expression) {
    for (int i = 0; i < expression->count; i++)
        hash = cv_scramble(hash ^ expression->steps[i].function);
    return cv_scramble(hash);
}

uint64_t cv_hash_layers(uint64_t hash, cv_node *const *nodes, int count) {
    for (int n = 0; n < count; n++) {
        const cv_node *node = nodes[n];
        int facts[] = {(int)node->types.operand, n + 1 < count && node->outputs[0]->user_count > 1};
        hash = cv_hash(cv_hash(hash, node->op->name, strlen(node->op->name)), facts, sizeof facts);
        if (node->op == &cv_conv_op || node->op == &cv_quantized_conv_op) {
            const cv_window *window = &((const cv_conv_attrs *)node->attrs)->window;
            hash = cv_hash(hash, window->dilation, sizeof window->dilation);
        }
        for (int i = 0; i < node->input_count; i++)
            hash = hash_value(hash, node->inputs[i]);
        hash = hash_value(hash, node->outputs[0]);
        hash = hash_functions(hash_functions(hash, &node->prologue), &node->epilogue);
    }
    return hash;
}

typedef struct {
    cv_plan *plan;
    cv_backend *backend;
    cv_pick *alone; /* by node: its best by itself, once that has been asked for */
} chooser;

static bool find_candidate(const chooser *c, cv_node *const *nodes, int count,
                           const cv_candidate *wanted, cv_candidate *found) {
    cv_candidates list = {found, .capacity = 1, .is_thorough = wanted != NULL, .wanted = wanted};
    if (c->backend->list_candidates)
        c->backend->list_candidates(c->backend, c->plan, nodes, count, &list);
    return list.count > 0;
}

static const cv_candidate *best_alone(const chooser *c, cv_node *node) {
    cv_pick *pick = &c->alone[node->position];
    if (pick->node_count == 0)
        find_candidate(c, &node, 1, NULL, &pick->candidate);
    pick->node_count = 1;
    return &pick->candidate;
}

/* What the task's choice would take, with the nodes after it up to `count` run by themselves. */
static double estimate_apart(const chooser *c, const cv_plan_task *task, int count) {
    double total = task->node_count > 0 ? task->choice.microseconds : 0;
    for (int n = task->node_count; n < count; n++)
        total += best_alone(c, task->nodes[n])->microseconds;
    return total;
}

static void choose_by_estimates(const chooser *c, cv_plan_task *task, int longest) {
    for (int count = 2; count <= longest; count++) {
        cv_candidate chain;
        if (find_candidate(c, task->nodes, count, NULL, &chain) &&
            (chain.is_favoured || chain.microseconds < estimate_apart(c, task, count))) {
            task->choice = chain;
            task->node_count = count;
        }
    }
    if (task->node_count == 0) {
        task->choice = *best_alone(c, task->nodes[0]);
        task->node_count = 1;
    }
}

static cv_plan_task choose(const chooser *c, cv_node *first, const cv_pick *pick) {
    cv_plan_task task = {0};
    int longest = cv_find_chain(first, &c->backend->target, task.nodes);
    task.is_tuned = pick && pick->node_count >= 1 && pick->node_count <= longest &&
                    find_candidate(c, task.nodes, pick->node_count, &pick->candidate, &task.choice);
    if (task.is_tuned)
        task.node_count = pick->node_count;
    else
        choose_by_estimates(c, &task, longest);
    return task;
}

/* Whether the reader is all that needs the node's result. */
static bool can_stay_on_chip(const cv_node *node, const cv_node *reader) {
    const cv_value *result = node->outputs[0];
    return (reader->inputs[0] == result || reader->op == &cv_normalize_op) &&
           cv_is_only_view_of(reader->inputs[0], result);
}

/* A chain runs where its last node stood, by when every operand is ready. */
static cv_status form_tasks(const chooser *c, const cv_pick *picks, bool *chained) {
    cv_plan *plan = c->plan;
    for (cv_node *node = plan->graph->first; node; node = node->next) {
        if (chained[node->position])
            continue;
        cv_plan_task task = choose(c, node, picks ? &picks[node->position] : NULL);
        for (int n = 1; n < task.node_count; n++) {
            chained[task.nodes[n]->position] = true;
            if (can_stay_on_chip(task.nodes[n - 1], task.nodes[n]))
                task.nodes[n]->inputs[0]->layout.buffer->home = CV_ON_CHIP;
        }
        plan->tasks[task.nodes[task.node_count - 1]->position] = task;
    }
    for (int position = 0; position < plan->node_count; position++)
        if (plan->tasks[position].node_count > 0)
            plan->tasks[plan->task_count++] = plan->tasks[position];
    for (int i = 0; c->backend->settle && i < plan->task_count; i++)
        CV_TRY(c->backend->settle(c->backend, plan, &plan->tasks[i]));
    return CONVOLT_OK;
}

cv_status cv_choose_tasks(cv_plan *plan, cv_backend *backend, const cv_pick *picks) {
    size_t count = (size_t)plan->node_count;
    chooser c = {plan, backend, cv_alloc(count, sizeof(cv_pick))};
    bool *chained = cv_alloc(count, sizeof *chained);
    plan->tasks = cv_region_alloc(&plan->graph->region, count, sizeof *plan->tasks);
    cv_status status =
        c.alone && chained && plan->tasks ? form_tasks(&c, picks, chained) : CONVOLT_OUT_OF_MEMORY;
    cv_free(c.alone);
    cv_free(chained);
    return status;
}
