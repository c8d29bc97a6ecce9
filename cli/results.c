#include "results.h"

#include <inttypes.h>

#include "tensors.h"

static void print_values(const convolt_tensor *tensor, size_t most, bool json) {
    size_t count = element_count(tensor);
    for (size_t i = 0; i < count && i < most; i++) {
        fputs(i ? ", " : "", stdout);
        if (tensor->type == CONVOLT_INT64)
            printf("%" PRId64, ((const int64_t *)tensor->data)[i]);
        else if (json)
            print_json_number(stdout, element_at(tensor, i));
        else
            printf("%g", element_at(tensor, i));
    }
    fputs(count > most ? ", ..." : "", stdout);
}

static void print_output_text(const results *results, const char *name,
                              const convolt_tensor *tensor, const char *path) {
    enum { VALUES_SHOWN = 8 };
    fputs("  ", stdout);
    print_text(stdout, name);
    printf("  %s %s", convolt_type_name(tensor->type), dims_text(tensor->dims, tensor->rank).chars);
    if (path) {
        fputs("  -> ", stdout);
        print_text(stdout, path);
    } else if (!results->options->top) {
        fputs("  ", stdout);
        print_values(tensor, VALUES_SHOWN, false);
    }
    putchar('\n');
    if (results->options->top)
        results_print_top(results, tensor);
}

static void print_output_json(const results *results, const char *name,
                              const convolt_tensor *tensor, const char *path) {
    print_json_string(stdout, "{\"name\": ", name);
    printf(", \"type\": \"%s\", \"shape\": ", convolt_type_name(tensor->type));
    print_json_dims(stdout, tensor->dims, tensor->rank);
    if (path) {
        print_json_string(stdout, ", \"file\": ", path);
    }
    if (results->options->top) {
        fputs(", \"top\": [", stdout);
        results_print_top(results, tensor);
        putchar(']');
    } else if (!path) {
        fputs(", \"values\": [", stdout);
        print_values(tensor, SIZE_MAX, true);
        putchar(']');
    }
    putchar('}');
}

static void begin_json(const source *source) {
    print_json_string(stdout, "{\"input\": ", source ? source->path : "");
}

static void print_outputs(const results *results, const source *source,
                          const convolt_tensor *outputs, const draft *drafts) {
    bool json = results->options->json;
    if (json) {
        begin_json(source);
        fputs(", \"outputs\": [", stdout);
    } else if (source) {
        print_text(stdout, source->path);
        putchar('\n');
    }
    for (size_t i = 0; i < results->model->output_count; i++) {
        fputs(json && i ? ", " : "", stdout);
        (json ? print_output_json : print_output_text)(results, results->model->outputs[i].name,
                                                       &outputs[i], drafts[i].path);
    }
    fputs(json ? "]}\n" : "", stdout);
}

bool results_write(const results *results, const source *source, const convolt_tensor *outputs) {
    size_t count = results->model->output_count;
    draft *drafts = allocate(count, sizeof(draft));
    bool saved = !results->options->output_folder || results_save(results, source, outputs, drafts);
    if (saved)
        print_outputs(results, source, outputs, drafts);
    for (size_t i = 0; i < count; i++)
        draft_free(&drafts[i]);
    free(drafts);
    fflush(stdout);
    return saved;
}

void results_write_failure(const results *results, const source *source) {
    if (results->options->json) {
        begin_json(source);
        print_json_string(stdout, ", \"error\": ", failure());
        puts("}");
    }
    fail_about(source->path);
    print_failure();
}
