#include "results.h"

#include "tensors.h"

static void print_first_values(const convolt_tensor *tensor) {
    enum { MOST = 8 };
    size_t count = element_count(tensor);
    for (size_t i = 0; i < count && i < MOST; i++)
        printf("%s%s", i ? ", " : "", element_text(tensor, i).chars);
    fputs(count > MOST ? ", ..." : "", stdout);
}

static void print_output(const results *results, const char *name, const convolt_tensor *tensor,
                         const char *path) {
    fputs("  ", stdout);
    print_text(stdout, name);
    printf("  %s %s", convolt_type_name(tensor->type), dims_text(tensor->dims, tensor->rank).chars);
    if (path) {
        fputs("  -> ", stdout);
        print_text(stdout, path);
    } else if (!results->options->top) {
        fputs("  ", stdout);
        print_first_values(tensor);
    }
    putchar('\n');
    if (results->options->top)
        results_print_top(results, tensor, NULL);
}

static void write_values(json *out, const convolt_tensor *tensor) {
    json_array(out, "values");
    for (size_t i = 0, count = element_count(tensor); i < count; i++) {
        if (tensor->type == CONVOLT_INT64 || tensor->type == CONVOLT_UINT64)
            json_digits(out, NULL, element_text(tensor, i).chars);
        else
            json_number(out, NULL, element_at(tensor, i));
    }
    json_end(out);
}

static void write_output(json *out, const results *results, const char *name,
                         const convolt_tensor *tensor, const char *path) {
    json_object(out, NULL);
    json_string(out, "name", name);
    json_string(out, "type", convolt_type_name(tensor->type));
    json_dims(out, "shape", tensor->dims, tensor->rank);
    if (path)
        json_string(out, "file", path);
    if (results->options->top) {
        json_array(out, "top");
        results_print_top(results, tensor, out);
        json_end(out);
    } else if (!path) {
        write_values(out, tensor);
    }
    json_end(out);
}

static void print_outputs(const results *results, const source *source,
                          const convolt_tensor *outputs, const draft *drafts) {
    const convolt_model_info *model = results->model;
    if (!results->options->json) {
        if (source)
            source_print(source);
        for (size_t i = 0; i < model->output_count; i++)
            print_output(results, model->outputs[i].name, &outputs[i], drafts[i].path);
        return;
    }
    json out = source_begin_json(source);
    json_array(&out, "outputs");
    for (size_t i = 0; i < model->output_count; i++)
        write_output(&out, results, model->outputs[i].name, &outputs[i], drafts[i].path);
    json_end(&out);
    json_end(&out);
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
    return saved;
}
