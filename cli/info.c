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

static void write_shape(json *out, const convolt_port *port) {
    if (port->rank < 0) {
        json_string(out, "shape", NULL);
        return;
    }
    json_array(out, "shape");
    for (int axis = 0; axis < port->rank; axis++) {
        if (port->dims[axis] >= 0)
            json_integer(out, NULL, port->dims[axis]);
        else
            json_string(out, NULL, port->dim_names[axis]);
    }
    json_end(out);
}

static void write_ports(json *out, const char *key, const convolt_port *ports, size_t count) {
    json_array(out, key);
    for (size_t i = 0; i < count; i++) {
        json_object(out, NULL);
        json_string(out, "name", ports[i].name);
        json_string(out, "type", convolt_type_name(ports[i].type));
        write_shape(out, &ports[i]);
        json_end(out);
    }
    json_end(out);
}

/* `profile` is NULL if the cost of a run is not known. */
static void print_json(const convolt_model_info *model, const profile *profile) {
    json out = {.file = stdout};
    json_object(&out, NULL);
    json_string(&out, "format", model->format);
    json_string(&out, "producer", model->producer ? model->producer : "");
    write_ports(&out, "inputs", model->inputs, model->input_count);
    write_ports(&out, "outputs", model->outputs, model->output_count);
    json_object(&out, "properties");
    for (size_t i = 0; i < model->property_count; i++)
        json_string(&out, model->properties[i].key, model->properties[i].value);
    json_end(&out);
    json_integer(&out, "weight_bytes", (int64_t)model->weight_bytes);
    if (profile) {
        json_rounded(&out, "arithmetic", profile->arithmetic, 0);
        json_integer(&out, "working_bytes", (int64_t)profile->working_bytes);
        json_rounded(&out, "traffic_bytes", profile->bytes, 0);
        profile_write_layers(profile, &out);
    }
    json_end(&out);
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
    bool fine = planned || (open && !options->shape_count && !options->plan);

    if (options->json) {
        print_json(model, planned ? &profile : NULL);
    } else {
        print_model_text(model);
        if (planned)
            print_cost_text(session, feeds, &profile);
        else if (fine)
            puts("\nGive the open sizes with --shape to see the arithmetic and memory of a run.");
        if (planned && options->plan) {
            putchar('\n');
            profile_print_plan(&profile);
        }
    }
    profile_free(&profile);
    free_tensors(session, feeds, model->input_count);
    return fine;
}
