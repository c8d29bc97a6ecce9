/* Compares a device with the reference, and finds the first layer at which they part.
 *
 * To see inside, both run again with more outputs: the values that the device's kernels passed to
 * each other. The kernels are then fused as they were. */
#include <math.h>
#include <stdlib.h>

#include "graph/builder.h"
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

typedef struct {
    const convolt_model *model;
    const convolt_options *options;
    const convolt_tensor *inputs;
    size_t input_count;
    probe *probes; /* by the address of the name */
    size_t probe_count;
    results actual, expected;
} checker;

static double relative_error(const convolt_tensor *actual, const convolt_tensor *expected) {
    cv_tensor a = cv_array_view(actual), b = cv_array_view(expected);
    if (!cv_shape_equal(&a.shape, &b.shape))
        return INFINITY;
    long double difference = 0, norm = 0;
    int64_t count = cv_shape_count(&b.shape);
    for (int64_t i = 0; i < count; i++) {
        long double x = cv_tensor_real(&a, i), y = cv_tensor_real(&b, i);
        if (isfinite(x) && isfinite(y)) {
            difference += (x - y) * (x - y);
            norm += y * y;
        } else if (x != y && !(isnan(x) && isnan(y))) {
            return INFINITY;
        }
    }
    return difference == 0 ? 0 : (double)sqrtl(difference / norm);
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

static cv_status run_session(const checker *check, const convolt_session *session,
                             cv_profile *profile, results *outputs) {
    CV_TRY(cv_session_check_inputs(session, check->inputs, check->input_count, true));
    int count = session->program->graph->output_count;
    free_results(outputs);
    CV_TRY_ALLOC(outputs->tensors = cv_alloc((size_t)count, sizeof(convolt_tensor)));
    outputs->count = count;
    cv_call call = {.inputs = check->inputs, .outputs = outputs->tensors, .profile = profile};
    return cv_program_run(session->program, &call);
}

static cv_status run_model(checker *check, bool on_reference, bool probing) {
    cv_graph *graph = NULL;
    cv_status status = cv_graph_copy(check->model->imported.graph, NULL, &graph);
    if (status == CONVOLT_OK && probing)
        status = expose_stored_values(check, graph);
    if (status != CONVOLT_OK) {
        cv_graph_free(graph);
        return status;
    }
    static const convolt_options reference = {.device = "reference"};
    convolt_session *session = NULL;
    CV_TRY(cv_session_create(check->model, graph, on_reference ? &reference : check->options,
                             &session));
    cv_profile profile = {.visit_task = note_stored_values, .context = check};
    status = run_session(check, session, on_reference || probing ? NULL : &profile,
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

static cv_status compare(checker *check, double *output_errors, convolt_check_report *report) {
    CV_TRY(list_probes(check));
    CV_TRY(run_model(check, false, false));
    CV_TRY(run_model(check, true, false));
    report->passed = true;
    for (int i = 0; i < check->actual.count; i++) {
        double error = relative_error(&check->actual.tensors[i], &check->expected.tensors[i]);
        report->passed &= error <= report->tolerance;
        if (output_errors)
            output_errors[i] = error;
    }
    if (report->passed)
        return CONVOLT_OK;
    CV_TRY(run_model(check, false, true));
    CV_TRY(run_model(check, true, true));
    for (int i = 0; i < check->actual.count && !report->layer; i++) {
        double error = relative_error(&check->actual.tensors[i], &check->expected.tensors[i]);
        if (!(error <= report->tolerance))
            report_layer(check, i, error, report);
    }
    return CONVOLT_OK;
}

static double default_tolerance(const convolt_options *options) {
    switch (options ? options->precision : CONVOLT_FP32) {
    case CONVOLT_FP16: return 1e-2;
    case CONVOLT_BF16: return 5e-2;
    default: return 1e-4;
    }
}

convolt_status convolt_model_check(const convolt_model *model, const convolt_options *options,
                                   const convolt_tensor *inputs, size_t input_count,
                                   double tolerance, double *output_errors,
                                   convolt_check_report *report) {
    if (!model || !report)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model or the place for the report is NULL");
    if (!(tolerance >= 0))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the tolerance is %g, not 0 or more", tolerance);
    *report =
        (convolt_check_report){.tolerance = tolerance ? tolerance : default_tolerance(options)};
    checker check = {model, options, inputs, .input_count = input_count};
    cv_status status = compare(&check, output_errors, report);
    free_results(&check.actual);
    free_results(&check.expected);
    cv_free(check.probes);
    return status;
}
