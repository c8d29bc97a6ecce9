/* convolt tune. */
#include "commands.h"
#include "feeds.h"
#include "profile.h"
#include "tensors.h"
#include "timing.h"

typedef struct {
    timing timing;
    size_t layers, tuned;
} state;

static bool count_tuned(convolt_session *session, const convolt_tensor *feeds, state *state) {
    profile profile = {0};
    bool planned = profile_take(session, feeds, false, &profile);
    state->layers = profile.count;
    state->tuned = profile.tuned_count;
    profile_free(&profile);
    return planned;
}

static bool examine(convolt_session *session, const options *options, const convolt_tensor *feeds,
                    state *state) {
    convolt_memory memory = is_on_gpu(session) ? CONVOLT_DEVICE : CONVOLT_HOST;
    return time_runs(session, options, feeds, memory, &state->timing) &&
           count_tuned(session, feeds, state);
}

/* Planning is what tunes, and a later session finds the winners in the kernel cache. */
static bool examine_afresh(const char *device, const options *options, bool tune,
                           const convolt_tensor *feeds, state *state) {
    convolt_options settings = options->session;
    settings.device = device;
    settings.tune = tune;
    convolt_session *session = NULL;
    bool examined =
        check(convolt_session_open(options->model, &settings, &session)) &&
        (tune ? count_tuned(session, feeds, state) : examine(session, options, feeds, state));
    convolt_session_free(session);
    return examined;
}

static bool tune(const char *device, const options *options, const convolt_tensor *feeds,
                 const state *before, state *after) {
    state tuning;
    if (!before->tuned)
        fputs("convolt: tuning can take a few minutes\n", stderr);
    if (!examine_afresh(device, options, true, feeds, &tuning))
        return false;
    *after = *before;
    if (tuning.tuned == before->tuned)
        return true;
    return examine_afresh(device, options, false, feeds, after) &&
           (after->tuned >= tuning.tuned || fail("the winners were not kept: the kernel cache "
                                                 "cannot be written; set CONVOLT_CACHE_DIR"));
}

static void print_report(const char *device, const options *options, const state *before,
                         const state *after) {
    if (options->json) {
        json out = {.file = stdout};
        json_object(&out, NULL);
        json_string(&out, "device", device);
        json_string(&out, "precision", precision_name(options->session.precision));
        json_integer(&out, "layers", (int64_t)after->layers);
        json_integer(&out, "tuned_layers", (int64_t)after->tuned);
        json_bool(&out, "was_tuned", before->tuned && after->tuned == before->tuned);
        json_rounded(&out, "before_ms", 1e3 * before->timing.median, MILLISECOND_DECIMALS);
        json_rounded(&out, "after_ms", 1e3 * after->timing.median, MILLISECOND_DECIMALS);
        json_end(&out);
    } else if (after->tuned == before->tuned) {
        printf("%s on %s. A run takes %s.\n",
               after->tuned ? "The model is already tuned" : "There is nothing to tune", device,
               time_text(after->timing.median).chars);
    } else {
        printf("Tuned %zu of %zu layers on %s. A run took %s, and now takes %s.\n", after->tuned,
               after->layers, device, time_text(before->timing.median).chars,
               time_text(after->timing.median).chars);
    }
}

bool command_tune(convolt_session *session, const options *options) {
    const char *device = convolt_session_device(session)->name;
    convolt_tensor *feeds;
    state before, after;
    bool tuned = feeds_for_one_run(session, options, &feeds) &&
                 examine(session, options, feeds, &before) &&
                 tune(device, options, feeds, &before, &after);
    if (tuned)
        print_report(device, options, &before, &after);
    free_tensors(session, feeds, convolt_session_model(session)->input_count);
    return tuned;
}
