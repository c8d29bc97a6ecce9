#include "graph/builder.h"

#include <inttypes.h>
#include <string.h>

/* A constant that grows past both of these is cheaper to compute in each run than to store. */
enum { LARGEST_FREE_GROWTH = 1 << 20, LARGEST_GROWTH_FACTOR = 8 };
/* Once the allowance is spent, all but the smallest constants are computed in each run too. */
enum { BASE_ALLOWANCE = 1 << 23, ALLOWANCE_FACTOR = 16, ALWAYS_FOLDED = 1024 };
enum { OPERATIONS_PER_ELEMENT = 8 };

void cv_builder_allow_for(cv_builder *builder, const cv_graph *graph) {
    for (const cv_value *value = graph->newest_value; value; value = value->older)
        builder->given += value->constant ? cv_shape_count(&value->shape) : 0;
}

static int64_t allowance(const cv_builder *builder) {
    return BASE_ALLOWANCE + ALLOWANCE_FACTOR * builder->given;
}

cv_status cv_builder_spend(cv_builder *builder, int64_t elements) {
    builder->spent += elements;
    if (builder->spent > 2 * allowance(builder))
        return cv_fail(CONVOLT_UNSUPPORTED,
                       "the constants made when planning are past the limit of %" PRId64
                       " elements",
                       2 * allowance(builder));
    return CONVOLT_OK;
}

cv_value *cv_build_failure(cv_builder *builder, cv_status status) {
    if (builder->status == CONVOLT_OK)
        builder->status = status;
    builder->placeholder = (cv_value){.name = ""};
    return &builder->placeholder;
}

static cv_status check_inputs(const cv_node *node, bool specialising) {
    for (int i = 0; i < node->op->required_inputs; i++)
        if (!cv_node_input(node, i))
            return cv_fail(CONVOLT_INVALID_MODEL, "input %d is missing", i);
    for (int i = 0; specialising && i < node->input_count; i++)
        if (cv_has_input_bit(node->op->deciding_inputs, i) && node->inputs[i] &&
            !node->inputs[i]->constant)
            return cv_fail(CONVOLT_UNSUPPORTED,
                           "input %d decides a shape, but is not known when planning", i);
    return CONVOLT_OK;
}

static bool inputs_are_constant(const cv_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->constant &&
            !cv_has_input_bit(node->op->shape_only_inputs, i))
            return false;
    return true;
}

static int64_t count_elements(cv_value *const *values, int count) {
    int64_t elements = 0;
    for (int i = 0; i < count; i++)
        elements += values[i] ? cv_shape_count(&values[i]->shape) : 0;
    return elements;
}

static bool is_worth_folding(const cv_node *node) {
    int64_t made = count_elements(node->outputs, node->output_count);
    if (made == 0)
        return true;
    return inputs_are_constant(node) &&
           (made <= LARGEST_FREE_GROWTH ||
            made <= LARGEST_GROWTH_FACTOR * count_elements(node->inputs, node->input_count));
}

static bool pay_for_folding(cv_builder *builder, const cv_node *node) {
    int64_t made = count_elements(node->outputs, node->output_count);
    if (made == 0 || node->op->only_reshapes)
        return true;
    double operations = node->op->arithmetic ? node->op->arithmetic(node) : 0;
    double cost = (double)made + operations / OPERATIONS_PER_ELEMENT;
    if (cost <= ALWAYS_FOLDED)
        return true;
    if (cost > (double)(allowance(builder) - builder->spent))
        return false;
    builder->spent += (int64_t)cost;
    return true;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor **outputs) {
    if (node->op->evaluate_dynamic)
        return node->op->evaluate_dynamic(node, inputs, outputs);
    if (node->op->only_reshapes && inputs[0])
        return cv_tensor_reshape(node->inputs[0]->constant, &node->outputs[0]->shape, outputs);
    for (int i = 0; i < node->output_count; i++)
        CV_TRY(cv_tensor_create(node->outputs[i]->type, &node->outputs[i]->shape, &outputs[i]));
    if (count_elements(node->outputs, node->output_count) == 0)
        return CONVOLT_OK;
    return node->op->evaluate(node, inputs, outputs);
}

static cv_status fold(cv_graph *graph, cv_node *node) {
    cv_tensor **inputs =
        cv_region_alloc(&graph->region, (size_t)node->input_count + (size_t)node->output_count,
                        sizeof(cv_tensor *));
    CV_TRY_ALLOC(inputs);
    cv_tensor **outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? node->inputs[i]->constant : NULL;
    cv_status status = evaluate(node, (const cv_tensor *const *)inputs, outputs);
    for (int i = 0; i < node->output_count; i++) {
        if (status == CONVOLT_OK)
            cv_value_set_constant(node->outputs[i], outputs[i]);
        cv_tensor_release(outputs[i]);
    }
    cv_graph_remove_node(graph, node);
    return status;
}

static cv_status specialise(cv_builder *builder, cv_node *node, cv_value **outputs) {
    if (node->op->lower) {
        cv_graph_remove_node(builder->graph, node);
        cv_status status = node->op->lower(builder, node, outputs);
        return builder->status != CONVOLT_OK ? builder->status : status;
    }
    if (!node->op->infer) {
        if (!node->op->evaluate_dynamic || !inputs_are_constant(node))
            return cv_fail(CONVOLT_UNSUPPORTED, "its result's shape is not known when planning");
        return fold(builder->graph, node);
    }
    CV_TRY(node->op->infer(node));
    for (int i = 0; i < node->output_count; i++)
        CV_TRY(cv_shape_check(&node->outputs[i]->shape));
    bool folds = is_worth_folding(node) && pay_for_folding(builder, node);
    return folds ? fold(builder->graph, node) : CONVOLT_OK;
}

static cv_status add_node(cv_builder *builder, const cv_op *op, const void *attrs,
                          cv_value *const *inputs, int input_count, cv_value **outputs,
                          int output_count) {
    cv_node *node = cv_graph_add_node(builder->graph, builder->before, op, attrs, inputs,
                                      input_count, output_count);
    CV_TRY_ALLOC(node);
    if (builder->name)
        node->name = builder->name;
    CV_TRY(check_inputs(node, builder->specialising));
    for (int i = 0; i < output_count; i++)
        outputs[i] = node->outputs[i];
    return builder->specialising ? specialise(builder, node, outputs) : CONVOLT_OK;
}

void cv_build_node(cv_builder *builder, const cv_op *op, const void *attrs, cv_value *const *inputs,
                   int input_count, cv_value **outputs, int output_count) {
    cv_status status = builder->status;
    if (status == CONVOLT_OK)
        status = add_node(builder, op, attrs, inputs, input_count, outputs, output_count);
    for (int i = 0; status != CONVOLT_OK && i < output_count; i++)
        outputs[i] = cv_build_failure(builder, status);
}

cv_value *cv_build_list(cv_builder *builder, const cv_op *op, const void *attrs,
                        cv_value *const *inputs, int input_count) {
    cv_value *output = NULL;
    cv_build_node(builder, op, attrs, inputs, input_count, &output, 1);
    return output;
}

cv_value *cv_build_twin(cv_builder *builder, const cv_value *model, bool with_constant) {
    cv_value *value =
        builder->status == CONVOLT_OK ? cv_graph_add_value(builder->graph, NULL) : NULL;
    if (!value)
        return cv_build_failure(builder, CONVOLT_OUT_OF_MEMORY);
    value->type = model->type;
    value->shape = model->shape;
    if (with_constant && model->constant)
        cv_value_set_constant(value, model->constant);
    return value;
}

cv_value *cv_build_constant(cv_builder *builder, cv_tensor *tensor) {
    return cv_build_twin(builder, &(cv_value){.constant = tensor}, true);
}

cv_value *cv_build_blank(cv_builder *builder, cv_type type, const cv_shape *shape) {
    cv_tensor *tensor = NULL;
    cv_status status = builder->status;
    if (status == CONVOLT_OK)
        status = cv_tensor_create(type, shape, &tensor);
    if (status != CONVOLT_OK)
        return cv_build_failure(builder, status);
    cv_value *value = cv_build_constant(builder, tensor);
    cv_tensor_release(tensor);
    return value;
}

cv_value *cv_build_scalar(cv_builder *builder, cv_type type, double value) {
    cv_value *scalar = cv_build_blank(builder, type, &(cv_shape){0});
    if (scalar->constant)
        cv_tensor_set_real(scalar->constant, 0, value);
    return scalar;
}

cv_value *cv_build_byte_ones(cv_builder *builder, const cv_shape *shape) {
    cv_value *ones = cv_build_blank(builder, CV_INT8, shape);
    if (ones->constant)
        memset(ones->constant->data, 1, cv_tensor_bytes(ones->constant));
    return ones;
}

cv_value *cv_build_integers(cv_builder *builder, const int64_t *values, int count) {
    cv_value *vector = cv_build_blank(builder, CV_INT64, &(cv_shape){1, {count}});
    if (vector->constant && count > 0)
        memcpy(vector->constant->data, values, (size_t)count * sizeof *values);
    return vector;
}

/* `built` maps the source graph's values to the new ones. Constants are built on first use. */
static cv_value *counterpart(cv_builder *builder, cv_value **built, const cv_value *value) {
    if (!value)
        return NULL;
    if (!built[value->index] && value->constant) {
        built[value->index] = cv_build_constant(builder, value->constant);
        built[value->index]->name = value->name;
    }
    if (!built[value->index])
        return cv_build_failure(
            builder, cv_fail(CONVOLT_INVALID_MODEL, "nothing makes value '%s'", value->name));
    return built[value->index];
}

static cv_status rebuild_node(cv_builder *builder, cv_value **built, const cv_node *node) {
    cv_value **inputs =
        cv_region_alloc(&builder->graph->region,
                        (size_t)node->input_count + (size_t)node->output_count, sizeof(cv_value *));
    CV_TRY_ALLOC(inputs);
    cv_value **outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = counterpart(builder, built, node->inputs[i]);
    builder->name = node->name;
    cv_build_node(builder, node->op, node->attrs, inputs, node->input_count, outputs,
                  node->output_count);
    CV_TRY(builder->status);
    for (int i = 0; i < node->output_count; i++) {
        if (node->outputs[i]->constant)
            continue;
        built[node->outputs[i]->index] = outputs[i];
        if (!outputs[i]->name[0])
            outputs[i]->name = node->outputs[i]->name;
    }
    return CONVOLT_OK;
}

cv_status cv_build_graph(cv_builder *builder, const cv_graph *graph, cv_value *const *inputs,
                         cv_value **outputs) {
    CV_TRY(builder->status);
    cv_value **built = cv_alloc((size_t)graph->value_count, sizeof(cv_value *));
    cv_status status = built ? CONVOLT_OK : CONVOLT_OUT_OF_MEMORY;
    const char *name = builder->name;
    if (builder->specialising)
        cv_builder_allow_for(builder, graph);
    for (int i = 0; built && i < graph->input_count; i++)
        built[graph->inputs[i]->index] = inputs[i];
    for (const cv_node *node = graph->first; node && status == CONVOLT_OK; node = node->next)
        status = cv_node_context(rebuild_node(builder, built, node), node);
    for (int i = 0; status == CONVOLT_OK && i < graph->output_count; i++)
        outputs[i] = counterpart(builder, built, graph->outputs[i]);
    builder->name = name;
    cv_free(built);
    if (status != CONVOLT_OK)
        cv_build_failure(builder, status);
    return builder->status;
}

cv_status cv_graph_copy(const cv_graph *source, cv_value *const *constants, cv_graph **copy) {
    CV_TRY(cv_graph_create(copy));
    cv_graph *graph = *copy;
    size_t input_count = (size_t)source->input_count;
    cv_value **arguments = cv_region_alloc(&graph->region, input_count, sizeof(cv_value *));
    graph->inputs = cv_region_alloc(&graph->region, input_count, sizeof(cv_value *));
    graph->outputs =
        cv_region_alloc(&graph->region, (size_t)source->output_count, sizeof(cv_value *));
    CV_TRY_ALLOC(arguments && graph->inputs && graph->outputs);
    cv_builder builder = {.graph = graph};
    for (int i = 0; i < source->input_count; i++) {
        arguments[i] = graph->inputs[i] = cv_graph_add_value(graph, source->inputs[i]->name);
        CV_TRY_ALLOC(arguments[i]);
        if (constants && constants[i] && constants[i]->constant)
            arguments[i] = cv_build_constant(&builder, constants[i]->constant);
    }
    CV_TRY(builder.status);
    CV_TRY(cv_build_graph(&builder, source, arguments, graph->outputs));
    graph->input_count = source->input_count;
    graph->output_count = source->output_count;
    return cv_graph_tidy(graph);
}
