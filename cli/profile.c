#include "profile.h"

#include "files.h"

static void add_layer(const convolt_layer *visited, void *context) {
    profile *profile = context;
    layer copy = {
        .name = format_text("%s", visited->name),
        .operators = format_text("%s", visited->operators),
        .kernel = format_text("%s", visited->kernel),
        .rank = visited->rank,
        .arithmetic = visited->arithmetic,
        .bytes = visited->bytes,
        .microseconds = visited->microseconds,
        .estimated_microseconds = visited->estimated_microseconds,
        .operand_type = visited->operand_type,
        .sum_type = visited->sum_type,
        .result_type = visited->result_type,
        .is_tuned = visited->is_tuned,
    };
    for (int axis = 0; axis < copy.rank; axis++)
        copy.dims[axis] = visited->dims[axis];
    profile->layers = grow(profile->layers, profile->count, sizeof(layer));
    profile->layers[profile->count++] = copy;
    profile->tuned_count += copy.is_tuned;
    profile->arithmetic += copy.arithmetic;
    profile->bytes += copy.bytes;
    profile->microseconds += copy.microseconds;
}

bool profile_take(convolt_session *session, const convolt_tensor *inputs, bool timed,
                  profile *profile) {
    size_t count = convolt_session_model(session)->input_count;
    return check(convolt_session_profile(session, inputs, count, timed, add_layer, profile,
                                         &profile->working_bytes));
}

void profile_free(profile *profile) {
    for (size_t i = 0; i < profile->count; i++) {
        free(profile->layers[i].name);
        free(profile->layers[i].operators);
        free(profile->layers[i].kernel);
    }
    free(profile->layers);
}

static double ratio(double amount, double whole) {
    return whole > 0 ? amount / whole : 0;
}

static void widen(int *width, const char *text) {
    enum { WIDEST = 48, GAP = 2 };
    int needed = (int)strnlen(text, WIDEST) + GAP;
    *width = needed > *width ? needed : *width;
}

/* `heading` and `print_figures` make the first columns. */
static void print_table(const profile *profile, const char *heading,
                        void (*print_figures)(const layer *layer, double total_microseconds)) {
    int operators = 0, kernel = 0, shape = 0;
    widen(&operators, "operators");
    widen(&kernel, "kernel");
    widen(&shape, "output");
    for (const layer *layer = profile->layers; layer < profile->layers + profile->count; layer++) {
        widen(&operators, layer->operators);
        widen(&kernel, layer->kernel);
        widen(&shape, dims_text(layer->dims, layer->rank).chars);
    }
    printf("%s%-*s%-*s%-*s%s\n", heading, operators, "operators", kernel, "kernel", shape, "output",
           "name");
    for (const layer *layer = profile->layers; layer < profile->layers + profile->count; layer++) {
        print_figures(layer, profile->microseconds);
        print_column(layer->operators, operators);
        print_column(layer->kernel, kernel);
        print_column(dims_text(layer->dims, layer->rank).chars, shape);
        print_text(stdout, layer->name);
        putchar('\n');
    }
}

static void print_time(const layer *layer, double total_microseconds) {
    double time = layer->microseconds;
    printf("%10.1f %5.1f%% %9.0f %7.0f  ", time, 100 * ratio(time, total_microseconds),
           ratio(layer->arithmetic, 1e3 * time), ratio(layer->bytes, 1e3 * time));
}

void profile_print_times(const profile *profile) {
    print_table(profile, "        us  share   GFLOP/s    GB/s  ", print_time);
    printf("%10.1f in %zu layers, each timed by itself\n", profile->microseconds, profile->count);
}

static void print_choices(const layer *layer, double total_microseconds) {
    (void)total_microseconds;
    double estimate = layer->estimated_microseconds;
    printf("%10s  %-7s%-13s%-9s%-13s", estimate > 0 ? time_text(estimate / 1e6).chars : "",
           layer->is_tuned ? "yes" : "", convolt_type_name(layer->operand_type),
           convolt_type_name(layer->sum_type), convolt_type_name(layer->result_type));
}

void profile_print_plan(const profile *profile) {
    print_table(profile, "  estimate  tuned  operands     sums     result       ", print_choices);
}

static void write_layer(json *out, const char *key, const layer *layer) {
    json_object(out, key);
    json_string(out, "name", layer->name);
    json_string(out, "operators", layer->operators);
    json_string(out, "kernel", layer->kernel);
    json_dims(out, "shape", layer->dims, layer->rank);
    json_rounded(out, "arithmetic", layer->arithmetic, 0);
    json_rounded(out, "bytes", layer->bytes, 0);
    json_rounded(out, "microseconds", layer->microseconds, 3);
    json_string(out, "operand_type", convolt_type_name(layer->operand_type));
    json_string(out, "sum_type", convolt_type_name(layer->sum_type));
    json_string(out, "result_type", convolt_type_name(layer->result_type));
    if (layer->estimated_microseconds > 0)
        json_rounded(out, "estimated_microseconds", layer->estimated_microseconds, 3);
    json_bool(out, "tuned", layer->is_tuned);
    json_end(out);
}

void profile_write_layers(const profile *profile, json *out) {
    json_array(out, "layers");
    for (size_t i = 0; i < profile->count; i++)
        write_layer(out, NULL, &profile->layers[i]);
    json_end(out);
}

static void write_events(json *out, const profile *profile) {
    long long start = 0; /* in whole nanoseconds, so that rounding makes no events overlap */
    json_object(out, NULL);
    json_array(out, "traceEvents");
    for (size_t i = 0; i < profile->count; i++) {
        const layer *layer = &profile->layers[i];
        long long duration = (long long)(layer->microseconds * 1e3);
        json_object(out, NULL);
        json_string(out, "ph", "X");
        json_integer(out, "pid", 1);
        json_integer(out, "tid", 1);
        json_rounded(out, "ts", (double)start / 1e3, 3);
        json_rounded(out, "dur", (double)duration / 1e3, 3);
        json_string(out, "name", *layer->name ? layer->name : layer->operators);
        write_layer(out, "args", layer);
        json_end(out);
        start += duration;
    }
    json_end(out);
    json_end(out);
}

bool profile_write_trace(const profile *profile, const char *path) {
    draft draft;
    bool written = draft_open(&draft, path);
    if (written) {
        write_events(&(json){.file = draft.file}, profile);
        written = draft_close(&draft) && drafts_publish(&draft, 1);
    }
    draft_free(&draft);
    return written;
}
