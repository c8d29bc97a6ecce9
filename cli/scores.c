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

/* Sorts the best `top` of a row to the front of `scores`, which has room for twice as many. Once
 * that has filled, most of the rest are passed over. */
static void rank(const convolt_tensor *tensor, size_t row, size_t top, score *scores) {
    size_t classes = class_count(tensor), count = 0;
    double bar = NAN;
    for (size_t i = 0; i < classes; i++) {
        double value = element_at(tensor, row * classes + i);
        if (value <= bar)
            continue;
        scores[count++] = (score){i, value};
        if (count == 2 * top) {
            qsort(scores, count, sizeof(score), compare_scores);
            count = top;
            bar = scores[top - 1].value;
        }
    }
    qsort(scores, count, sizeof(score), compare_scores);
}

static void write_score(json *out, score score, const char *label, const size_t *row) {
    json_object(out, NULL);
    if (row)
        json_integer(out, "row", (int64_t)*row);
    json_integer(out, "index", (int64_t)score.index);
    if (label)
        json_string(out, "label", label);
    json_number(out, "score", score.value);
    json_end(out);
}

static void print_score(score score, const char *label, const size_t *row) {
    if (row)
        printf("    row %-4zu", *row);
    printf("  %10.4f  %5zu%s", score.value, score.index, label ? "  " : "");
    print_text(stdout, label ? label : "");
    putchar('\n');
}

void results_print_top(const results *results, const convolt_tensor *tensor, json *out) {
    size_t rows = row_count(tensor), classes = class_count(tensor);
    size_t top = (size_t)results->options->top < classes ? (size_t)results->options->top : classes;
    score *scores = allocate(2 * top, sizeof(score));
    for (size_t row = 0; row < rows; row++) {
        rank(tensor, row, top, scores);
        for (size_t i = 0; i < top; i++) {
            const labels *labels = &results->labels;
            const char *label = classes == labels->count ? labels->names[scores[i].index] : NULL;
            if (out)
                write_score(out, scores[i], label, rows > 1 ? &row : NULL);
            else
                print_score(scores[i], label, rows > 1 ? &row : NULL);
        }
    }
    free(scores);
}
