/* Compares a device with the reference, and finds the first layer at which they part.
 *
 * To see inside, both run again with more outputs: the values that the device's kernels passed to
 * each other. The kernels are then fused as they were. */
#include <math.h>
#include <stdlib.h>

#include "ops/elementwise.h"
#include "ops/quantize.h"
#include "runtime/adopt.h"
#include "runtime/array.h"
#include "runtime/session.h"

/* A named value of the model. A name's address stands for it in every graph made from the model. */
typedef struct {
    const char *name;
    bool stored;                   /* by the device */
    const char *layer, *operation; /* that made it there */
    bool from_kernel;              /* those two come from a kernel, not from the model */
    bool takes_overflow;           /* the layer has a constant beyond float16 */
    int output;                    /* of the probed graph, plus one; 0 if it is none */
} probe;

typedef struct {
    convolt_tensor *tensors;
    int count;
} results;

typedef enum {
    AS_IT_IS,
    FOLLOWING, /* the reference adopts the device's choices; see adopt.h */
    PROBING,   /* so it does, and the outputs are the stored values */
} run_kind;

typedef struct {
    const convolt_model *model;
    const convolt_options *options;
    const convolt_tensor *inputs;
    size_t input_count;
    double tolerance;
    probe *probes; /* by the address of the name */
    size_t probe_count;
    results actual, expected;
} checker;

static double relative_error(const convolt_tensor *actual, const convolt_tensor *expected) {
    cv_tensor a = cv_array_view(actual), b = cv_array_view(expected);
    return cv_relative_error(&a, &b);
}

static bool is_beyond_half(const cv_tensor *tensor) {
    int64_t count = cv_type_is_float(tensor->type) ? cv_shape_count(&tensor->shape) : 0;
    for (int64_t i = 0; i < count; i++) {
        double value = cv_tensor_real(tensor, i);
        if (isfinite(value) && fabs(value) > CV_LARGEST_HALF)
            return true;
    }
    return false;
}

static int compare_names(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const probe *)left)->name;
    uintptr_t b = (uintptr_t)((const probe *)right)->name;
    return (a > b) - (a < b);
}

static probe *probe_of(const checker *check, const cv_value *value) {
    return bsearch(&(probe){.name = value->name}, check->probes, check->probe_count, sizeof(probe),
                   compare_names);
}

static cv_status list_probes(checker *check) {
    const cv_graph *graph = check->model->imported.graph;
    CV_TRY_ALLOC(check->probes = cv_alloc((size_t)graph->value_count, sizeof(probe)));
    for (const cv_node *node = graph->first; node; node = node->next)
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i]->name[0])
                check->probes[check->probe_count++] =
                    (probe){node->outputs[i]->name, node->outputs[i]->is_output, node->name,
                            .operation = node->op->name};
    qsort(check->probes, check->probe_count, sizeof(probe), compare_names);
    return CONVOLT_OK;
}

static void note_stored_values(const cv_plan_task *task, void *context) {
    bool takes_overflow = false;
    for (int n = 0; n < task->node_count; n++) {
        for (int i = n > 0; i < task->nodes[n]->input_count; i++) {
            const cv_value *input = task->nodes[n]->inputs[i];
            probe *source = input ? probe_of(context, input) : NULL;
            if (input && input->constant)
                takes_overflow |= is_beyond_half(input->constant);
            else if (source)
                source->stored = true;
        }
    }
    const cv_node *first = task->nodes[0];
    probe *made = probe_of(context, task->nodes[task->node_count - 1]->outputs[0]);
    if (!made || made->from_kernel) /* copies of a value keep its name */
        return;
    made->stored = made->from_kernel = true;
    made->layer = first->name[0] ? first->name : made->layer;
    made->operation = first->op->name;
    made->takes_overflow = takes_overflow;
}

/* Makes the stored values the graph's outputs, in the order that they are made. */
static cv_status expose_stored_values(const checker *check, cv_graph *graph) {
    graph->outputs =
        cv_region_alloc(&graph->region, (size_t)graph->value_count, sizeof(cv_value *));
    CV_TRY_ALLOC(graph->outputs);
    graph->output_count = 0;
    for (const cv_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->output_count; i++) {
            probe *found = probe_of(check, node->outputs[i]);
            if (found && found->stored) {
                graph->outputs[graph->output_count++] = node->outputs[i];
                found->output = graph->output_count;
            }
        }
    }
    return cv_graph_tidy(graph);
}

static void free_results(results *outputs) {
    for (int i = 0; i < outputs->count; i++)
        cv_array_free(NULL, &outputs->tensors[i], NULL);
    cv_free(outputs->tensors);
    *outputs = (results){0};
}

/* The model's inputs, and then the device's choices if the graph takes them. */
static cv_status gather_inputs(const checker *check, const cv_graph *graph,
                               convolt_tensor **inputs) {
    size_t count = (size_t)graph->input_count;
    CV_TRY_ALLOC(*inputs = cv_alloc(count, sizeof **inputs));
    for (size_t i = 0; i < count; i++)
        (*inputs)[i] = i < check->input_count
                           ? check->inputs[i]
                           : check->actual.tensors[(size_t)check->actual.count - (count - i)];
    return CONVOLT_OK;
}

static cv_status run_session(const checker *check, const convolt_session *session,
                             cv_profile *profile, results *outputs) {
    CV_TRY(cv_session_check_inputs(session, check->inputs, check->input_count, true));
    int count = session->program->graph->output_count;
    free_results(outputs);
    CV_TRY_ALLOC(outputs->tensors = cv_alloc((size_t)count, sizeof(convolt_tensor)));
    outputs->count = count;
    convolt_tensor *inputs = NULL;
    CV_TRY(gather_inputs(check, session->program->graph, &inputs));
    cv_call call = {.inputs = inputs, .outputs = outputs->tensors, .profile = profile};
    cv_status status = cv_program_run(session->program, &call);
    cv_free(inputs);
    return status;
}

static cv_status prepare_graph(const checker *check, bool on_reference, run_kind kind,
                               cv_graph **graph) {
    CV_TRY(cv_graph_copy(check->model->imported.graph, NULL, graph));
    if (kind == PROBING)
        CV_TRY(expose_stored_values(check, *graph));
    if (kind == AS_IT_IS)
        return CONVOLT_OK;
    return on_reference ? cv_adopt_choices(*graph, check->tolerance) : cv_expose_choices(*graph);
}

static cv_status run_model(checker *check, bool on_reference, run_kind kind) {
    cv_graph *graph = NULL;
    cv_status status = prepare_graph(check, on_reference, kind, &graph);
    if (status != CONVOLT_OK) {
        cv_graph_free(graph);
        return status;
    }
    static const convolt_options reference = {.device = "reference"};
    convolt_session *session = NULL;
    CV_TRY(cv_session_create(check->model, graph, on_reference ? &reference : check->options,
                             &session));
    cv_profile profile = {.visit_task = note_stored_values, .context = check};
    status = run_session(check, session, on_reference || kind != AS_IT_IS ? NULL : &profile,
                         on_reference ? &check->expected : &check->actual);
    convolt_session_free(session);
    return status;
}

static bool array_is_beyond_half(const convolt_tensor *array) {
    cv_tensor view = cv_array_view(array);
    return is_beyond_half(&view);
}

/* A value may be too large where it is made, and yet depart only in the layer that narrows it. */
static bool find_overflow(const checker *check, int *output) {
    int departed = *output;
    if (!array_is_beyond_half(&check->expected.tensors[departed]) && departed > 0 &&
        array_is_beyond_half(&check->expected.tensors[departed - 1]))
        (*output)--;
    if (array_is_beyond_half(&check->expected.tensors[*output]))
        return true;
    for (size_t i = 0; i < check->input_count; i++)
        if (array_is_beyond_half(&check->inputs[i]))
            return true;
    return false;
}

static void report_layer(const checker *check, int output, double error,
                         convolt_check_report *report) {
    bool may_overflow = check->options && check->options->precision == CONVOLT_FP16 && isinf(error);
    report->overflows = may_overflow && find_overflow(check, &output);
    report->layer_error = error;
    for (const probe *found = check->probes; found < check->probes + check->probe_count; found++) {
        if (found->output != output + 1)
            continue;
        report->layer = found->layer;
        report->operation = found->operation;
        report->value = found->name;
        report->overflows |= may_overflow && found->takes_overflow;
    }
}

static double output_error(const checker *check, int output) {
    return relative_error(&check->actual.tensors[output], &check->expected.tensors[output]);
}

static bool is_within_tolerance(const checker *check, const double *errors) {
    for (size_t i = 0; i < check->model->imported.info.output_count; i++)
        if (!(errors[i] <= check->tolerance))
            return false;
    return true;
}

/* Replaces each error by what is left of it once the reference follows the device's choices.
 * Showing those may change the device's kernels, so an error stands if it is far larger than the
 * second run's. */
static cv_status discount_choices(checker *check, double *errors) {
    enum { LARGEST_RATIO = 4 };
    int count = check->expected.count;
    CV_TRY(run_model(check, false, FOLLOWING));
    if (check->actual.count == count)
        return CONVOLT_OK;
    for (int i = 0; i < count; i++)
        if (errors[i] <= fmax(check->tolerance, LARGEST_RATIO * output_error(check, i)))
            errors[i] = 0;
    CV_TRY(run_model(check, true, FOLLOWING));
    for (int i = 0; i < count; i++)
        errors[i] = fmax(errors[i], output_error(check, i));
    return CONVOLT_OK;
}

static cv_status compare(checker *check, double *errors, convolt_check_report *report) {
    CV_TRY_ALLOC(errors);
    CV_TRY(list_probes(check));
    CV_TRY(run_model(check, false, AS_IT_IS));
    CV_TRY(run_model(check, true, AS_IT_IS));
    for (int i = 0; i < check->expected.count; i++)
        errors[i] = output_error(check, i);
    if (!is_within_tolerance(check, errors))
        CV_TRY(discount_choices(check, errors));
    report->passed = is_within_tolerance(check, errors);
    if (report->passed)
        return CONVOLT_OK;
    CV_TRY(run_model(check, false, PROBING));
    CV_TRY(run_model(check, true, PROBING));
    for (int i = 0; i < check->expected.count && !report->layer; i++) {
        double error = output_error(check, i);
        if (!(error <= report->tolerance))
            report_layer(check, i, error, report);
    }
    return CONVOLT_OK;
}

static double tolerance_for(cv_type type) {
    return type == CV_BFLOAT16 ? 5e-2 : type == CV_FLOAT16 ? 1e-2 : 1e-4;
}

/* That of the narrowest float that the session or the model computes in. Weights are exact. */
static double default_tolerance(const convolt_model *model, const convolt_options *options) {
    convolt_precision precision = options ? options->precision : CONVOLT_FP32;
    double tolerance = tolerance_for(precision == CONVOLT_BF16   ? CV_BFLOAT16
                                     : precision == CONVOLT_FP16 ? CV_FLOAT16
                                                                 : CV_FLOAT32);
    const convolt_model_info *info = &model->imported.info;
    for (size_t i = 0; i < info->input_count; i++)
        tolerance = fmax(tolerance, tolerance_for((cv_type)info->inputs[i].type));
    for (size_t i = 0; i < info->output_count; i++)
        tolerance = fmax(tolerance, tolerance_for((cv_type)info->outputs[i].type));
    for (const cv_node *node = model->imported.graph->first; node; node = node->next) {
        if (node->op == &cv_elementwise_op)
            tolerance = fmax(tolerance,
                             tolerance_for(((const cv_elementwise_attrs *)node->attrs)->cast_to));
        /* The sums of FP8 products have about as many bits as a float16. */
        if (node->op == &cv_quantize_op && cv_quantized_type(node) == CV_FLOAT8)
            tolerance = fmax(tolerance, tolerance_for(CV_FLOAT16));
    }
    return tolerance;
}

convolt_status convolt_model_check(const convolt_model *model, const convolt_options *options,
                                   const convolt_tensor *inputs, size_t input_count,
                                   double tolerance, double *output_errors,
                                   convolt_check_report *report) {
    if (!model || !report)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model or the place for the report is NULL");
    if (!(tolerance >= 0))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the tolerance is %g, not 0 or more", tolerance);
    *report = (convolt_check_report){.tolerance =
                                         tolerance ? tolerance : default_tolerance(model, options)};
    checker check = {model, options, inputs, input_count, .tolerance = report->tolerance};
    double *own_errors =
        output_errors ? NULL : cv_alloc(model->imported.info.output_count, sizeof(double));
    cv_status status = compare(&check, output_errors ? output_errors : own_errors, report);
    cv_free(own_errors);
    free_results(&check.actual);
    free_results(&check.expected);
    cv_free(check.probes);
    return status;
}
