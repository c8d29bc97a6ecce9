/* convolt info. */
#include <inttypes.h>

#include "commands.h"
#include "feeds.h"
#include "profile.h"
#include "tensors.h"

static void print_port_text(const char *title, const convolt_port *port) {
    printf("%-12s", title);
    print_text(stdout, port->name);
    printf("  %s %s", convolt_type_name(port->type), port->rank < 0 ? "of any shape" : "[");
    for (int axis = 0; axis < port->rank; axis++) {
        fputs(axis ? ", " : "", stdout);
        if (port->dims[axis] >= 0)
            printf("%" PRId64, port->dims[axis]);
        else
            print_text(stdout, port->dim_names[axis] ? port->dim_names[axis] : "?");
    }
    puts(port->rank < 0 ? "" : "]");
}

static void print_field(const char *title, const char *text) {
    if (text && *text) {
        print_column(title, 12);
        print_text(stdout, text);
        putchar('\n');
    }
}

static void print_cost_text(convolt_session *session, const convolt_tensor *feeds,
                            const profile *profile) {
    printf("\nOne run on %s", convolt_session_device(session)->name);
    for (size_t i = 0; i < convolt_session_model(session)->input_count; i++)
        printf("%s%s", i ? ", " : ", at ", dims_text(feeds[i].dims, feeds[i].rank).chars);
    printf(":\n%-12s%zu\n", "layers", profile->count);
    print_field("arithmetic", amount_text(profile->arithmetic, "FLOP").chars);
    printf("%-12s%s for intermediate values\n", "memory",
           amount_text((double)profile->working_bytes, "B").chars);
    print_field("traffic", amount_text(profile->bytes, "B").chars);
}

static void print_model_text(const convolt_model_info *model) {
    print_field("format", model->format);
    print_field("producer", model->producer);
    print_field("description", model->description);
    for (size_t i = 0; i < model->input_count; i++)
        print_port_text("input", &model->inputs[i]);
    for (size_t i = 0; i < model->output_count; i++)
        print_port_text("output", &model->outputs[i]);
    print_field("weights", amount_text((double)model->weight_bytes, "B").chars);
}

static void print_port_json(const convolt_port *port) {
    print_json_string(stdout, "{\"name\": ", port->name);
    printf(", \"type\": \"%s\", \"shape\": %s", convolt_type_name(port->type),
           port->rank < 0 ? "null" : "[");
    for (int axis = 0; axis < port->rank; axis++) {
        fputs(axis ? ", " : "", stdout);
        if (port->dims[axis] >= 0)
            printf("%" PRId64, port->dims[axis]);
        else if (port->dim_names[axis])
            print_json_string(stdout, "", port->dim_names[axis]);
        else
            fputs("null", stdout);
    }
    fputs(port->rank < 0 ? "}" : "]}", stdout);
}

static void print_ports_json(const char *key, const convolt_port *ports, size_t count) {
    printf(", \"%s\": [", key);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? ", " : "", stdout);
        print_port_json(&ports[i]);
    }
    putchar(']');
}

/* `profile` is NULL if the cost of a run is not known. */
static void print_json(const convolt_model_info *model, const profile *profile) {
    printf("{\"format\": \"%s\", \"producer\": ", model->format);
    print_json_string(stdout, "", model->producer ? model->producer : "");
    print_ports_json("inputs", model->inputs, model->input_count);
    print_ports_json("outputs", model->outputs, model->output_count);
    fputs(", \"properties\": {", stdout);
    for (size_t i = 0; i < model->property_count; i++) {
        print_json_string(stdout, i ? ", " : "", model->properties[i].key);
        print_json_string(stdout, ": ", model->properties[i].value);
    }
    printf("}, \"weight_bytes\": %zu", model->weight_bytes);
    if (profile) {
        printf(
            ", \"arithmetic\": %.0f, \"working_bytes\": %zu, \"traffic_bytes\": %.0f, \"layers\": ",
            profile->arithmetic, profile->working_bytes, profile->bytes);
        profile_print_json(profile);
    }
    puts("}");
}

/* The ports are worth showing even if no run can be planned, unless one was asked for. */
bool command_info(convolt_session *session, const options *options) {
    const convolt_model_info *model = convolt_session_model(session);
    convolt_tensor *feeds;
    profile profile = {0};
    bool planned = feeds_for_one_run(session, options, &feeds) &&
                   profile_take(session, feeds, false, &profile);
    bool open = false;
    for (size_t i = 0; i < model->input_count; i++)
        open |= needs_shape(&model->inputs[i]);
    bool fine = planned || (open && !options->shape_count);

    if (options->json) {
        print_json(model, planned ? &profile : NULL);
    } else {
        print_model_text(model);
        if (planned)
            print_cost_text(session, feeds, &profile);
        else if (fine)
            puts("\nGive the open sizes with --shape to see the arithmetic and memory of a run.");
    }
    profile_free(&profile);
    free_tensors(session, feeds, model->input_count);
    return fine;
}
