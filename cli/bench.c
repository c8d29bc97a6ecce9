/* convolt bench. */
#include "commands.h"
#include "feeds.h"
#include "profile.h"
#include "tensors.h"
#include "timing.h"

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
        profile_print_times(&measured->profile);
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
    json out = {.file = stdout};
    json_object(&out, NULL);
    json_string(&out, "device", convolt_session_device(session)->name);
    json_string(&out, "precision", precision_name(options->session.precision));
    json_integer(&out, "runs", (int64_t)measured->resident.runs);
    json_rounded(&out, "first_run_ms", 1e3 * measured->host.first, MILLISECOND_DECIMALS);
    json_rounded(&out, "median_ms", 1e3 * measured->resident.median, MILLISECOND_DECIMALS);
    json_rounded(&out, "best_ms", 1e3 * measured->resident.best, MILLISECOND_DECIMALS);
    json_rounded(&out, "host_to_host_ms", 1e3 * measured->host.median, MILLISECOND_DECIMALS);
    json_rounded(&out, "arithmetic", measured->profile.arithmetic, 0);
    if (options->profile)
        profile_write_layers(&measured->profile, &out);
    json_end(&out);
}

static bool measure_all(convolt_session *session, const options *options,
                        const convolt_tensor *feeds, measurements *measured) {
    if (!time_runs(session, options, feeds, CONVOLT_HOST, &measured->host))
        return false;
    measured->resident = measured->host;
    if (is_on_gpu(session) &&
        !time_runs(session, options, feeds, CONVOLT_DEVICE, &measured->resident))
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
