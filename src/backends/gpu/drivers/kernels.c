/* From kernel source to a loaded function: by way of memory, the disk cache or the compiler. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/gpu/drivers/compiler_clones.h"
#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/library.h"
#include "backends/gpu/drivers/source.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "base/transfer.h"

/* A kernel that is not loaded yet. */
typedef struct {
    cv_gpu_kernel *kernel;
    cv_text text; /* its complete source, which is also its key on disk */
    cv_binary binary;
    cv_status status;
    cv_text log;
} job;

typedef struct {
    cv_gpu *gpu;
    job *jobs;
    int count;
    atomic_int started;
    int cache;
    const char *dump_folder;
    cv_compiler_clones compilers;
} batch;

static cv_gpu_kernel *_Atomic *bucket_of(cv_gpu *gpu, const char *source) {
    return &gpu->kernels[cv_hash(CV_HASH_SEED, source, strlen(source)) % CV_KERNEL_BUCKETS];
}

/* Needs no lock, since kernels are only ever put in front of a bucket. */
static cv_gpu_kernel *find(cv_gpu *gpu, const char *source) {
    cv_gpu_kernel *kernel = *bucket_of(gpu, source);
    while (kernel && strcmp(kernel->source, source) != 0)
        kernel = kernel->next;
    return kernel;
}

static cv_status find_or_add(cv_gpu *gpu, const char *source, cv_gpu_kernel **found) {
    if ((*found = find(gpu, source)))
        return CONVOLT_OK;
    size_t length = strlen(source);
    cv_gpu_kernel *_Atomic *bucket = bucket_of(gpu, source);
    *found = cv_alloc(1, sizeof **found + length + 1);
    CV_TRY_ALLOC(*found);
    memcpy((*found)->source, source, length);
    (*found)->next = *bucket;
    *bucket = *found;
    return CONVOLT_OK;
}

static cv_status list_jobs(batch *work, const char *const *sources, int count,
                           cv_gpu_kernel **kernels) {
    for (int i = 0; i < count; i++) {
        CV_TRY(find_or_add(work->gpu, sources[i], &kernels[i]));
        if (kernels[i]->function || kernels[i]->is_queued)
            continue;
        kernels[i]->is_queued = true;
        work->jobs[work->count++].kernel = kernels[i];
    }
    return CONVOLT_OK;
}

static cv_status write_preamble(const cv_gpu *gpu, cv_text *text) {
    cv_compiler_identify(&gpu->compiler, text);
#define DEFINE(name)                                                                               \
    cv_text_add(text, "#define HAS_" #name " %d\n", cv_gpu_has(&gpu->info, CV_##name));
    CV_GPU_CAPABILITIES(DEFINE)
#undef DEFINE
    char line[128];
    snprintf(line, sizeof line, "#include \"%s\"\n", gpu->driver.vendor->prelude);
    return cv_expand_source(text, "preamble", line);
}

static cv_status complete_sources(batch *work) {
    cv_text preamble = {0};
    cv_status status = write_preamble(work->gpu, &preamble);
    for (int i = 0; i < work->count && status == CONVOLT_OK; i++) {
        job *next = &work->jobs[i];
        cv_text_add(&next->text, "%s", preamble.chars);
        status = cv_expand_source(&next->text, "layer", next->kernel->source);
    }
    cv_text_free(&preamble);
    return status;
}

static void dump_file(const char *folder, const job *done, const char *extension, const void *bytes,
                      size_t size) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%016" PRIx64 ".%s", folder,
             cv_hash(CV_HASH_SEED, done->text.chars, done->text.length), extension);
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE);
    if (file < 0)
        return;
    cv_write_fully(file, bytes, size);
    close(file);
}

static void dump(const char *folder, const job *done) {
    mkdir(folder, ACCESSPERMS);
    dump_file(folder, done, "cu", done->text.chars, done->text.length);
    dump_file(folder, done, "log", done->log.chars, done->log.length);
    if (done->status == CONVOLT_OK)
        dump_file(folder, done, "bin", done->binary.bytes, done->binary.size);
}

static void compile_job(void *context, int64_t index, int worker) {
    (void)index; /* the pool's order is not the jobs' */
    batch *work = context;
    job *next = &work->jobs[atomic_fetch_add(&work->started, 1)];
    if (next->binary.bytes)
        return;
    const cv_compiler *compiler = cv_compiler_for_worker(&work->compilers, worker);
    next->status = compiler->compile(compiler, next->text.chars, &next->binary, &next->log);
    if (next->status == CONVOLT_OK)
        cv_disk_cache_write(work->cache, &next->text, &next->binary);
    else /* the message is this thread's own */
        cv_text_add(&next->log, "%s", convolt_error_message());
    if (work->dump_folder)
        dump(work->dump_folder, next);
}

/* Long sources take longest, so they should not start last. */
static int longest_first(const void *a, const void *b) {
    size_t left = ((const job *)a)->text.length, right = ((const job *)b)->text.length;
    return (left < right) - (left > right);
}

static cv_status find_binaries(batch *work) {
    int missing = 0;
    for (int i = 0; i < work->count; i++) {
        job *next = &work->jobs[i];
        missing +=
            work->dump_folder || !cv_disk_cache_read(work->cache, &next->text, &next->binary);
    }
    if (missing == 0)
        return CONVOLT_OK;

    qsort(work->jobs, (size_t)work->count, sizeof(job), longest_first);
    cv_thread_pool *pool = NULL;
    int threads = (int)cv_min(missing, cv_usable_cpus());
    CV_TRY(cv_thread_pool_create(threads, &pool));
    cv_compiler_clones_begin(&work->compilers, &work->gpu->compiler, missing, threads);
    cv_parallel_for(pool, work->count, compile_job, work);
    cv_thread_pool_free(pool);
    cv_compiler_clones_end(&work->compilers);
    cv_disk_cache_trim(work->cache);
    return CONVOLT_OK;
}

static cv_status load(cv_gpu *gpu, const job *done) {
    if (done->status != CONVOLT_OK)
        return cv_fail(done->status, "a kernel did not compile: %s", cv_text_string(&done->log));
    void *module = NULL, *function = NULL;
    CV_TRY(CV_GPU_CALL(gpu, ModuleLoadData, &module, done->binary.bytes));
    cv_status status = CV_GPU_CALL(gpu, ModuleGetFunction, &function, module, "convolt_kernel");
    if (status != CONVOLT_OK) {
        gpu->driver.api.ModuleUnload(module);
        return status;
    }
    done->kernel->module = module;
    done->kernel->function = function;
    return CONVOLT_OK;
}

static cv_status run_jobs(batch *work) {
    CV_TRY(complete_sources(work));
    work->dump_folder = cv_setting("CONVOLT_DUMP_KERNELS");
    work->cache = cv_disk_cache_open(true);
    cv_status status = find_binaries(work);
    if (work->cache >= 0)
        close(work->cache);
    for (int i = 0; i < work->count && status == CONVOLT_OK; i++)
        status = load(work->gpu, &work->jobs[i]);
    return status;
}

cv_status cv_gpu_load_kernels(cv_gpu *gpu, const char *const *sources, int count,
                              cv_gpu_kernel **kernels) {
    /* Kernels that are loaded do not wait for another thread's compiler. */
    int loaded = 0;
    while (loaded < count && (kernels[loaded] = find(gpu, sources[loaded])) &&
           kernels[loaded]->function)
        loaded++;
    if (loaded == count)
        return CONVOLT_OK;
    batch work = {.gpu = gpu, .jobs = cv_alloc((size_t)count, sizeof(job))};
    CV_TRY_ALLOC(work.jobs);
    pthread_mutex_lock(&gpu->kernel_lock);
    cv_status status = list_jobs(&work, sources, count, kernels);
    if (status == CONVOLT_OK && work.count > 0)
        status = run_jobs(&work);
    for (int i = 0; i < work.count; i++) {
        work.jobs[i].kernel->is_queued = false;
        cv_text_free(&work.jobs[i].text);
        cv_text_free(&work.jobs[i].log);
        cv_free(work.jobs[i].binary.bytes);
    }
    pthread_mutex_unlock(&gpu->kernel_lock);
    cv_free(work.jobs);
    return status;
}

void cv_gpu_unload_kernels(cv_gpu *gpu, bool entered) {
    for (int i = 0; i < CV_KERNEL_BUCKETS; i++) {
        while (gpu->kernels[i]) {
            cv_gpu_kernel *kernel = gpu->kernels[i];
            gpu->kernels[i] = kernel->next;
            if (entered && kernel->module)
                gpu->driver.api.ModuleUnload(kernel->module);
            cv_free(kernel);
        }
    }
}
