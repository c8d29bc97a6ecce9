#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"

enum {
    MAX_THREADS = 1024,
    CACHE_LINE = 64,
    SPIN_MICROSECONDS = 400,
    YIELD_AFTER_MICROSECONDS = 40,
    SPINS_PER_CHECK = 64
};

/* Each worker starts on its own stretch of the indices, so that successive calls find their data
 * in its cache, and then takes what others have left. */
typedef struct {
    /* The stretch's next index, counted from the job's `origin`. Each job's origin lies past all
     * earlier ones' indices, so starting a job writes to no worker's cache line. */
    alignas(CACHE_LINE) atomic_int_fast64_t next;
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
    int64_t origin, share, larger_shares; /* the first few workers have one index more */
    int size;
    atomic_bool stopping, caller_sleeps;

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

static void run_stretch(cv_thread_pool *pool, int owner, int self) {
    int64_t first = owner * pool->share + cv_min(owner, pool->larger_shares);
    int64_t size = pool->share + (owner < pool->larger_shares);
    atomic_int_fast64_t *next = &pool->workers[owner].next;
    for (int_fast64_t seen = atomic_load(next);;) {
        int64_t taken = cv_max(0, seen - pool->origin);
        if (taken >= size)
            return;
        if (atomic_compare_exchange_strong(next, &seen, pool->origin + taken + 1)) {
            pool->task(pool->context, first + taken, self);
            seen = atomic_load(next);
        }
    }
}

static void run_tasks(cv_thread_pool *pool, int self) {
    for (int i = self; i < self + pool->size; i++)
        run_stretch(pool, i < pool->size ? i : i - pool->size, self);
}

typedef bool (*condition)(cv_thread_pool *pool, unsigned argument);

static bool has_news(cv_thread_pool *pool, unsigned seen) {
    return atomic_load(&pool->job) != seen || atomic_load(&pool->stopping);
}

static bool has_left(cv_thread_pool *pool, unsigned index) {
    return !atomic_load(&pool->workers[index].inside);
}

/* A worker soon offers its CPU, in case it shares that with the thread that it waits for. */
static bool spin_until(condition holds, cv_thread_pool *pool, unsigned argument, bool yields) {
    for (double start = 0, waited = 0; waited < SPIN_MICROSECONDS;) {
        for (int i = 0; i < SPINS_PER_CHECK; i++) {
            if (holds(pool, argument))
                return true;
            relax();
        }
        double now = cv_microseconds();
        start = start > 0 ? start : now;
        waited = now - start;
        if (yields && waited > YIELD_AFTER_MICROSECONDS)
            sched_yield();
    }
    return false;
}

static void sleep_until(condition holds, cv_thread_pool *pool, unsigned argument) {
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!holds(pool, argument))
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void wake_all(cv_thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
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
            atomic_store(&self->inside, false);
            if (atomic_load(&pool->caller_sleeps))
                wake_all(pool);
        }
        if (!spin_until(has_news, pool, job, true))
            sleep_until(has_news, pool, job);
    }
    return NULL;
}

/* If the system refuses a thread, the others take its share. */
static void start_threads(cv_thread_pool *pool, unsigned in_process) {
    pool->started_in = in_process;
    pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    atomic_store(&pool->sleepers, 0);
    atomic_store(&pool->job, 0);
    atomic_store(&pool->caller_sleeps, false);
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

/* Sleeping, unlike spinning, frees this CPU for a worker that lost its own. */
static void await_workers(cv_thread_pool *pool) {
    for (unsigned i = 1; i < (unsigned)pool->size; i++) {
        if (spin_until(has_left, pool, i, false))
            continue;
        atomic_store(&pool->caller_sleeps, true);
        sleep_until(has_left, pool, i);
        atomic_store(&pool->caller_sleeps, false);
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
    pool->origin += pool->share + 1;
    pool->share = count / pool->size;
    pool->larger_shares = count % pool->size;
    atomic_fetch_add(&pool->job, 1);
    if (atomic_load(&pool->sleepers) > 0)
        wake_all(pool);
    run_tasks(pool, 0);
    atomic_fetch_add(&pool->job, 1);
    await_workers(pool);
    atomic_store(&pool->busy_in, 0);
}
