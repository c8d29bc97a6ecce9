#include "loader.h"

#include <pthread.h>
#include <sched.h>

#include "feeds.h"

struct loader {
    convolt_session *session;
    const options *options;
    size_t input;
    const source_list *files;
    pthread_t *threads;
    size_t thread_count;

    pthread_mutex_t lock;
    pthread_cond_t filled, emptied;
    sample *ring; /* a slot is full when it has a source */
    size_t ring_size;
    size_t started, taken;
    bool stopping;
};

static sample load(const loader *loader, const source *source) {
    sample sample = {.source = source};
    if (!feed_from_file(loader->session, loader->options, loader->input, source->path,
                        &sample.tensor))
        sample.failure = format_text("%s", failure());
    return sample;
}

static void *work(void *argument) {
    loader *loader = argument;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && loader->started < loader->files->count) {
        if (loader->started == loader->taken + loader->ring_size) {
            pthread_cond_wait(&loader->emptied, &loader->lock);
            continue;
        }
        size_t index = loader->started++;
        pthread_mutex_unlock(&loader->lock);
        sample sample = load(loader, &loader->files->items[index]);
        pthread_mutex_lock(&loader->lock);
        loader->ring[index % loader->ring_size] = sample;
        pthread_cond_signal(&loader->filled);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

static size_t count_threads(const options *options, size_t file_count) {
    cpu_set_t cpus;
    size_t count = (size_t)options->session.threads;
    if (!count)
        count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (size_t)CPU_COUNT(&cpus) : 1;
    return count < file_count ? count : file_count;
}

loader *loader_start(convolt_session *session, const options *options, size_t input,
                     const source_list *files, size_t lead) {
    size_t wanted = count_threads(options, files->count);
    loader *created = allocate(1, sizeof(loader));
    *created = (loader){
        .session = session,
        .options = options,
        .input = input,
        .files = files,
        .threads = allocate(wanted, sizeof(pthread_t)),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .filled = PTHREAD_COND_INITIALIZER,
        .emptied = PTHREAD_COND_INITIALIZER,
        .ring = allocate(lead + wanted, sizeof(sample)),
        .ring_size = lead + wanted,
    };
    while (created->thread_count < wanted &&
           pthread_create(&created->threads[created->thread_count], NULL, work, created) == 0)
        created->thread_count++;
    if (created->thread_count)
        return created;
    loader_stop(created);
    set_failure("cannot start a thread to read the inputs");
    return NULL;
}

sample loader_next(loader *loader) {
    pthread_mutex_lock(&loader->lock);
    sample *slot = &loader->ring[loader->taken % loader->ring_size];
    while (!slot->source)
        pthread_cond_wait(&loader->filled, &loader->lock);
    sample next = *slot;
    *slot = (sample){0};
    loader->taken++;
    pthread_cond_broadcast(&loader->emptied);
    pthread_mutex_unlock(&loader->lock);
    return next;
}

void loader_stop(loader *loader) {
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->emptied);
    pthread_mutex_unlock(&loader->lock);
    for (size_t i = 0; i < loader->thread_count; i++)
        pthread_join(loader->threads[i], NULL);
    for (size_t i = 0; i < loader->ring_size; i++) {
        convolt_tensor_free(loader->session, &loader->ring[i].tensor, NULL);
        free(loader->ring[i].failure);
    }
    free(loader->ring);
    free(loader->threads);
    free(loader);
}
