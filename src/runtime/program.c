/* Cuts a graph into stages.
 *
 * Each node gets the lowest level at which it can run, so that a cut waits until nothing else can.
 * An odd level is one segment; an even level is the host's work before the next. */
#include "runtime/program.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "graph/builder.h"
#include "ops/control.h"
#include "passes/passes.h"

typedef struct {
    int level;
    bool known; /* at plan time */
    int slot;   /* plus one; 0 if it has none */
    cv_value *copy;
    const cv_graph *copy_graph; /* the segment that `copy` belongs to */
} value_facts;

typedef struct {
    cv_program *program;
    value_facts *facts;    /* by value index */
    const cv_node **nodes; /* by level, then in graph order */
    int *levels;           /* by node position */
    bool fixed_shapes;     /* still, at the stage in hand */
} cutter;

static bool runs_on_host(const cv_node *node) {
    return node->op->runs_graphs || node->op->evaluate_dynamic;
}

static int assign_level(const cv_node *node, value_facts *facts) {
    bool on_host = runs_on_host(node), known = !on_host;
    int level = 0;
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (!input || input->constant)
            continue;
        const value_facts *fact = &facts[input->index];
        bool cuts = !fact->known && cv_has_input_bit(node->op->deciding_inputs, i) && !on_host;
        level = (int)cv_max(level, fact->level + cuts);
        known &= fact->known || cv_has_input_bit(node->op->shape_only_inputs, i);
    }
    level += level % 2 == on_host;
    for (int i = 0; i < node->output_count; i++)
        facts[node->outputs[i]->index] = (value_facts){.level = level, .known = known};
    return level;
}

static int compare_levels(const void *left, const void *right, void *levels) {
    int a = (*(const cv_node *const *)left)->position;
    int b = (*(const cv_node *const *)right)->position;
    int difference = ((const int *)levels)[a] - ((const int *)levels)[b];
    return difference ? difference : a - b;
}

static int slot_of(cutter *cut, const cv_value *value) {
    value_facts *fact = &cut->facts[value->index];
    if (!fact->slot) {
        cut->program->slots[cut->program->slot_count] = (cv_slot){.value = value};
        fact->slot = ++cut->program->slot_count;
    }
    return fact->slot - 1;
}

/* Notes that the newest stage reads or writes the value. */
static int use_slot(cutter *cut, const cv_value *value) {
    int slot = slot_of(cut, value);
    cut->program->slots[slot].last_reader = cut->program->stage_count - 1;
    return slot;
}

static cv_status add_stage(cv_program *program, size_t most_inputs, size_t most_outputs,
                           cv_stage **result) {
    cv_stage *stage = *result = &program->stages[program->stage_count++];
    stage->inputs = cv_region_alloc(&program->graph->region, most_inputs, sizeof(int));
    stage->outputs = cv_region_alloc(&program->graph->region, most_outputs, sizeof(int));
    CV_TRY_ALLOC(stage->inputs && stage->outputs);
    return CONVOLT_OK;
}

cv_status cv_program_create_from(cv_device *device, cv_graph *graph, cv_program **result) {
    cv_status status = cv_simplify(graph, NULL, &device->backend->target);
    if (status == CONVOLT_OK)
        return cv_program_create(device, graph, false, result);
    cv_graph_free(graph);
    return status;
}

/* `arguments` are what the graph's inputs will be; NULL where one varies from call to call. */
static cv_status create_subprogram(cv_device *device, const cv_graph *source,
                                   cv_value *const *arguments, cv_program **program) {
    cv_graph *graph = NULL;
    cv_status status = cv_graph_copy(source, arguments, &graph);
    if (status == CONVOLT_OK)
        return cv_program_create_from(device, graph, program);
    cv_graph_free(graph);
    return status;
}

static cv_status create_branches(const cv_program *program, cv_stage *stage) {
    const cv_branch_attrs *attrs = stage->node->attrs;
    cv_value *const *outer = stage->node->inputs + 1;
    CV_TRY(
        create_subprogram(program->device, attrs->else_branch, outer, &stage->subprograms[false]));
    return create_subprogram(program->device, attrs->then_branch, outer, &stage->subprograms[true]);
}

static cv_status create_body(const cv_program *program, cv_stage *stage) {
    const cv_node *node = stage->node;
    const cv_loop_attrs *attrs = node->attrs;
    cv_value **arguments =
        cv_region_alloc(&program->graph->region, (size_t)node->input_count, sizeof(cv_value *));
    CV_TRY_ALLOC(arguments);
    for (int i = CV_LOOP_CARRIED + attrs->carried; i < node->input_count; i++)
        arguments[i] = node->inputs[i];
    return create_subprogram(program->device, attrs->body, arguments, &stage->subprograms[0]);
}

int cv_inputs_read_by_host(const cv_node *node) {
    if (!node->op->runs_graphs)
        return node->input_count;
    return node->op == &cv_loop_op ? CV_LOOP_CARRIED : 1;
}

static cv_status add_host_stage(cutter *cut, const cv_node *node) {
    cv_program *program = cut->program;
    cv_stage *stage = NULL;
    CV_TRY(add_stage(program, (size_t)node->input_count, (size_t)node->output_count, &stage));
    stage->node = node;
    for (int i = 0; i < node->input_count; i++) {
        int slot = node->inputs[i] ? use_slot(cut, node->inputs[i]) : -1;
        if (slot >= 0 && i < cv_inputs_read_by_host(node))
            program->slots[slot].host_needed = true;
        stage->inputs[stage->input_count++] = slot;
    }
    for (int i = 0; i < node->output_count; i++)
        stage->outputs[stage->output_count++] = use_slot(cut, node->outputs[i]);
    cut->fixed_shapes = false;
    if (!node->op->runs_graphs)
        return CONVOLT_OK;
    return (node->op == &cv_loop_op ? create_body : create_branches)(program, stage);
}

/* The value as the stage's graph sees it. One from elsewhere becomes an input of the stage. */
static cv_status import_value(cutter *cut, cv_stage *stage, cv_value **value) {
    const cv_value *original = *value;
    value_facts *fact = &cut->facts[original->index];
    cv_graph *graph = stage->graph;
    if (fact->copy_graph != graph) {
        fact->copy = cv_graph_add_value(graph, original->name);
        CV_TRY_ALLOC(fact->copy);
        fact->copy_graph = graph;
        if (original->constant) {
            cv_value_set_constant(fact->copy, original->constant);
        } else {
            graph->inputs[graph->input_count++] = fact->copy;
            stage->inputs[stage->input_count++] = use_slot(cut, original);
        }
    }
    *value = fact->copy;
    return CONVOLT_OK;
}

static bool leaves_level(const cutter *cut, const cv_value *value) {
    for (int i = 0; i < value->user_count; i++)
        if (cut->levels[value->users[i]->position] != cut->facts[value->index].level)
            return true;
    return value->is_output;
}

static cv_status copy_node(cutter *cut, cv_stage *stage, const cv_node *node) {
    cv_graph *graph = stage->graph;
    cv_node *copy = cv_graph_add_node(graph, NULL, node->op, node->attrs, node->inputs,
                                      node->input_count, node->output_count);
    CV_TRY_ALLOC(copy);
    copy->name = node->name;
    for (int i = 0; i < node->input_count; i++)
        if (copy->inputs[i])
            CV_TRY(import_value(cut, stage, &copy->inputs[i]));
    for (int i = 0; i < node->output_count; i++) {
        const cv_value *output = node->outputs[i];
        copy->outputs[i]->name = output->name;
        cut->facts[output->index].copy = copy->outputs[i];
        cut->facts[output->index].copy_graph = graph;
        if (leaves_level(cut, output)) {
            graph->outputs[graph->output_count++] = copy->outputs[i];
            stage->outputs[stage->output_count++] = use_slot(cut, output);
        }
    }
    return CONVOLT_OK;
}

static cv_status add_segment_stage(cutter *cut, const cv_node *const *nodes, int count) {
    cv_program *program = cut->program;
    size_t most_inputs = 0, most_outputs = 0;
    for (int i = 0; i < count; i++) {
        most_inputs += (size_t)nodes[i]->input_count;
        most_outputs += (size_t)nodes[i]->output_count;
    }
    cv_stage *stage = NULL;
    CV_TRY(add_stage(program, most_inputs, most_outputs, &stage));
    CV_TRY(cv_graph_create(&stage->graph));
    cv_graph *graph = stage->graph;
    graph->inputs = cv_region_alloc(&graph->region, most_inputs, sizeof(cv_value *));
    graph->outputs = cv_region_alloc(&graph->region, most_outputs, sizeof(cv_value *));
    CV_TRY_ALLOC(graph->inputs && graph->outputs);
    for (int i = 0; i < count; i++)
        CV_TRY(copy_node(cut, stage, nodes[i]));
    CV_TRY(cv_graph_tidy(graph));
    CV_TRY(cv_segment_create(program->device, graph, cut->fixed_shapes, &stage->segment));
    for (int i = 0; i < stage->input_count; i++)
        program->slots[stage->inputs[i]].host_needed |= cv_segment_reads(stage->segment, i);
    cut->fixed_shapes = cv_segment_is_fixed(stage->segment);
    return CONVOLT_OK;
}

static cv_status add_stages(cutter *cut) {
    cv_program *program = cut->program;
    cv_graph *graph = program->graph;
    program->stages = cv_region_alloc(&graph->region, (size_t)graph->node_count, sizeof(cv_stage));
    program->slots = cv_region_alloc(&graph->region, (size_t)graph->value_count, sizeof(cv_slot));
    program->output_slots =
        cv_region_alloc(&graph->region, (size_t)graph->output_count, sizeof(int));
    CV_TRY_ALLOC(program->stages && program->slots && program->output_slots);
    for (int i = 0; i < graph->input_count; i++)
        slot_of(cut, graph->inputs[i]);

    qsort_r(cut->nodes, (size_t)graph->node_count, sizeof(cv_node *), compare_levels, cut->levels);
    for (int first = 0, end = 1; first < graph->node_count; first = end++) {
        int level = cut->levels[cut->nodes[first]->position];
        if (level % 2 == 0) {
            CV_TRY(add_host_stage(cut, cut->nodes[first]));
            continue;
        }
        while (end < graph->node_count && cut->levels[cut->nodes[end]->position] == level)
            end++;
        CV_TRY(add_segment_stage(cut, cut->nodes + first, end - first));
    }
    for (int i = 0; i < graph->output_count; i++) {
        program->output_slots[i] = slot_of(cut, graph->outputs[i]);
        program->slots[program->output_slots[i]].last_reader = program->stage_count;
    }
    return CONVOLT_OK;
}

static cv_status cut_graph(cutter *cut) {
    CV_TRY_ALLOC(cut->facts && cut->nodes && cut->levels);
    cv_program *program = cut->program;
    bool whole = true;
    for (const cv_node *node = program->graph->first; node; node = node->next) {
        cut->nodes[node->position] = node;
        cut->levels[node->position] = assign_level(node, cut->facts);
        whole &= cut->levels[node->position] == 1;
    }
    if (!whole)
        return add_stages(cut);
    return cv_segment_create(program->device, program->graph, cut->fixed_shapes, &program->whole);
}

cv_status cv_program_create(cv_device *device, cv_graph *graph, bool fixed_shapes,
                            cv_program **result) {
    cv_program *program = *result = cv_alloc(1, sizeof *program);
    if (!program) {
        cv_graph_free(graph);
        return CONVOLT_OUT_OF_MEMORY;
    }
    *program = (cv_program){.device = device, .graph = graph};
    cutter cut = {.program = program,
                  .facts = cv_alloc((size_t)graph->value_count, sizeof(value_facts)),
                  .nodes = cv_alloc((size_t)graph->node_count, sizeof(cv_node *)),
                  .levels = cv_alloc((size_t)graph->node_count, sizeof(int)),
                  .fixed_shapes = fixed_shapes};
    cv_status status = cut_graph(&cut);
    cv_free(cut.facts);
    cv_free(cut.nodes);
    cv_free(cut.levels);
    return status;
}

static void free_one(cv_program *program) {
    for (int i = 0; i < program->stage_count; i++) {
        cv_stage *stage = &program->stages[i];
        cv_segment_free(stage->segment);
        cv_graph_free(stage->graph);
        for (int j = 0; j < CV_COUNT(stage->subprograms); j++)
            cv_program_free(stage->subprograms[j]);
    }
    cv_segment_free(program->whole);
    cv_graph_free(program->graph);
    cv_free(program);
}

void cv_program_free(cv_program *program) {
    for (cv_program *next; program; program = next) {
        next = program->variant;
        free_one(program);
    }
}
