/* convolt run. One input may have many files, which are batched; each other input has one. */
#include "batches.h"
#include "commands.h"
#include "feeds.h"
#include "results.h"
#include "tensors.h"

typedef struct {
    batcher batcher; /* first, so that its callback can cast to the runner */
    convolt_session *session;
    const convolt_model_info *model;
    results results;
    convolt_tensor *inputs; /* that of the varying input is lent for each run */
    size_t varying;
    size_t fixed_rows; /* the batch size that the model demands, if more than 1 */
} runner;

/* Release the outputs after a failure too. */
static bool run_model(runner *runner, convolt_tensor **outputs) {
    const convolt_model_info *model = runner->model;
    *outputs = allocate(model->output_count, sizeof(convolt_tensor));
    return check_run(model, runner->results.options, runner->inputs,
                     convolt_session_run(runner->session, runner->inputs, model->input_count,
                                         *outputs, model->output_count, NULL));
}

static bool run_with(runner *runner, const convolt_tensor *input, convolt_tensor **outputs) {
    runner->inputs[runner->varying] = *input;
    bool ran = run_model(runner, outputs);
    runner->inputs[runner->varying] = (convolt_tensor){0};
    return ran;
}

static bool write_result(const runner *runner, const source *source,
                         const convolt_tensor *outputs) {
    return results_check_labels(&runner->results, outputs) &&
           results_write(&runner->results, source, outputs);
}

/* Failing to deliver a result ends the command: the rest would fail alike. */
static bool deliver(batcher *batcher, const sample *sample) {
    return write_result((runner *)batcher, &sample->source, sample->answer);
}

/* Gives a row for each sample that is still a JPEG file. */
static bool decode_jpegs(const runner *runner, const sample *samples, size_t count,
                         convolt_tensor *rows) {
    convolt_image *files = allocate(count, sizeof(convolt_image));
    size_t file_count = 0;
    for (size_t i = 0; i < count; i++)
        if (sample_is_jpeg(&samples[i]))
            files[file_count++] = samples[i].image;
    bool decoded =
        !file_count || check(convolt_session_preprocess(runner->session, runner->varying,
                                                        &runner->results.options->preprocess, files,
                                                        file_count, rows, NULL));
    free(files);
    return decoded;
}

/* Spare rows repeat the last sample. */
static bool fill_stack(const runner *runner, const sample *samples, size_t count,
                       const convolt_tensor *decoded, convolt_tensor *stack) {
    if (!check(convolt_tensor_allocate(runner->session, stack, NULL)))
        return false;
    convolt_tensor source = {0};
    for (size_t i = 0, files = 0; i < (size_t)stack->dims[0]; i++) {
        convolt_tensor row = tensor_row(stack, i);
        if (i < count)
            source = sample_is_jpeg(&samples[i]) ? tensor_row(decoded, files++) : samples[i].tensor;
        if (!check(convolt_tensor_copy(runner->session, &row, &source, NULL)))
            return false;
    }
    return true;
}

static void share_outputs(const runner *runner, convolt_tensor *outputs, bool apart,
                          sample *samples, size_t count) {
    size_t output_count = runner->model->output_count;
    for (size_t row = 0; row < count; row++) {
        convolt_tensor *answer = samples[row].answer = allocate(output_count, sizeof *answer);
        for (size_t i = 0; i < output_count; i++)
            answer[i] = apart ? tensor_row(&outputs[i], row) : outputs[i];
    }
    samples[count - 1].outputs = outputs;
    samples[count - 1].output_count = output_count;
}

/* Files share a run only where the graph proves that each has its own row of every output.
 * Otherwise a file has all of the outputs, and fills every row of a fixed batch. */
static bool process(batcher *batcher, batch *batch, sample *samples, size_t count) {
    runner *runner = (void *)batcher;
    convolt_tensor stack = samples[0].tensor, decoded = {0}, *outputs = NULL;
    size_t rows = runner->fixed_rows ? runner->fixed_rows : count;
    bool stacks = rows > 1 && stack.rank > 0 && stack.dims[0] == 1, apart = false;
    stack.dims[0] = (int64_t)rows;
    stack.data = NULL;
    if (stacks)
        convolt_session_keeps_rows(runner->session, &stack, 1, NULL, &apart);
    if (count > 1 && !apart)
        return false;

    bool ran = decode_jpegs(runner, samples, count, &decoded);
    const convolt_tensor *input = decoded.data ? &decoded : &samples[0].tensor;
    if (stacks && !are_alike(input, &stack)) {
        ran = ran && fill_stack(runner, samples, count, &decoded, &stack);
        input = &stack;
    }
    batch_wait_for_turn(batch);
    ran = ran && run_with(runner, input, &outputs);
    if (ran)
        share_outputs(runner, outputs, apart, samples, count);
    else
        free_tensors(runner->session, outputs, runner->model->output_count);
    convolt_tensor_free(runner->session, &decoded, NULL);
    convolt_tensor_free(runner->session, &stack, NULL);
    return ran;
}

static bool run_files(runner *runner, const source_list *files) {
    const options *options = runner->results.options;
    const convolt_port *port = &runner->model->inputs[0];
    batcher *batcher = &runner->batcher;
    batcher->sampler = (sampler){runner->session, options, .input = runner->varying};
    batcher->limit = (size_t)options->batch;
    if (runner->model->input_count != 1 || port->rank < 1 ||
        (port->dims[0] == 1 && !batcher_widens(batcher, files)))
        batcher->limit = 1;
    else if (port->dims[0] > 1)
        batcher->limit = runner->fixed_rows = (size_t)port->dims[0];
    runner->results.many = sources_are_many(files);
    return (!options->output_folder || !runner->results.many ||
            sources_check_paths(files, options->output_folder, source_path_in)) &&
           batcher_run(batcher, files);
}

static bool choose_varying(runner *runner, const source_list *lists) {
    const convolt_port *ports = runner->model->inputs;
    bool found = false;
    for (size_t i = 0; i < runner->model->input_count; i++) {
        if (!lists[i].count)
            return fail("no file was given for input '%s'", ports[i].name);
        if (!sources_are_many(&lists[i]))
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
            return false;
    }
    if (runner->model->input_count)
        return run_files(runner, &lists[runner->varying]);
    convolt_tensor *outputs;
    bool ran = run_model(runner, &outputs) && write_result(runner, NULL, outputs);
    free_tensors(runner->session, outputs, runner->model->output_count);
    return ran;
}

bool command_run(convolt_session *session, const options *options) {
    const convolt_model_info *model = convolt_session_model(session);
    runner runner = {
        .batcher = {.process = process, .deliver = deliver},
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
