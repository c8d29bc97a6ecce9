#include "timing.h"

#include "feeds.h"
#include "tensors.h"

/* Long enough to hide the clock, and the wait for a GPU's last run. */
#define ROUND_SECONDS 0.02
#define FEWEST_ROUNDS 3

typedef struct {
    convolt_session *session;
    const options *options;
    const convolt_tensor *inputs;
    convolt_tensor *outputs; /* allocated by the first run, and reused */
    convolt_memory memory;
} workload;

static bool wait_for_device(convolt_session *session) {
    convolt_event *event;
    if (!check(convolt_event_record(session, NULL, &event)))
        return false;
    bool reached = check(convolt_event_wait(session, event));
    convolt_event_free(session, event);
    return reached;
}

static bool time_round(const workload *work, size_t runs, double *seconds) {
    const convolt_model_info *model = convolt_session_model(work->session);
    double start = seconds_now();
    for (size_t i = 0; i < runs; i++)
        if (!check_run(model, work->options, work->inputs,
                       convolt_session_run(work->session, work->inputs, model->input_count,
                                           work->outputs, model->output_count, NULL)))
            return false;
    bool finished = work->memory == CONVOLT_HOST || wait_for_device(work->session);
    *seconds = seconds_now() - start;
    return finished;
}

/* Doubles as the warm-up. */
static bool choose_round(const workload *work, size_t *runs) {
    double seconds;
    for (*runs = 1; time_round(work, *runs, &seconds); *runs *= 2)
        if (seconds >= ROUND_SECONDS)
            return true;
    return false;
}

static int compare_times(const void *a, const void *b) {
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

static bool time_rounds(const workload *work, timing *timing) {
    size_t runs, rounds = 0;
    if (!time_round(work, 1, &timing->first) || !choose_round(work, &runs))
        return false;
    double *times = NULL, end = seconds_now() + work->options->seconds;
    bool ran = true;
    for (; ran && (rounds < FEWEST_ROUNDS || seconds_now() < end); rounds++) {
        times = grow(times, rounds, sizeof(double));
        ran = time_round(work, runs, &times[rounds]);
    }
    if (ran) {
        qsort(times, rounds, sizeof(double), compare_times);
        timing->median = times[rounds / 2] / (double)runs;
        timing->best = times[0] / (double)runs;
        timing->runs = rounds * runs;
    }
    free(times);
    return ran;
}

bool time_runs(convolt_session *session, const options *options, const convolt_tensor *feeds,
               convolt_memory memory, timing *timing) {
    const convolt_model_info *model = convolt_session_model(session);
    convolt_tensor *inputs = allocate(model->input_count, sizeof(convolt_tensor));
    convolt_tensor *outputs = allocate(model->output_count, sizeof(convolt_tensor));
    bool ready = true;
    for (size_t i = 0; ready && i < model->input_count; i++)
        ready = copy_tensor(session, &feeds[i], memory, &inputs[i]);
    for (size_t i = 0; i < model->output_count; i++)
        outputs[i].memory = memory;
    workload work = {session, options, inputs, outputs, memory};
    bool timed = ready && time_rounds(&work, timing);
    free_tensors(session, inputs, model->input_count);
    free_tensors(session, outputs, model->output_count);
    return timed;
}
