/* convolt bench. */
#include "commands.h"
#include "feeds.h"
#include "profile.h"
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

/* In seconds. The median and the best are for one run, over rounds of back-to-back runs. */
typedef struct {
    double first, median, best;
    size_t runs;
} timing;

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

/* Times runs whose inputs and outputs are all in `memory`. */
static bool measure(convolt_session *session, const options *options, const convolt_tensor *feeds,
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

typedef struct {
    timing host, resident; /* the same, unless the device has memory of its own */
    profile profile;
} measurements;

static void print_timing(const char *title, const timing *timing) {
    printf("%-14s%s  (median; best %s; %zu runs)\n", title, time_text(timing->median).chars,
           time_text(timing->best).chars, timing->runs);
}

static void print_report(convolt_session *session, const options *options,
                         const convolt_tensor *feeds, const measurements *measured) {
    const convolt_device_info *device = convolt_session_device(session);
    const convolt_model_info *model = convolt_session_model(session);
    if (options->profile) {
        profile_print_table(&measured->profile);
        putchar('\n');
    }
    printf("%-14s%s, %s: ", "device", device->name, precision_name(options->session.precision));
    print_text(stdout, device->description);
    for (size_t i = 0; i < model->input_count; i++) {
        printf("\n%-14s", "input");
        print_text(stdout, model->inputs[i].name);
        printf("  %s", dims_text(feeds[i].dims, feeds[i].rank).chars);
    }
    printf("\n%-14s%s\n", "first run", time_text(measured->host.first).chars);
    print_timing(is_on_gpu(session) ? "on the card" : "each run", &measured->resident);
    if (is_on_gpu(session))
        print_timing("host to host", &measured->host);
    double rate = measured->profile.arithmetic / measured->resident.median;
    printf("%-14s%s\n", "arithmetic", amount_text(rate, "FLOP/s").chars);
}

static void print_report_json(convolt_session *session, const options *options,
                              const measurements *measured) {
    enum { DECIMALS = 6 };
    json out = {.file = stdout};
    json_object(&out, NULL);
    json_string(&out, "device", convolt_session_device(session)->name);
    json_string(&out, "precision", precision_name(options->session.precision));
    json_integer(&out, "runs", (int64_t)measured->resident.runs);
    json_rounded(&out, "first_run_ms", 1e3 * measured->host.first, DECIMALS);
    json_rounded(&out, "median_ms", 1e3 * measured->resident.median, DECIMALS);
    json_rounded(&out, "best_ms", 1e3 * measured->resident.best, DECIMALS);
    json_rounded(&out, "host_to_host_ms", 1e3 * measured->host.median, DECIMALS);
    json_rounded(&out, "arithmetic", measured->profile.arithmetic, 0);
    if (options->profile)
        profile_write_layers(&measured->profile, &out);
    json_end(&out);
}

static bool measure_all(convolt_session *session, const options *options,
                        const convolt_tensor *feeds, measurements *measured) {
    if (!measure(session, options, feeds, CONVOLT_HOST, &measured->host))
        return false;
    measured->resident = measured->host;
    if (is_on_gpu(session) &&
        !measure(session, options, feeds, CONVOLT_DEVICE, &measured->resident))
        return false;
    return profile_take(session, feeds, options->profile || options->trace, &measured->profile);
}

bool command_bench(convolt_session *session, const options *options) {
    convolt_tensor *feeds;
    measurements measured = {0};
    bool done = feeds_for_one_run(session, options, &feeds) &&
                measure_all(session, options, feeds, &measured) &&
                (!options->trace || profile_write_trace(&measured.profile, options->trace));
    if (done && options->json)
        print_report_json(session, options, &measured);
    else if (done)
        print_report(session, options, feeds, &measured);
    profile_free(&measured.profile);
    free_tensors(session, feeds, convolt_session_model(session)->input_count);
    return done;
}
