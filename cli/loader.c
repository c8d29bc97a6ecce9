#include "loader.h"

#include <pthread.h>
#include <sys/stat.h>

#include "commands.h"
#include "video.h"

/* For files that are being decoded, or wait to be taken. The next to be taken may go past it. */
#define MOST_BYTES_AHEAD ((size_t)512 << 20)
/* Of JPEG files: what one thread decodes while nvJPEG starts. */
#define BYTES_OF_A_START ((size_t)32 << 20)

typedef struct {
    loader *loader;
    size_t index; /* in the list */
    size_t bytes; /* that the file holds, or is about to */
    bool full;
    sample sample;
} slot;

struct loader {
    sampler sampler;
    const source_list *files;
    FILE *only_file; /* opened early, to see whether it is a video; a pipe opens only once */
    video video;     /* has no file unless it is */
    bool video_failed;
    pthread_t *threads;
    size_t thread_count;
    size_t first_for_gpu; /* of the files that it may decode */
    pthread_t starter;
    bool has_starter;

    pthread_mutex_t lock;
    pthread_cond_t filled, emptied, room_made;
    slot *ring;
    size_t ring_size;
    size_t started, taken, bytes;
    bool stopping;
};

/* With the lock held. */
static void count_bytes(slot *slot, size_t bytes) {
    loader *loader = slot->loader;
    if (bytes < slot->bytes)
        pthread_cond_broadcast(&loader->room_made);
    loader->bytes = loader->bytes - slot->bytes + bytes;
    slot->bytes = bytes;
}

static void wait_for_room(void *context, size_t more_bytes) {
    slot *slot = context;
    loader *loader = slot->loader;
    pthread_mutex_lock(&loader->lock);
    while (loader->bytes + more_bytes > MOST_BYTES_AHEAD && slot->index != loader->taken)
        pthread_cond_wait(&loader->room_made, &loader->lock);
    count_bytes(slot, slot->bytes + more_bytes);
    pthread_mutex_unlock(&loader->lock);
}

static void load(const loader *loader, slot *slot) {
    sampler sampler = loader->sampler;
    sampler.expect = wait_for_room;
    sampler.context = slot;
    if (slot->index >= loader->first_for_gpu)
        sampler.least_decoder = sampler.options->decoder == GPU_DECODER ? CONVOLT_JPEG_BY_KERNELS
                                                                        : CONVOLT_JPEG_BY_HARDWARE;
    slot->sample = (sample){.source = loader->files->items[slot->index]};
    FILE *file = loader->only_file ? loader->only_file : open_input(slot->sample.source.path);
    if (!file || !sample_read(&sampler, file, &slot->sample))
        slot->sample.failure = format_text("%s", failure());
    if (file && file != loader->only_file)
        fclose(file);
}

static void *work(void *argument) {
    loader *loader = argument;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && loader->started < loader->files->count) {
        if (loader->started == loader->taken + loader->ring_size) {
            pthread_cond_wait(&loader->emptied, &loader->lock);
            continue;
        }
        slot *own = &loader->ring[loader->started % loader->ring_size];
        *own = (slot){loader, .index = loader->started++};
        pthread_mutex_unlock(&loader->lock);
        load(loader, own);
        pthread_mutex_lock(&loader->lock);
        count_bytes(own, sample_bytes(&own->sample));
        own->full = true;
        if (own->index == loader->taken)
            pthread_cond_signal(&loader->filled);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

static size_t estimate_file_bytes(const source_list *files) {
    enum { SAMPLES = 16 };
    size_t bytes = SAMPLES;
    struct stat status;
    for (size_t i = 0; i < SAMPLES; i++)
        if (stat(files->items[i * files->count / SAMPLES].path, &status) == 0)
            bytes += (size_t)status.st_size;
    return bytes / SAMPLES;
}

static void *start_gpu_decoder(void *session) {
    convolt_session_jpeg_decoder(session);
    return NULL;
}

/* nvJPEG is slow to start. The CPU takes the first files meanwhile, and all of a short list. */
static void share_decoding(loader *loader, size_t threads) {
    decoder_choice choice = loader->sampler.options->decoder;
    size_t first = threads * BYTES_OF_A_START / estimate_file_bytes(loader->files);
    bool shares = choice == FASTEST_DECODER && loader->files->count > 2 * first + threads;
    loader->first_for_gpu = shares ? first : choice > CPU_DECODER ? 0 : SIZE_MAX;
    loader->has_starter = shares && pthread_create(&loader->starter, NULL, start_gpu_decoder,
                                                   loader->sampler.session) == 0;
}

static bool start_threads(loader *loader, size_t lead) {
    size_t wanted = options_threads(loader->sampler.options);
    if (is_on_gpu(loader->sampler.session))
        wanted -= wanted / 8; /* those that feed it must not wait for a core */
    wanted = wanted < loader->files->count ? wanted : loader->files->count;
    share_decoding(loader, wanted);
    loader->threads = allocate(wanted, sizeof(pthread_t));
    loader->ring_size = lead + wanted;
    loader->ring = allocate(loader->ring_size, sizeof(slot));
    while (loader->thread_count < wanted &&
           pthread_create(&loader->threads[loader->thread_count], NULL, work, loader) == 0)
        loader->thread_count++;
    return loader->thread_count || fail("cannot start a thread to read the inputs");
}

loader *loader_start(const sampler *sampler, const source_list *files, size_t lead) {
    loader *created = allocate(1, sizeof(loader));
    *created = (loader){
        .sampler = *sampler,
        .files = files,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .filled = PTHREAD_COND_INITIALIZER,
        .emptied = PTHREAD_COND_INITIALIZER,
        .room_made = PTHREAD_COND_INITIALIZER,
    };
    const char *path = files->items[0].path;
    FILE *file = created->only_file = sources_are_many(files) ? NULL : open_input(path);
    bool started =
        file && is_video(file)
            ? video_start(file, sampler->options->yuv, &created->video) || fail_about(path)
            : start_threads(created, lead < files->count ? lead : files->count);
    if (started)
        return created;
    loader_stop(created);
    return NULL;
}

bool loader_reads_video(const loader *loader) {
    return loader->video.file != NULL;
}

/* Frames need no decoding, so the caller's thread reads them. */
static bool next_frame(loader *loader, sample *next) {
    if (loader->video_failed || video_has_ended(&loader->video))
        return false;
    *next = (sample){.source = loader->files->items[0]};
    next->source.is_frame = true;
    next->source.frame = loader->taken++;
    convolt_image frame;
    loader->video_failed = !video_read_frame(&loader->video, &frame) ||
                           !sample_from_image(&loader->sampler, frame, next);
    if (loader->video_failed)
        next->failure = format_text("%s", failure());
    return true;
}

/* With the lock held. */
static sample take(loader *loader) {
    slot *slot = &loader->ring[loader->taken % loader->ring_size];
    while (!slot->full)
        pthread_cond_wait(&loader->filled, &loader->lock);
    slot->full = false;
    count_bytes(slot, 0);
    loader->taken++;
    pthread_cond_signal(&loader->emptied);
    pthread_cond_broadcast(&loader->room_made);
    return slot->sample;
}

bool loader_next(loader *loader, sample *next) {
    if (loader_reads_video(loader))
        return next_frame(loader, next);
    if (loader->taken == loader->files->count)
        return false;
    pthread_mutex_lock(&loader->lock);
    *next = take(loader);
    pthread_mutex_unlock(&loader->lock);
    return true;
}

void loader_stop(loader *loader) {
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->emptied);
    while (loader->taken < loader->started) {
        sample unused = take(loader);
        sample_free(loader->sampler.session, &unused);
    }
    pthread_mutex_unlock(&loader->lock);
    for (size_t i = 0; i < loader->thread_count; i++)
        pthread_join(loader->threads[i], NULL);
    if (loader->has_starter)
        pthread_join(loader->starter, NULL);
    if (loader->only_file)
        fclose(loader->only_file);
    free(loader->ring);
    free(loader->threads);
    free(loader);
}
