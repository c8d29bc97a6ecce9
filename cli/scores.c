/* The highest scores. The first axis counts the rows, and the rest the classes. */
#include <math.h>

#include "results.h"
#include "tensors.h"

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

void results_print_top(const results *results, const convolt_tensor *tensor) {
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
