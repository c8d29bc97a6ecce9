/* convolt run. One input may have many files, which are batched; each other input has one. */
#include <errno.h>

#include "commands.h"
#include "feeds.h"
#include "loader.h"
#include "progress.h"
#include "results.h"
#include "tensors.h"

enum { CPU_BATCH = 8, GPU_BATCH = 32 };

typedef struct {
    convolt_session *session;
    const convolt_model_info *model;
    results results;
    convolt_tensor *inputs; /* that of the varying input is lent for each run */
    size_t varying;

    sample *batch;
    size_t batch_count, batch_limit;
    size_t fixed_rows; /* the batch size that the model demands, if more than 1 */

    progress progress;
    size_t done, failed;
} runner;

/* Release the outputs after a failure too. */
static bool run_model(runner *runner, convolt_tensor **outputs) {
    const convolt_model_info *model = runner->model;
    *outputs = allocate(model->output_count, sizeof(convolt_tensor));
    return check(convolt_session_run(runner->session, runner->inputs, model->input_count, *outputs,
                                     model->output_count, NULL));
}

static bool run_with(runner *runner, const convolt_tensor *input, convolt_tensor **outputs) {
    runner->inputs[runner->varying] = *input;
    bool ran = run_model(runner, outputs);
    runner->inputs[runner->varying] = (convolt_tensor){0};
    return ran;
}

/* Failing to deliver a result ends the command: the rest would fail alike. */
static bool deliver(runner *runner, const source *source, const convolt_tensor *outputs) {
    progress_hide(&runner->progress);
    runner->done++;
    return results_check_labels(&runner->results, outputs) &&
           results_write(&runner->results, source, outputs) &&
           (!ferror(stdout) || fail("cannot write to standard output: %s", strerror(errno)));
}

/* A bad file among many is reported, and the rest go on. */
static bool reject(runner *runner, const source *source) {
    if (!runner->results.many)
        return fail_about(source->path);
    progress_hide(&runner->progress);
    runner->done++;
    runner->failed++;
    results_write_failure(&runner->results, source);
    return true;
}

static bool run_alone(runner *runner, const sample *sample) {
    convolt_tensor *outputs;
    bool going = run_with(runner, &sample->tensor, &outputs)
                     ? deliver(runner, sample->source, outputs)
                     : reject(runner, sample->source);
    free_tensors(runner->session, outputs, runner->model->output_count);
    return going;
}

/* Spare rows repeat the last sample. */
static bool stack_samples(runner *runner, size_t rows, convolt_tensor *stack) {
    *stack = runner->batch[0].tensor;
    stack->dims[0] = (int64_t)rows;
    stack->data = NULL;
    if (!check(convolt_tensor_allocate(runner->session, stack, NULL)))
        return false;
    for (size_t i = 0; i < rows; i++) {
        const sample *sample =
            &runner->batch[i < runner->batch_count ? i : runner->batch_count - 1];
        convolt_tensor row = tensor_row(stack, i);
        if (!check(convolt_tensor_copy(runner->session, &row, &sample->tensor, NULL)))
            return false;
    }
    return true;
}

static bool have_rows(const runner *runner, const convolt_tensor *outputs, size_t rows) {
    for (size_t i = 0; i < runner->model->output_count; i++)
        if (outputs[i].rank < 1 || outputs[i].dims[0] != (int64_t)rows)
            return false;
    return true;
}

static bool deliver_rows(runner *runner, const convolt_tensor *outputs) {
    size_t count = runner->model->output_count;
    convolt_tensor *rows = allocate(count, sizeof(convolt_tensor));
    bool going = true;
    for (size_t row = 0; going && row < runner->batch_count; row++) {
        for (size_t i = 0; i < count; i++)
            rows[i] = tensor_row(&outputs[i], row);
        going = deliver(runner, runner->batch[row].source, rows);
    }
    free(rows);
    return going;
}

static bool can_stack(const convolt_tensor *tensor) {
    return tensor->rank > 0 && tensor->dims[0] == 1;
}

/* If the batch fails, or its outputs have no row for each file, the files run one at a time. */
static bool run_batch(runner *runner) {
    size_t rows = runner->fixed_rows ? runner->fixed_rows : runner->batch_count;
    convolt_tensor stack = {0}, *outputs = NULL;
    bool tried = rows > 1 && can_stack(&runner->batch[0].tensor);
    bool ran = tried && stack_samples(runner, rows, &stack) && run_with(runner, &stack, &outputs);
    bool going = true;
    if (ran && have_rows(runner, outputs, rows)) {
        going = deliver_rows(runner, outputs);
    } else {
        if (ran)
            runner->batch_limit = 1;
        for (size_t i = 0; going && i < runner->batch_count; i++)
            going = run_alone(runner, &runner->batch[i]);
    }
    free_tensors(runner->session, outputs, runner->model->output_count);
    convolt_tensor_free(runner->session, &stack, NULL);
    return going;
}

static bool flush_batch(runner *runner) {
    bool going = !runner->batch_count || run_batch(runner);
    while (runner->batch_count)
        convolt_tensor_free(runner->session, &runner->batch[--runner->batch_count].tensor, NULL);
    return going;
}

static bool fits_batch(const runner *runner, const convolt_tensor *tensor) {
    const convolt_tensor *first = &runner->batch[0].tensor;
    return can_stack(tensor) && tensor->type == first->type && tensor->memory == first->memory &&
           tensor->rank == first->rank &&
           memcmp(tensor->dims, first->dims, (size_t)first->rank * sizeof(int64_t)) == 0;
}

static bool take_sample(runner *runner, sample sample) {
    bool going = (!sample.failure && fits_batch(runner, &sample.tensor)) || flush_batch(runner);
    if (going && !sample.failure) {
        runner->batch[runner->batch_count++] = sample;
        return runner->batch_count < runner->batch_limit || flush_batch(runner);
    }
    if (going) {
        set_failure("%s", sample.failure);
        going = reject(runner, sample.source);
    }
    convolt_tensor_free(runner->session, &sample.tensor, NULL);
    free(sample.failure);
    return going;
}

/* Whether the model says that row i of every output belongs to row i of its input. */
static bool declares_batch(const convolt_model_info *model) {
    const char *name = model->inputs[0].dim_names[0];
    for (size_t i = 0; name && i < model->output_count; i++) {
        const convolt_port *port = &model->outputs[i];
        if (port->rank < 1 || !port->dim_names[0] || strcmp(port->dim_names[0], name) != 0)
            return false;
    }
    return name != NULL;
}

static void choose_batch(runner *runner, size_t file_count) {
    const convolt_port *port = &runner->model->inputs[0];
    size_t limit = (size_t)runner->results.options->batch;
    if (runner->model->input_count != 1 || port->rank < 1 || port->dims[0] == 1)
        limit = 1;
    else if (port->dims[0] > 1)
        limit = runner->fixed_rows = (size_t)port->dims[0];
    else if (!limit)
        limit = !declares_batch(runner->model) ? 1
                : is_on_gpu(runner->session)   ? GPU_BATCH
                                               : CPU_BATCH;
    runner->batch_limit = limit < file_count ? limit : file_count;
}

static bool run_files(runner *runner, const source_list *files) {
    runner->results.many = files->count > 1 || files->from_folder;
    choose_batch(runner, files->count);
    if (!results_check_names(&runner->results, files))
        return false;
    loader *loader = loader_start(runner->session, runner->results.options, runner->varying, files,
                                  runner->batch_limit);
    if (!loader)
        return false;
    runner->batch = allocate(runner->batch_limit, sizeof(sample));
    runner->progress = progress_start(files->count);
    bool going = true;
    for (size_t i = 0; going && i < files->count; i++) {
        progress_show(&runner->progress, runner->done);
        going = take_sample(runner, loader_next(loader));
    }
    going = going && flush_batch(runner);
    progress_hide(&runner->progress);
    loader_stop(loader);
    free(runner->batch);
    return going &&
           (!runner->failed || fail("%zu of %zu files failed", runner->failed, files->count));
}

static bool choose_varying(runner *runner, const source_list *lists) {
    const convolt_port *ports = runner->model->inputs;
    bool found = false;
    for (size_t i = 0; i < runner->model->input_count; i++) {
        if (!lists[i].count)
            return fail("no file was given for input '%s'", ports[i].name);
        if (lists[i].count == 1 && !lists[i].from_folder)
            continue;
        if (found)
            return fail("inputs '%s' and '%s' both have many files, and only one input may",
                        ports[runner->varying].name, ports[i].name);
        runner->varying = i;
        found = true;
    }
    return true;
}

static bool run_sources(runner *runner, const source_list *lists) {
    for (size_t i = 0; i < runner->model->input_count; i++) {
        const char *path = lists[i].items[0].path;
        if (i != runner->varying &&
            !feed_from_file(runner->session, runner->results.options, i, path, &runner->inputs[i]))
            return fail_about(path);
    }
    if (runner->model->input_count)
        return run_files(runner, &lists[runner->varying]);
    convolt_tensor *outputs;
    bool ran = run_model(runner, &outputs) && deliver(runner, NULL, outputs);
    free_tensors(runner->session, outputs, runner->model->output_count);
    return ran;
}

bool command_run(convolt_session *session, const options *options) {
    const convolt_model_info *model = convolt_session_model(session);
    runner runner = {
        .session = session,
        .model = model,
        .results = {.model = model, .options = options},
        .inputs = allocate(model->input_count, sizeof(convolt_tensor)),
    };
    source_list *lists;
    bool ran = sources_collect(model, options, &lists) && choose_varying(&runner, lists) &&
               (!options->labels || labels_read(options->labels, &runner.results.labels)) &&
               run_sources(&runner, lists);
    labels_free(&runner.results.labels);
    free_tensors(session, runner.inputs, model->input_count);
    sources_free(model, lists);
    return ran;
}
