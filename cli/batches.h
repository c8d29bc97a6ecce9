/* Takes a list of files through a command, as a pipeline. The loader's threads read them, each of a
 * few more threads processes a batch, and the caller's delivers the results in order. */
#pragma once

#include "samples.h"

typedef struct batcher batcher;
typedef struct batch batch;

struct batcher {
    sampler sampler;
    size_t limit;   /* of a batch's samples; 0 chooses one, which also bounds its bytes */
    bool is_costly; /* `process` keeps a core busy, so more threads are to call it */
    /* Sets the answers of samples whose tensors are alike. After a failure each sample is tried by
     * itself; after a bad file the rest go on. */
    bool (*process)(batcher *batcher, batch *batch, sample *samples, size_t count);
    /* Prints or saves an answer. Returning false ends the command. */
    bool (*deliver)(batcher *batcher, const sample *sample);
};

bool batcher_run(batcher *batcher, const source_list *files);
/* Whether a model that was exported at a batch of 1 is worth compiling for a larger one. */
bool batcher_widens(const batcher *batcher, const source_list *files);

/* For `process`: waits until earlier batches are processed, and most of their outputs delivered. */
void batch_wait_for_turn(batch *batch);
