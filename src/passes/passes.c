/* The table of rewrites. CONVOLT_STOP_AFTER names the last optional one to run. */
#include "passes/passes.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "passes/float8.h"
#include "passes/quantized.h"
#include "passes/rewrites.h"

typedef struct {
    cv_graph *graph;
    const cv_target *target;
    const convolt_port *ports;
    int buffer_count;
} job;

static cv_status recognise_quantized(job *j) {
    return j->target->sums_integers ? cv_recognise_quantized(j->graph, j->target) : CONVOLT_OK;
}

static cv_status recognise_float8(job *j) {
    return j->target->multiplies_float8 ? cv_recognise_float8(j->graph, j->target) : CONVOLT_OK;
}

static cv_status keep_quantized(job *j) {
    return j->target->sums_integers ? cv_keep_quantized(j->graph, j->target) : CONVOLT_OK;
}

static cv_status fuse_quantized(job *j) {
    return j->target->sums_integers ? cv_fuse_quantized(j->graph, j->target) : CONVOLT_OK;
}

static cv_status spell_quantized(job *j) {
    return j->target->spells_quantized_steps ? cv_spell_quantized(j->graph, j->target) : CONVOLT_OK;
}

static cv_status merge_quantized(job *j) {
    bool pays = j->target->spells_quantized_steps && j->target->merges_siblings;
    return pays ? cv_merge_quantized(j->graph, j->target) : CONVOLT_OK;
}

static cv_status fold_constants(job *j) {
    return cv_fold_constants(j->graph, j->ports);
}

static cv_status fold_affine(job *j) {
    return cv_fold_affine(j->graph, j->target);
}

static cv_status sum_branches(job *j) {
    return cv_sum_branches(j->graph);
}

static cv_status merge_siblings(job *j) {
    return j->target->merges_siblings ? cv_merge_siblings(j->graph) : CONVOLT_OK;
}

/* Attention in pieces would rather have its scales as their epilogues. */
static cv_status merge_projections(job *j) {
    bool pays = j->target->merges_siblings && j->target->attention.widest_head > 0;
    return pays ? cv_merge_projections(j->graph) : CONVOLT_OK;
}

static cv_status fold_layer_norms(job *j) {
    return j->target->divides_norms ? cv_fold_layer_norms(j->graph) : CONVOLT_OK;
}

static cv_status nest_pools(job *j) {
    return cv_nest_pools(j->graph);
}

static cv_status hoist_slices(job *j) {
    return cv_hoist_slices(j->graph);
}

static cv_status sink_views(job *j) {
    return cv_sink_views(j->graph);
}

static cv_status assign_types(job *j) {
    return cv_assign_types(j->graph, j->target);
}

static cv_status fuse_elementwise(job *j) {
    return cv_fuse_elementwise(j->graph, j->target);
}

static cv_status interleave_concats(job *j) {
    return j->target->scatters_cheaply ? cv_interleave_concats(j->graph) : CONVOLT_OK;
}

static cv_status assign_layouts(job *j) {
    return cv_assign_layouts(j->graph, j->target, &j->buffer_count);
}

static cv_status reach_through(job *j) {
    return j->target->reaches_through ? cv_reach_through(j->graph) : CONVOLT_OK;
}

static cv_status read_through_norms(job *j) {
    return j->target->divides_norms ? cv_read_through_norms(j->graph, j->target) : CONVOLT_OK;
}

static cv_status keep_remainders(job *j) {
    return j->target->divides_norms ? cv_keep_remainders(j->graph, j->target, j->buffer_count)
                                    : CONVOLT_OK;
}

static cv_status hoist_followers(job *j) {
    if (j->target->runs_followers)
        cv_hoist_followers(j->graph);
    return CONVOLT_OK;
}

typedef enum { FOR_SESSION, FOR_PLAN } stage;

/* A pass has `run` or `rule`. Neighbouring rules share one sweep over the graph. */
typedef struct {
    stage stage;
    const char *name; /* NULL if no plan can do without it */
    cv_status (*run)(job *j);
    cv_rule rule;
    bool counts_users; /* which earlier rules leave stale, so it starts a sweep */
} pass;

static const pass passes[] = {
    {FOR_SESSION, "recognise_float8", .run = recognise_float8},
    {FOR_SESSION, "recognise_quantized", .run = recognise_quantized},
    {FOR_SESSION, "fold_constants", .run = fold_constants},
    /* An activation must be one node before it can be compared with its sibling's. */
    {FOR_SESSION, "join_activations", .rule = cv_recognise_activation},
    {FOR_SESSION, "fold_affine", .run = fold_affine},
    {FOR_SESSION, "sum_branches", .run = sum_branches},
    {FOR_SESSION, "merge_siblings", .run = merge_siblings},
    {FOR_SESSION, "merge_projections", .run = merge_projections},
    {FOR_SESSION, "fold_layer_norms", .run = fold_layer_norms},

    {FOR_PLAN, "fold_uniform", .rule = cv_fold_uniform},
    {FOR_PLAN, "drop_no_ops", .rule = cv_drop_no_op},
    {FOR_PLAN, "recognise_global_pool", .rule = cv_recognise_global_pool},
    {FOR_PLAN, "fold_padding", .rule = cv_fold_padding},
    {FOR_PLAN, "recognise_layer_norm", .rule = cv_recognise_layer_norm},
    {FOR_PLAN, "recognise_activation", .rule = cv_recognise_activation},
    {FOR_PLAN, "rejoin_slices", .rule = cv_rejoin_slices},
    {FOR_PLAN, "recognise_group_norm", .rule = cv_recognise_groups},
    {FOR_PLAN, "keep_quantized", .run = keep_quantized},
    {FOR_PLAN, "fuse_quantized", .run = fuse_quantized},
    {FOR_PLAN, "convolve_blocks", .rule = cv_convolve_blocks},
    {FOR_PLAN, "keep_batch_first", .rule = cv_keep_batch_first},
    {FOR_PLAN, "nest_pools", .run = nest_pools},
    {FOR_PLAN, "hoist_slices", .run = hoist_slices},
    {FOR_PLAN, "recognise_attention", .rule = cv_recognise_attention},
    {FOR_PLAN, "join_shortcuts", .rule = cv_join_shortcut, .counts_users = true},
    {FOR_PLAN, "resize_last", .rule = cv_resize_last, .counts_users = true},
    {FOR_PLAN, "transpose_enlarged", .rule = cv_transpose_enlarged},
    {FOR_PLAN, "compose_layers", .rule = cv_compose_layers, .counts_users = true},
    {FOR_PLAN, "multiply_patches", .rule = cv_multiply_patches},
    {FOR_PLAN, "widen_stems", .rule = cv_widen_stem},
    {FOR_PLAN, "join_moves", .rule = cv_join_moves, .counts_users = true},
    {FOR_PLAN, "gather_rows", .rule = cv_gather_rows, .counts_users = true},
    {FOR_PLAN, "sink_gathers", .rule = cv_sink_gather, .counts_users = true},
    {FOR_PLAN, "activate_parts", .rule = cv_activate_parts, .counts_users = true},
    {FOR_PLAN, "repeat_steps", .rule = cv_repeat_steps, .counts_users = true},
    {FOR_PLAN, "widen_concats", .rule = cv_widen_concat},
    {FOR_PLAN, "sink_views", .run = sink_views},
    {FOR_PLAN, "convolve_tokens", .rule = cv_convolve_tokens},
    {FOR_PLAN, "sink_views_again", .run = sink_views},
    {FOR_PLAN, .run = spell_quantized},
    {FOR_PLAN, "merge_quantized", .run = merge_quantized},
    {FOR_PLAN, .run = assign_types},
    {FOR_PLAN, "fuse_elementwise", .run = fuse_elementwise},
    {FOR_PLAN, "interleave_concats", .run = interleave_concats},
    /* Again, since a fused operand is now read by a product. */
    {FOR_PLAN, .run = assign_types},
    {FOR_PLAN, .run = assign_layouts},
    {FOR_PLAN, "reach_through", .run = reach_through},
    {FOR_PLAN, "read_through_norms", .run = read_through_norms},
    {FOR_PLAN, "keep_remainders", .run = keep_remainders},
    {FOR_PLAN, "hoist_followers", .run = hoist_followers},
};

#define BEFORE_ALL "read"

/* Sets `count` to the number of passes, from the first, whose optional ones should run. */
static cv_status find_stop(int *count) {
    const char *wanted = getenv("CONVOLT_STOP_AFTER");
    *count = wanted && *wanted ? 0 : CV_COUNT(passes);
    if (*count > 0 || strcmp(wanted, BEFORE_ALL) == 0)
        return CONVOLT_OK;
    while (*count < CV_COUNT(passes)) {
        const char *name = passes[(*count)++].name;
        if (name && strcmp(name, wanted) == 0)
            return CONVOLT_OK;
    }
    cv_text names = {0};
    for (int i = 0; i < CV_COUNT(passes); i++)
        if (passes[i].name)
            cv_text_add(&names, ", %s", passes[i].name);
    cv_status status = cv_fail(CONVOLT_INVALID_ARGUMENT,
                               "CONVOLT_STOP_AFTER is '%.40s', which is none of: " BEFORE_ALL "%s",
                               wanted, cv_text_string(&names));
    cv_text_free(&names);
    return status;
}

static cv_status run_stage(job *j, stage wanted) {
    int stop = 0, rule_count = 0;
    CV_TRY(find_stop(&stop));
    cv_rule rules[CV_COUNT(passes)];
    for (int i = 0; i < CV_COUNT(passes); i++) {
        const pass *next = &passes[i];
        if (next->stage != wanted || (next->name && (i >= stop || j->target->literal)))
            continue;
        if (next->run || next->counts_users) {
            CV_TRY(cv_apply_rules(j->graph, j->target, wanted == FOR_PLAN, rules, rule_count));
            rule_count = 0;
        }
        if (next->run)
            CV_TRY(next->run(j));
        else
            rules[rule_count++] = next->rule;
    }
    return cv_apply_rules(j->graph, j->target, wanted == FOR_PLAN, rules, rule_count);
}

cv_status cv_simplify(cv_graph *graph, const convolt_port *ports, const cv_target *target) {
    return run_stage(&(job){graph, target, .ports = ports}, FOR_SESSION);
}

cv_status cv_fit_to_target(cv_graph *graph, const cv_target *target, int *buffer_count) {
    job j = {graph, target, .ports = NULL};
    cv_status status = run_stage(&j, FOR_PLAN);
    *buffer_count = j.buffer_count;
    return status;
}
