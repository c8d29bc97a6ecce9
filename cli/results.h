/* Printing and saving the outputs of `convolt run`. */
#pragma once

#include "labels.h"
#include "sources.h"

typedef struct {
    const convolt_model_info *model;
    const options *options;
    labels labels;
    bool many; /* there is a result for each of several files */
} results;

/* Fails if the labels fit none of these outputs. */
bool results_check_labels(const results *results, const convolt_tensor *outputs);
/* `source` is NULL for a model without inputs. */
bool results_write(const results *results, const source *source, const convolt_tensor *outputs);

/* The parts of results_write. No file appears until all are written. */
bool results_save(const results *results, const source *source, const convolt_tensor *outputs,
                  draft *drafts);
/* As text, if `out` is NULL. */
void results_print_top(const results *results, const convolt_tensor *tensor, json *out);
