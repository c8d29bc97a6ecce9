/* Computes only the rows that are used. A transformer that ends by taking its class token needs no
 * other token in its last block, from the attention on. */
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/view.h"
#include "passes/moves.h"
#include "passes/rewrites.h"

enum { MOST_INPUTS = 3 };

/* A run along one axis. */
typedef struct {
    enum { UNUSED, PART, WHOLE } kind;
    int axis;
    int64_t start, size;
    cv_value *narrowed; /* a value that is just that part, once there is one */
} demand;

static const demand whole = {.kind = WHOLE};

static void add_demand(demand *all, demand one) {
    bool is_same = all->kind == one.kind && all->axis == one.axis && all->start == one.start &&
                   all->size == one.size;
    *all = all->kind == UNUSED || is_same ? one : whole;
}

/* What a view reads, if that is at most half of an axis. */
static demand find_slice(const cv_node *node) {
    const cv_view_attrs *view = node->attrs;
    const cv_shape *from = &node->inputs[0]->shape;
    for (int axis = 0; node->op == &cv_view_op && axis < view->shape.rank; axis++) {
        int source = view->source[axis], readers = 0;
        for (int i = 0; i < view->shape.rank; i++)
            readers += view->step[i] && view->source[i] == source;
        int64_t size = view->shape.dims[axis];
        if (view->step[axis] == 1 && readers == 1 && size > 0 && 2 * size <= from->dims[source])
            return (demand){PART, source, view->start[source], size, NULL};
    }
    return whole;
}

/* Whether a part of the node's result along `axis` follows from the same part of its inputs. */
static bool keeps_apart(const cv_node *node, int axis) {
    int rank = node->outputs[0]->shape.rank;
    if (node->output_count != 1 || node->input_count > MOST_INPUTS)
        return false;
    if (node->op == &cv_elementwise_op)
        return cv_function_of(node->outputs[0]) != CV_FN_INPUT;
    if (node->op == &cv_normalize_op)
        return !(((const cv_normalize_attrs *)node->attrs)->axes >> axis & 1);
    if (node->op == &cv_matmul_op)
        return axis == rank - 2;
    return cv_axis_before_move(node, axis) >= 0;
}

/* For a node that keeps apart what is wanted of its result. */
static demand demand_on_input(const cv_node *node, int input, demand wanted) {
    const cv_shape *from = &node->inputs[input]->shape, *to = &node->outputs[0]->shape;
    int64_t length = to->dims[wanted.axis];
    bool is_other_factor = node->op == &cv_matmul_op && input == 1;
    wanted.axis = cv_node_is_kernel(node) ? wanted.axis + from->rank - to->rank
                                          : cv_axis_before_move(node, wanted.axis);
    return !is_other_factor && wanted.axis >= 0 && from->dims[wanted.axis] == length ? wanted
                                                                                     : whole;
}

static bool can_narrow(const cv_node *node, const demand *demands) {
    const demand *wanted = &demands[node->outputs[0]->index];
    return wanted->kind == PART && keeps_apart(node, wanted->axis);
}

static void find_demands(const cv_graph *graph, demand *demands) {
    for (int i = 0; i < graph->output_count; i++)
        demands[graph->outputs[i]->index] = whole;
    for (const cv_node *node = graph->last; node; node = node->previous)
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                add_demand(&demands[node->inputs[i]->index],
                           can_narrow(node, demands)
                               ? demand_on_input(node, i, demands[node->outputs[0]->index])
                               : find_slice(node));
}

static cv_value *build_narrowed(cv_builder *builder, const cv_node *node, const demand *demands) {
    demand wanted = demands[node->outputs[0]->index];
    if (!cv_node_is_kernel(node)) {
        cv_value *input = demands[node->inputs[0]->index].narrowed;
        return input ? cv_build_move_resized(builder, node, input, wanted.axis, wanted.size) : NULL;
    }
    cv_value *inputs[MOST_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        demand part = demand_on_input(node, i, wanted);
        cv_value *input = node->inputs[i], *narrowed = demands[input->index].narrowed;
        inputs[i] = part.kind == WHOLE ? input
                    : narrowed         ? narrowed
                               : cv_build_slice(builder, input, part.axis, part.start, part.size);
    }
    return cv_build_list(builder, node->op, node->attrs, inputs, node->input_count);
}

static cv_status narrow(cv_graph *graph, demand *demands) {
    cv_builder builder = {.graph = graph, .specialising = true};
    for (cv_node *node = graph->first; node && builder.status == CONVOLT_OK; node = node->next) {
        builder.before = node;
        builder.name = node->name;
        const demand *read = node->op == &cv_view_op ? &demands[node->inputs[0]->index] : &whole;
        if (can_narrow(node, demands)) {
            demands[node->outputs[0]->index].narrowed = build_narrowed(&builder, node, demands);
        } else if (read->narrowed) {
            node->inputs[0] = read->narrowed;
            ((cv_view_attrs *)node->attrs)->start[read->axis] = 0;
        }
    }
    CV_TRY(builder.status);
    return cv_graph_tidy(graph);
}

cv_status cv_hoist_slices(cv_graph *graph) {
    demand *demands = cv_alloc((size_t)graph->value_count, sizeof *demands);
    CV_TRY_ALLOC(demands);
    find_demands(graph, demands);
    cv_status status = narrow(graph, demands);
    cv_free(demands);
    return status;
}
