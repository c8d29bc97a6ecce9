/* The samples of a list of files, which threads decode ahead of their use, or of one video. */
#pragma once

#include "samples.h"

typedef struct loader loader;

/* The threads finish up to `lead` files before they are asked for, as far as a bound on their
 * memory allows. Returns NULL after a failure. */
loader *loader_start(const sampler *sampler, const source_list *files, size_t lead);
bool loader_reads_video(const loader *loader);
/* Waits for the next sample, in the list's order, which the caller frees. False at the end. */
bool loader_next(loader *loader, sample *next);
void loader_stop(loader *loader);
