/* Tensors for a model's inputs, from files or made up. */
#pragma once

#include "samples.h"

/* As sample_read, for the tensor alone. A failure names the file. */
bool feed_from_file(convolt_session *session, const options *options, size_t input,
                    const char *path, convolt_tensor *tensor);

/* A host tensor for each input: its file, or random numbers in the shape that --shape or the model
 * gives. An open first size is 1. Release them with free_tensors, after a failure too. */
bool feeds_for_one_run(convolt_session *session, const options *options, convolt_tensor **tensors);

/* As `check`, for the status of a run. Says so if an image's own size is the likely cause. */
bool check_run(const convolt_model_info *model, const options *options,
               const convolt_tensor *inputs, convolt_status status);

/* Gives a copy of `source` in `memory`. */
bool copy_tensor(convolt_session *session, const convolt_tensor *source, convolt_memory memory,
                 convolt_tensor *copy);
