#include "batches.h"

#include <errno.h>

#include "commands.h"
#include "loader.h"
#include "tensors.h"

/* A run needs many times the memory of its input, and large images fill a device by themselves. */
typedef struct {
    size_t samples, bytes;
} bounds;

static const bounds cpu_bounds = {8, 16 << 20}, gpu_bounds = {32, 192 << 20};

typedef struct {
    bounds most;
    sample *samples;
    size_t count, bytes;
} batch;

void batcher_begin_result(batcher *batcher) {
    progress_hide(&batcher->progress);
    batcher->done++;
}

bool batcher_end_result(void) {
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           fail("cannot write to standard output: %s", strerror(errno));
}

static bool reject(batcher *batcher, const source *source) {
    if (source->is_frame)
        set_failure("frame %zu: %s", source->frame, failure());
    if (!batcher->many)
        return fail_about(source->path);
    batcher_begin_result(batcher);
    batcher->failed++;
    if (batcher->sampler.options->json) {
        json out = source_begin_json(source);
        json_string(&out, "error", failure());
        json_end(&out);
    }
    fail_about(source->path);
    print_failure();
    return true;
}

bool batcher_split(batcher *batcher, const sample *samples, size_t count) {
    bool going = true;
    for (size_t i = 0; going && i < count; i++)
        going = batcher->process(batcher, &samples[i], 1);
    return going;
}

bool batcher_fail(batcher *batcher, const sample *samples, size_t count) {
    return count > 1 ? batcher_split(batcher, samples, count) : reject(batcher, &samples->source);
}

static bool flush(batcher *batcher, batch *batch) {
    bool going = !batch->count || batcher->process(batcher, batch->samples, batch->count);
    while (batch->count)
        sample_free(batcher->sampler.session, &batch->samples[--batch->count]);
    batch->bytes = 0;
    return going;
}

static bool fits(const batch *batch, const sample *next) {
    return !next->failure && batch->bytes + sample_bytes(next) <= batch->most.bytes &&
           (!batch->count || are_alike(&next->tensor, &batch->samples[0].tensor));
}

static bool add_sample(batcher *batcher, batch *batch, sample *next) {
    bool going = fits(batch, next) || flush(batcher, batch);
    if (going && !next->failure) {
        batch->samples = grow(batch->samples, batch->count, sizeof(sample));
        batch->samples[batch->count++] = *next;
        batch->bytes += sample_bytes(next);
        bool has_room = batch->count < batch->most.samples && batch->bytes < batch->most.bytes;
        return has_room || flush(batcher, batch);
    }
    if (going) {
        set_failure("%s", next->failure);
        going = reject(batcher, &next->source);
    }
    sample_free(batcher->sampler.session, next);
    return going;
}

bool batcher_run(batcher *batcher, const source_list *files) {
    batch batch = {.most = batcher->limit ? (bounds){batcher->limit, SIZE_MAX}
                           : is_on_gpu(batcher->sampler.session) ? gpu_bounds
                                                                 : cpu_bounds};
    loader *loader = loader_start(&batcher->sampler, files, batch.most.samples);
    if (!loader)
        return false;
    if (loader_reads_video(loader) && !batcher->limit)
        batch.most.samples = 1; /* a live frame does not wait for the next */
    batcher->many = sources_are_many(files);
    batcher->progress = progress_start(loader_reads_video(loader) ? 0 : files->count);
    bool going = true;
    progress_show(&batcher->progress, 0);
    for (sample next; going && loader_next(loader, &next);) {
        going = add_sample(batcher, &batch, &next);
        progress_show(&batcher->progress, batcher->done);
    }
    going = going && flush(batcher, &batch);
    progress_hide(&batcher->progress);
    loader_stop(loader);
    free(batch.samples);
    return going &&
           (!batcher->failed || fail("%zu of %zu files failed", batcher->failed, files->count));
}
