/* convolt check. */
#include "commands.h"
#include "feeds.h"
#include "tensors.h"

static void print_text_report(const convolt_model_info *model, const double *errors,
                              const convolt_check_report *report) {
    puts("Relative L2 error against the reference device:");
    for (size_t i = 0; i < model->output_count; i++) {
        printf("  %9.2e  ", errors[i]);
        print_text(stdout, model->outputs[i].name);
        putchar('\n');
    }
    if (report->passed)
        printf("Passed: every output is within %.0e.\n", report->tolerance);
}

static void print_json_report(const convolt_model_info *model, const double *errors,
                              const convolt_check_report *report) {
    json out = {.file = stdout};
    json_object(&out, NULL);
    json_bool(&out, "passed", report->passed);
    json_number(&out, "tolerance", report->tolerance);
    json_array(&out, "outputs");
    for (size_t i = 0; i < model->output_count; i++) {
        json_object(&out, NULL);
        json_string(&out, "name", model->outputs[i].name);
        json_number(&out, "error", errors[i]);
        json_end(&out);
    }
    json_end(&out);
    if (report->layer) {
        json_object(&out, "layer");
        json_string(&out, "name", report->layer);
        json_string(&out, "operation", report->operation);
        json_string(&out, "value", report->value);
        json_number(&out, "error", report->layer_error);
        json_bool(&out, "overflows", report->overflows);
        json_end(&out);
    }
    json_end(&out);
}

static bool explain(const convolt_check_report *report) {
    if (!report->layer)
        return fail("an output is off by more than %g, though no layer is by itself",
                    report->tolerance);
    return fail(
        "an output is off by more than %g. The first layer to depart is '%s' (%s), whose "
        "result '%s' is off by %.2g%s",
        report->tolerance, report->layer, report->operation, report->value, report->layer_error,
        report->overflows ? ": its values are too large for fp16; use --precision fp32" : "");
}

static bool compare(const convolt_model *model, const options *options,
                    const convolt_tensor *feeds) {
    const convolt_model_info *info = convolt_model_describe(model);
    double *errors = allocate(info->output_count, sizeof(double));
    convolt_check_report report;
    bool compared =
        check_run(info, options, feeds,
                  convolt_model_check(model, &options->session, feeds, info->input_count,
                                      options->tolerance, errors, &report));
    if (compared)
        (options->json ? print_json_report : print_text_report)(info, errors, &report);
    free(errors);
    return compared && (report.passed || explain(&report));
}

bool command_check(convolt_session *session, const options *options) {
    convolt_tensor *feeds;
    convolt_model *model = NULL;
    bool passed = feeds_for_one_run(session, options, &feeds) &&
                  check(convolt_model_open(options->model, &model)) &&
                  compare(model, options, feeds);
    convolt_model_free(model);
    free_tensors(session, feeds, convolt_session_model(session)->input_count);
    return passed;
}
