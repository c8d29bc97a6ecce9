/* Takes a list of files through a command, a batch at a time. */
#pragma once

#include "progress.h"
#include "samples.h"

typedef struct batcher batcher;

struct batcher {
    sampler sampler;
    size_t limit; /* of a batch's samples; 0 chooses one, which also bounds its bytes */
    /* Gets samples whose tensors are alike. Returning false ends the command. */
    bool (*process)(batcher *batcher, const sample *samples, size_t count);

    /* The rest starts as zeros. */
    bool many;
    progress progress;
    size_t done, failed;
};

bool batcher_run(batcher *batcher, const source_list *files);

/* For `process`. Each result is printed between these two. */
void batcher_begin_result(batcher *batcher);
bool batcher_end_result(void);
/* Processes each sample by itself. */
bool batcher_split(batcher *batcher, const sample *samples, size_t count);
/* After a failure: splits a batch, or reports a lone sample. After a bad file the rest go on. */
bool batcher_fail(batcher *batcher, const sample *samples, size_t count);
