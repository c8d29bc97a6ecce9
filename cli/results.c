#include "results.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

#include "npy.h"
#include "tensors.h"

/* Saving */

/* A name becomes one visible file, and no two become the same: odd bytes are spelt as in a URL. */
static char *output_path(const char *folder, const char *name, size_t index) {
    enum { LONGEST = 200 };
    char escaped[LONGEST + 32];
    int used = 0;
    bool keeps_high_bytes = is_utf8(name) && strlen(name) < LONGEST / 3 && !strchr(name, '\xc2');
    for (; *name && used < LONGEST; name++) {
        unsigned char byte = (unsigned char)*name;
        bool plain = byte >= 0x80 ? keeps_high_bytes
                                  : isalnum(byte) || byte == '_' || (used && strchr(".-:+ ", byte));
        used += sprintf(escaped + used, plain ? "%c" : "%%%02X", byte);
    }
    if (*name || !used)
        sprintf(escaped + used, "~%zu", index);
    return format_text("%s/%s.npy", folder, escaped);
}

/* No file appears until all are written. */
static bool save_outputs(const results *results, const source *source,
                         const convolt_tensor *outputs, draft *drafts) {
    const convolt_model_info *model = results->model;
    char *folder = results->many
                       ? format_text("%s/%s", results->options->output_folder, source->name)
                       : format_text("%s", results->options->output_folder);
    bool saved = make_folder(folder);
    for (size_t i = 0; saved && i < model->output_count; i++) {
        char *path = output_path(folder, model->outputs[i].name, i);
        saved = draft_open(&drafts[i], path);
        free(path);
        if (saved) {
            npy_write(drafts[i].file, &outputs[i]);
            saved = draft_close(&drafts[i]);
        }
    }
    for (size_t i = 0; saved && i < model->output_count; i++)
        saved = draft_publish(&drafts[i]);
    free(folder);
    return saved;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const source *)a)->name, ((const source *)b)->name);
}

bool results_check_names(const results *results, const source_list *files) {
    if (!results->options->output_folder)
        return true;
    source *sorted = allocate(files->count, sizeof(source));
    memcpy(sorted, files->items, files->count * sizeof(source));
    qsort(sorted, files->count, sizeof(source), compare_names);
    bool distinct = true;
    for (size_t i = 1; distinct && i < files->count; i++)
        if (compare_names(&sorted[i - 1], &sorted[i]) == 0)
            distinct = fail("the results of %s and %s would both be saved in %s/%s; give a folder "
                            "that holds both",
                            sorted[i - 1].path, sorted[i].path, results->options->output_folder,
                            sorted[i].name);
    free(sorted);
    return distinct;
}

/* The highest scores. The first axis counts the rows, and the rest the classes. */

typedef struct {
    size_t index;
    double value;
} score;

static size_t row_count(const convolt_tensor *tensor) {
    return tensor->rank > 1 ? (size_t)tensor->dims[0] : 1;
}

static size_t class_count(const convolt_tensor *tensor) {
    return row_count(tensor) ? element_count(tensor) / row_count(tensor) : 0;
}

bool results_check_labels(const results *results, const convolt_tensor *outputs) {
    const convolt_model_info *model = results->model;
    for (size_t i = 0; i < model->output_count; i++)
        if (class_count(&outputs[i]) == results->labels.count)
            return true;
    return !results->labels.count || !model->output_count ||
           fail("%s has %zu labels, but output '%s' has %zu classes", results->options->labels,
                results->labels.count, model->outputs[0].name, class_count(outputs));
}

/* NaN comes first, where it is seen. */
static int compare_scores(const void *first, const void *second) {
    const score *a = first, *b = second;
    int order = (isnan(b->value) || b->value > a->value) - (isnan(a->value) || a->value > b->value);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static void print_score_json(score score, const char *label, const size_t *row) {
    putchar('{');
    if (row)
        printf("\"row\": %zu, ", *row);
    printf("\"index\": %zu, ", score.index);
    if (label) {
        print_json_string(stdout, "\"label\": ", label);
        fputs(", ", stdout);
    }
    fputs("\"score\": ", stdout);
    print_json_number(stdout, score.value);
    putchar('}');
}

static void print_score_text(score score, const char *label, const size_t *row) {
    if (row)
        printf("    row %-4zu", *row);
    printf("  %10.4f  %5zu%s", score.value, score.index, label ? "  " : "");
    print_text(stdout, label ? label : "");
    putchar('\n');
}

static void print_top(const results *results, const convolt_tensor *tensor) {
    size_t rows = row_count(tensor), classes = class_count(tensor);
    bool json = results->options->json;
    score *scores = allocate(classes, sizeof(score));
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < classes; i++)
            scores[i] = (score){i, element_at(tensor, row * classes + i)};
        qsort(scores, classes, sizeof(score), compare_scores);
        for (size_t i = 0; i < classes && i < (size_t)results->options->top; i++) {
            const labels *labels = &results->labels;
            const char *label = classes == labels->count ? labels->names[scores[i].index] : NULL;
            fputs(json && (row || i) ? ", " : "", stdout);
            (json ? print_score_json : print_score_text)(scores[i], label, rows > 1 ? &row : NULL);
        }
    }
    free(scores);
}

/* Printing */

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
        print_top(results, tensor);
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
        print_top(results, tensor);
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
    bool saved = !results->options->output_folder || save_outputs(results, source, outputs, drafts);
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
