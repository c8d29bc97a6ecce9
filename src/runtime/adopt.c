#include "runtime/adopt.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/norms.h"
#include "ops/plain.h"
#include "ops/quantize.h"
#include "ops/reduction.h"
#include "ops/topk.h"

double cv_relative_error(const cv_tensor *actual, const cv_tensor *expected) {
    if (!cv_shape_equal(&actual->shape, &expected->shape))
        return INFINITY;
    long double difference = 0, norm = 0;
    int64_t count = cv_shape_count(&expected->shape);
    for (int64_t i = 0; i < count; i++) {
        long double x = cv_tensor_real(actual, i), y = cv_tensor_real(expected, i);
        if (isfinite(x) && isfinite(y)) {
            difference += (x - y) * (x - y);
            norm += y * y;
        } else if (x != y && !(isnan(x) && isnan(y))) {
            return INFINITY;
        }
    }
    return difference == 0 ? 0 : (double)sqrtl(difference / norm);
}

/* The inputs of the operator that chooses. The last three are for a quantised value: what was
 * quantised, and what each side's integers stand for. */
enum { OWN, THEIRS, UNROUNDED, OWN_REAL, THEIR_REAL };

/* How much further from the unrounded values the device's are than ours. A tie costs nothing. */
static double excess_rounding(const cv_tensor *const *inputs) {
    long double excess = 0, norm = 0;
    for (int64_t i = 0, count = cv_shape_count(&inputs[OWN]->shape); i < count; i++) {
        double x = cv_tensor_real(inputs[UNROUNDED], i), own = cv_tensor_real(inputs[OWN_REAL], i);
        double theirs = cv_tensor_real(inputs[THEIR_REAL], i);
        long double further = theirs == own ? 0 : fabs(theirs - x) - fabs(own - x);
        excess += further * further;
        norm += isfinite(x) ? (long double)x * x : 0;
    }
    return excess == 0 ? 0 : (double)sqrtl(excess / norm);
}

static cv_status infer(cv_node *node) {
    return cv_set_output(node, 0, node->inputs[OWN]->type, &node->inputs[OWN]->shape);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_tensor *own = inputs[OWN], *theirs = inputs[THEIRS];
    double tolerance = *(const double *)node->attrs, error = INFINITY;
    if (own->type == theirs->type && cv_shape_equal(&own->shape, &theirs->shape))
        error = node->input_count > UNROUNDED ? excess_rounding(inputs)
                : cv_type_is_float(own->type) ? cv_relative_error(theirs, own)
                                              : INFINITY;
    cv_copy_elements(outputs[0], 0, error <= tolerance ? theirs : own, 0,
                     cv_shape_count(&own->shape));
    return CONVOLT_OK;
}

static const cv_op adopt_op = {
    .name = "adopt",
    .attrs_size = sizeof(double),
    .required_inputs = 2,
    .infer = infer,
    .evaluate = evaluate,
};

static bool function_jumps(const cv_elementwise_attrs *attrs) {
    switch (attrs->function) {
    case CV_FN_CAST: return !cv_type_is_float(attrs->cast_to);
    case CV_FN_SIGN:
    case CV_FN_FLOOR:
    case CV_FN_CEIL:
    case CV_FN_ROUND:
    case CV_FN_MOD:
    case CV_FN_FMOD:
    case CV_FN_LESS:
    case CV_FN_LESS_EQUAL: return true;
    default: return false;
    }
}

static bool jumps(const cv_node *node) {
    if (node->op == &cv_elementwise_op)
        return function_jumps(node->attrs);
    if (node->op == &cv_reduction_op)
        return ((const cv_reduction_attrs *)node->attrs)->kind >= CV_REDUCE_ARGMAX;
    return node->op == &cv_topk_by_op || node->op == &cv_hardmax_op ||
           node->op == &cv_dynamic_quantize_op || node->op->evaluate_dynamic;
}

typedef struct {
    cv_builder builder;
    cv_value **ports; /* the graph's outputs or inputs, with room for more */
    int *port_count;
    bool adopts;
    double tolerance;
} rewriter;

/* Adds the port for `own`, and returns what the graph should go on from. */
static cv_value *pass_over(rewriter *pass, cv_value *own, const cv_node *quantizer) {
    cv_builder *builder = &pass->builder;
    cv_value *theirs = pass->adopts ? cv_build_twin(builder, own, false) : own;
    pass->ports[(*pass->port_count)++] = theirs;
    if (!pass->adopts)
        return own;
    if (!quantizer)
        return CV_BUILD(builder, &adopt_op, &pass->tolerance, own, theirs);
    cv_quantize_attrs undo = *(const cv_quantize_attrs *)quantizer->attrs;
    undo.output_type = CV_FLOAT64;
    cv_value *scale = cv_build_cast(builder, quantizer->inputs[1], CV_FLOAT64);
    cv_value *zero = cv_node_input(quantizer, 2);
    return CV_BUILD(builder, &adopt_op, &pass->tolerance, own, theirs, quantizer->inputs[0],
                    CV_BUILD(builder, &cv_dequantize_op, &undo, own, scale, zero),
                    CV_BUILD(builder, &cv_dequantize_op, &undo, theirs, scale, zero));
}

/* A device's quantiser is part of the kernel before it, so only its result can be seen. */
static void pass_over_result(rewriter *pass, cv_node *node) {
    cv_value *own = node->outputs[0];
    if (pass->adopts)
        own = cv_build_list(&pass->builder, node->op, node->attrs, node->inputs, node->input_count);
    cv_value *adopted = pass_over(pass, own, node);
    if (pass->adopts)
        node->outputs[0]->replacement = adopted;
}

/* `varies` marks, by index, the values that the inputs' elements reach. Shapes are exact. */
static cv_status rewrite_nodes(rewriter *pass, bool *varies) {
    cv_graph *graph = pass->builder.graph;
    for (int i = 0; i < graph->input_count; i++)
        varies[graph->inputs[i]->index] = true;
    for (cv_node *node = graph->first; node; node = node->next) {
        bool reached = false;
        pass->builder.before = node;
        pass->builder.name = node->name;
        for (int i = 0; i < node->input_count; i++) {
            cv_value *input = node->inputs[i];
            if (!input || !varies[input->index] || cv_has_input_bit(node->op->shape_only_inputs, i))
                continue;
            reached = true;
            if (jumps(node) && input->producer)
                node->inputs[i] = pass_over(pass, input, NULL);
        }
        if (reached && node->op == &cv_quantize_op)
            pass_over_result(pass, node);
        for (int i = 0; i < node->output_count; i++)
            varies[node->outputs[i]->index] = reached;
    }
    CV_TRY(pass->builder.status);
    return cv_graph_tidy(graph);
}

static cv_status rewrite(rewriter pass, cv_value ***ports) {
    cv_graph *graph = pass.builder.graph;
    size_t most = (size_t)*pass.port_count;
    for (const cv_node *node = graph->first; node; node = node->next)
        most += (size_t)node->input_count;
    CV_TRY_ALLOC(pass.ports = cv_region_alloc(&graph->region, most, sizeof(cv_value *)));
    for (int i = 0; i < *pass.port_count; i++)
        pass.ports[i] = (*ports)[i];
    *ports = pass.ports;
    bool *varies = cv_region_alloc(&graph->region, (size_t)graph->value_count, sizeof(bool));
    CV_TRY_ALLOC(varies);
    return rewrite_nodes(&pass, varies);
}

cv_status cv_expose_choices(cv_graph *graph) {
    return rewrite((rewriter){{.graph = graph}, .port_count = &graph->output_count},
                   &graph->outputs);
}

cv_status cv_adopt_choices(cv_graph *graph, double tolerance) {
    return rewrite((rewriter){{.graph = graph}, NULL, &graph->input_count, true, tolerance},
                   &graph->inputs);
}
