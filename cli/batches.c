#include "batches.h"

#include <pthread.h>

#include "commands.h"
#include "loader.h"
#include "progress.h"
#include "tensors.h"

enum { MOST_LANES = 16, MOST_BATCHES = MOST_LANES + 1, FILES_WORTH_COMPILING = 1000 };

#define MOST_BYTES_UNDELIVERED ((size_t)256 << 20)

/* A run needs many times the memory of its input, and large images fill a device by themselves. */
typedef struct {
    size_t samples, bytes;
    size_t lanes; /* batches that are processed at once */
} bounds;

static const bounds cpu_bounds = {8, 16 << 20, 1}, gpu_bounds = {64, 96 << 20, 4};

typedef struct pipeline pipeline;

struct batch {
    pipeline *pipeline;
    size_t number;
    sample *samples; /* one that could not be loaded is alone */
    size_t count, bytes;
    bool is_processed;
};

struct pipeline {
    batcher *batcher;
    bounds most;
    bool many;
    progress progress;
    size_t done, failed; /* samples */

    pthread_mutex_t intake; /* held while a batch is filled */
    loader *loader;
    sample spare; /* did not fit the last batch */
    bool has_spare;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    batch ring[MOST_BATCHES];
    size_t started, delivered; /* batches */
    bool has_ended, stopping;
};

static bool fits(const batch *batch, const sample *next) {
    return !next->failure && batch->bytes + sample_bytes(next) <= batch->pipeline->most.bytes &&
           are_alike(&next->tensor, &batch->samples[0].tensor);
}

/* Which files share a batch depends on the files alone, and not on timing. */
static void fill(batch *batch) {
    pipeline *line = batch->pipeline;
    while (batch->count < line->most.samples && batch->bytes < line->most.bytes) {
        line->has_spare = line->has_spare || loader_next(line->loader, &line->spare);
        if (!line->has_spare || (batch->count && !fits(batch, &line->spare)))
            return;
        batch->samples = grow(batch->samples, batch->count, sizeof(sample));
        batch->samples[batch->count++] = line->spare;
        batch->bytes += sample_bytes(&line->spare);
        line->has_spare = false;
        if (line->spare.failure)
            return;
    }
}

static void announce_and_unlock(pipeline *line) {
    pthread_cond_broadcast(&line->changed);
    pthread_mutex_unlock(&line->lock);
}

/* With `intake` held. NULL at the end. */
static batch *start_batch(pipeline *line) {
    pthread_mutex_lock(&line->lock);
    while (!line->stopping && line->started > line->delivered + line->most.lanes)
        pthread_cond_wait(&line->changed, &line->lock);
    batch next = {line, .number = line->started}, *place = &line->ring[next.number % MOST_BATCHES];
    bool is_wanted = !line->stopping && !line->has_ended;
    pthread_mutex_unlock(&line->lock);
    if (is_wanted)
        fill(&next);
    pthread_mutex_lock(&line->lock);
    if (next.count)
        *place = next;
    line->started += next.count > 0;
    line->has_ended = !next.count;
    announce_and_unlock(line);
    return next.count ? place : NULL;
}

static bool has_turn(const batch *own) {
    const pipeline *line = own->pipeline;
    size_t bytes = 0;
    for (size_t number = line->delivered; number < own->number; number++) {
        const batch *earlier = &line->ring[number % MOST_BATCHES];
        if (!earlier->is_processed)
            return false;
        bytes += earlier->bytes;
    }
    return bytes <= MOST_BYTES_UNDELIVERED;
}

void batch_wait_for_turn(batch *batch) {
    pipeline *line = batch->pipeline;
    pthread_mutex_lock(&line->lock);
    while (!has_turn(batch))
        pthread_cond_wait(&line->changed, &line->lock);
    pthread_mutex_unlock(&line->lock);
}

static void process(batch *batch, sample *samples, size_t count) {
    batcher *batcher = batch->pipeline->batcher;
    if (samples->failure || batcher->process(batcher, batch, samples, count))
        return;
    if (count == 1)
        samples->failure = format_text("%s", failure());
    for (size_t i = 0; count > 1 && i < count; i++)
        process(batch, &samples[i], 1);
}

static void *keep_processing(void *argument) {
    pipeline *line = argument;
    for (;;) {
        pthread_mutex_lock(&line->intake);
        batch *batch = start_batch(line);
        pthread_mutex_unlock(&line->intake);
        if (!batch)
            return NULL;
        process(batch, batch->samples, batch->count);
        batch->bytes = 0;
        for (size_t i = 0; i < batch->count; i++)
            batch->bytes += sample_output_bytes(&batch->samples[i]);
        pthread_mutex_lock(&line->lock);
        batch->is_processed = true;
        announce_and_unlock(line);
    }
}

static bool reject(pipeline *line, const sample *sample) {
    const source *source = &sample->source;
    set_failure("%s", sample->failure);
    if (source->is_frame)
        set_failure("frame %zu: %s", source->frame, failure());
    if (!line->many)
        return fail_about(source->path);
    line->failed++;
    if (line->batcher->sampler.options->json) {
        json out = source_begin_json(source);
        json_string(&out, "error", failure());
        json_end(&out);
    }
    fail_about(source->path);
    print_failure();
    return true;
}

static bool deliver(pipeline *line, const batch *batch) {
    progress_hide(&line->progress);
    for (const sample *own = batch->samples; own < batch->samples + batch->count; own++)
        if (!(own->failure ? reject(line, own) : line->batcher->deliver(line->batcher, own)))
            return false;
    if (!flush_output())
        return false;
    progress_show(&line->progress, line->done += batch->count);
    return true;
}

/* NULL at the end. */
static batch *wait_for_batch(pipeline *line) {
    batch *next = &line->ring[line->delivered % MOST_BATCHES];
    pthread_mutex_lock(&line->lock);
    while (line->delivered < line->started ? !next->is_processed : !line->has_ended)
        pthread_cond_wait(&line->changed, &line->lock);
    next = line->delivered < line->started ? next : NULL;
    pthread_mutex_unlock(&line->lock);
    return next;
}

/* After a failure, the batches that have been started are thrown away. */
static bool deliver_all(pipeline *line) {
    bool going = true;
    progress_show(&line->progress, 0);
    for (batch *batch; (batch = wait_for_batch(line));) {
        going = going && deliver(line, batch);
        for (size_t i = 0; i < batch->count; i++)
            sample_free(line->batcher->sampler.session, &batch->samples[i]);
        free(batch->samples);
        pthread_mutex_lock(&line->lock);
        line->delivered++;
        line->stopping = !going;
        announce_and_unlock(line);
    }
    progress_hide(&line->progress);
    return going;
}

static bool run_lanes(pipeline *line) {
    pthread_t threads[MOST_LANES];
    size_t count = 0;
    while (count < line->most.lanes &&
           pthread_create(&threads[count], NULL, keep_processing, line) == 0)
        count++;
    bool delivered = count ? deliver_all(line) : fail("cannot start a thread to run the model");
    while (count)
        pthread_join(threads[--count], NULL);
    if (line->has_spare)
        sample_free(line->batcher->sampler.session, &line->spare);
    return delivered;
}

bool batcher_run(batcher *batcher, const source_list *files) {
    pipeline line = {
        .batcher = batcher,
        .most = is_on_gpu(batcher->sampler.session) ? gpu_bounds : cpu_bounds,
        .many = sources_are_many(files),
        .intake = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    if (batcher->limit)
        line.most = (bounds){batcher->limit, SIZE_MAX, line.most.lanes};
    size_t lead = line.most.samples * line.most.lanes * line.most.lanes; /* evens out their pace */
    size_t threads = options_threads(batcher->sampler.options);
    if (batcher->is_costly && threads > line.most.lanes)
        line.most.lanes = threads < MOST_LANES ? threads : MOST_LANES;
    line.loader = loader_start(&batcher->sampler, files, lead);
    if (!line.loader)
        return false;
    bool is_video = loader_reads_video(line.loader);
    if (is_video && !batcher->limit)
        line.most.samples = 1; /* a live frame does not wait for the next */
    line.progress = progress_start(is_video ? 0 : files->count);
    bool delivered = run_lanes(&line);
    loader_stop(line.loader);
    return delivered &&
           (!line.failed || fail("%zu of %zu files failed", line.failed, files->count));
}

bool batcher_widens(const batcher *batcher, const source_list *files) {
    return is_on_gpu(batcher->sampler.session) &&
           (batcher->sampler.options->batch || files->count >= FILES_WORTH_COMPILING);
}
