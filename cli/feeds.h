/* Tensors for a model's inputs, from files or made up. */
#pragma once

#include "options.h"

/* An image is pre-processed on the session's device, and stays there. Safe from several threads.
 * A failure does not name the file. */
bool feed_from_file(convolt_session *session, const options *options, size_t input,
                    const char *path, convolt_tensor *tensor);

/* A host tensor for each input: its file, or random numbers in the shape that --shape or the model
 * gives. An open first size is 1. Release them with free_tensors, after a failure too. */
bool feeds_for_one_run(convolt_session *session, const options *options, convolt_tensor **tensors);

/* Whether the model leaves open a size that only --shape can give. */
bool needs_shape(const convolt_port *port);

/* Gives a copy of `source` in `memory`. */
bool copy_tensor(convolt_session *session, const convolt_tensor *source, convolt_memory memory,
                 convolt_tensor *copy);
