#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"

enum { MAX_THREADS = 1024, CACHE_LINE = 64, SPIN_NANOSECONDS = 300 * 1000, SPINS_PER_CHECK = 64 };

/* Each worker starts on its own stretch of the indices, so that successive calls find their data
 * in its cache, and then takes what others have left. */
typedef struct {
    alignas(CACHE_LINE) atomic_int_fast64_t next;
    int64_t end;
    alignas(CACHE_LINE) atomic_bool inside; /* may be reading the job */
    cv_thread_pool *pool;
    pthread_t thread;
} worker;

struct cv_thread_pool {
    /* Odd while a job is open. The caller waits only for workers that got inside it, so one that
     * is asleep or descheduled delays nothing. */
    alignas(CACHE_LINE) atomic_uint job;
    cv_task task;
    void *context;
    int size;
    atomic_bool stopping;

    alignas(CACHE_LINE) atomic_uint busy_in; /* a `process` value, or 0 */
    unsigned started_in;
    int started; /* workers 1 to `started` have threads */
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    worker workers[];
};

/* Changes in a forked child, where the parent's threads and their claims no longer exist. */
static atomic_uint process = 1;

static void note_fork(void) {
    atomic_fetch_add(&process, 1);
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void run_tasks(cv_thread_pool *pool, int self) {
    for (int i = 0; i < pool->size; i++) {
        worker *owner = &pool->workers[(self + i) % pool->size];
        while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
            int64_t index = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
            if (index < owner->end)
                pool->task(pool->context, index, self);
        }
    }
}

static bool has_news(cv_thread_pool *pool, unsigned seen) {
    return atomic_load(&pool->job) != seen || atomic_load(&pool->stopping);
}

static void await_news(cv_thread_pool *pool, unsigned seen) {
    for (int64_t deadline = nanoseconds() + SPIN_NANOSECONDS; nanoseconds() < deadline;) {
        for (int i = 0; i < SPINS_PER_CHECK; i++) {
            if (has_news(pool, seen))
                return;
            relax();
        }
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!has_news(pool, seen))
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument) {
    worker *self = argument;
    cv_thread_pool *pool = self->pool;
    while (!atomic_load(&pool->stopping)) {
        unsigned job = atomic_load(&pool->job);
        if (job % 2) {
            atomic_store(&self->inside, true);
            if (atomic_load(&pool->job) == job)
                run_tasks(pool, (int)(self - pool->workers));
            atomic_store_explicit(&self->inside, false, memory_order_release);
        }
        await_news(pool, job);
    }
    return NULL;
}

static void wake_all(cv_thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

/* If the system refuses a thread, the others take its share. */
static void start_threads(cv_thread_pool *pool, unsigned in_process) {
    pool->started_in = in_process;
    pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    atomic_store(&pool->sleepers, 0);
    atomic_store(&pool->job, 0);
    for (int i = 0; i < pool->size; i++) {
        pool->workers[i].pool = pool;
        atomic_store(&pool->workers[i].inside, false);
    }

    sigset_t all, before; /* signals are for the host program's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pool->started = 0; pool->started + 1 < pool->size; pool->started++) {
        worker *next = &pool->workers[pool->started + 1];
        if (pthread_create(&next->thread, NULL, work, next) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

cv_status cv_thread_pool_create(int threads, cv_thread_pool **pool) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (threads < 0 || threads > MAX_THREADS)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "threads must be from 0 to %d, not %d",
                       MAX_THREADS, threads);
    pthread_once(&once, watch_forks);
    int size = threads ? threads : cv_usable_cpus();
    size_t bytes = sizeof **pool + (size_t)size * sizeof(worker);
    CV_TRY_ALLOC(*pool = cv_alloc_data(bytes));
    memset(*pool, 0, bytes);
    (*pool)->size = size;
    return CONVOLT_OK;
}

void cv_thread_pool_free(cv_thread_pool *pool) {
    if (pool && pool->started_in == atomic_load(&process)) {
        atomic_store(&pool->stopping, true);
        wake_all(pool);
        for (int i = 1; i <= pool->started; i++)
            pthread_join(pool->workers[i].thread, NULL);
    }
    cv_free(pool);
}

int cv_thread_pool_size(const cv_thread_pool *pool) {
    return pool->size;
}

static void await_workers(cv_thread_pool *pool) {
    for (int i = 1; i < pool->size; i++) {
        for (unsigned spins = 1; atomic_load(&pool->workers[i].inside); spins++) {
            relax();
            if (spins % (64 * SPINS_PER_CHECK) == 0)
                sched_yield();
        }
    }
}

void cv_parallel_for(cv_thread_pool *pool, int64_t count, cv_task task, void *context) {
    unsigned in_process = atomic_load(&process);
    if (count < 2 || pool->size == 1 || atomic_exchange(&pool->busy_in, in_process) == in_process) {
        for (int64_t index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    if (pool->started_in != in_process)
        start_threads(pool, in_process);

    pool->task = task;
    pool->context = context;
    for (int64_t i = 0, begin = 0; i < pool->size; i++) {
        atomic_store_explicit(&pool->workers[i].next, begin, memory_order_relaxed);
        begin += count / pool->size + (i < count % pool->size);
        pool->workers[i].end = begin;
    }
    atomic_fetch_add(&pool->job, 1);
    if (atomic_load(&pool->sleepers) > 0)
        wake_all(pool);
    run_tasks(pool, 0);
    atomic_fetch_add(&pool->job, 1);
    await_workers(pool);
    atomic_store(&pool->busy_in, 0);
}
