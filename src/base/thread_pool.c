#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"

enum {
    MAX_THREADS = 1024,
    CACHE_LINE = 64,
    SPIN_MICROSECONDS = 400,
    YIELD_AFTER_MICROSECONDS = 40,
    SPINS_PER_CHECK = 64,
    LANES = 8,
    NAP_MICROSECONDS = 500
};

/* Each worker starts on its own stretch of the indices, so that successive calls find their data
 * in its cache, and then takes what others have left. */
typedef struct {
    /* In each lane, the stretch's next index, counted from the job's `origin`. Each job's origin
     * lies past all earlier ones' indices, so starting a job writes to no worker's cache line. */
    struct {
        alignas(CACHE_LINE) atomic_int_fast64_t next;
    } stretches[LANES];
    alignas(CACHE_LINE) _Atomic(const struct lane *) inside; /* may be reading its job */
    alignas(CACHE_LINE) unsigned seen[LANES];                /* the jobs that it has helped with */
    cv_thread_pool *pool;
    pthread_t thread;
} worker;

/* Holds one caller's job at a time. */
typedef struct lane {
    /* Odd while a job is open. The caller waits only for workers that got inside it, so one that
     * is asleep or descheduled delays nothing. */
    alignas(CACHE_LINE) atomic_uint job;
    cv_task task;
    void *context;
    int64_t origin, share, larger_shares; /* the first few workers have one index more */

    alignas(CACHE_LINE) atomic_uint busy_in; /* a `process` value, or 0 */
} lane;

struct cv_thread_pool {
    lane lanes[LANES];
    int size;
    atomic_bool stopping;
    atomic_int sleeping_callers;
    atomic_uint started_in;
    int started; /* workers 1 to `started` have threads */

    alignas(CACHE_LINE) atomic_int sleepers;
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

static void run_stretch(cv_thread_pool *pool, const lane *from, int owner, int self) {
    int64_t first = owner * from->share + cv_min(owner, from->larger_shares);
    int64_t size = from->share + (owner < from->larger_shares);
    atomic_int_fast64_t *next = &pool->workers[owner].stretches[from - pool->lanes].next;
    for (int_fast64_t seen = atomic_load(next);;) {
        int64_t taken = cv_max(0, seen - from->origin);
        if (taken >= size)
            return;
        if (atomic_compare_exchange_strong(next, &seen, from->origin + taken + 1)) {
            from->task(from->context, first + taken, self);
            seen = atomic_load(next);
        }
    }
}

static void run_tasks(cv_thread_pool *pool, const lane *from, int self) {
    for (int i = self; i < self + pool->size; i++)
        run_stretch(pool, from, i < pool->size ? i : i - pool->size, self);
}

/* `own` is the lane of a caller that waits. */
typedef bool (*condition)(const worker *subject, const lane *own);

static bool has_news(const worker *self, const lane *own) {
    (void)own;
    for (int i = 0; i < LANES; i++)
        if (atomic_load(&self->pool->lanes[i].job) != self->seen[i])
            return true;
    return atomic_load(&self->pool->stopping);
}

static bool has_left(const worker *helper, const lane *own) {
    return atomic_load(&helper->inside) != own;
}

/* A worker soon offers its CPU, in case it shares that with the thread that it waits for. */
static bool spin_until(condition holds, const worker *subject, const lane *own) {
    for (double start = 0, waited = 0; waited < SPIN_MICROSECONDS;) {
        for (int i = 0; i < SPINS_PER_CHECK; i++) {
            if (holds(subject, own))
                return true;
            relax();
        }
        double now = cv_microseconds();
        start = start > 0 ? start : now;
        waited = now - start;
        if (!own && waited > YIELD_AFTER_MICROSECONDS)
            sched_yield();
    }
    return false;
}

static void sleep_until(condition holds, const worker *subject, const lane *own) {
    cv_thread_pool *pool = subject->pool;
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!holds(subject, own))
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void wake_all(cv_thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void help(worker *self, int index) {
    cv_thread_pool *pool = self->pool;
    const lane *from = &pool->lanes[index];
    unsigned job = atomic_load(&from->job);
    bool is_new = job != self->seen[index] && job % 2;
    self->seen[index] = job;
    if (!is_new)
        return;
    atomic_store(&self->inside, from);
    if (atomic_load(&from->job) == job)
        run_tasks(pool, from, (int)(self - pool->workers));
    atomic_store(&self->inside, NULL);
    if (atomic_load(&pool->sleeping_callers) > 0)
        wake_all(pool);
}

/* Each caller past the first takes the place of a worker. */
static bool is_surplus(const worker *self) {
    int callers = 0;
    for (int i = 0; i < LANES; i++)
        callers += (int)(atomic_load(&self->pool->lanes[i].job) % 2);
    return self - self->pool->workers > self->pool->size - callers;
}

static void *work(void *argument) {
    worker *self = argument;
    cv_thread_pool *pool = self->pool;
    int number = (int)(self - pool->workers);
    while (!atomic_load(&pool->stopping)) {
        if (is_surplus(self)) {
            usleep(NAP_MICROSECONDS); /* as a sleeper, it would be woken for every job */
            continue;
        }
        for (int i = 0; i < LANES; i++)
            help(self, (number ^ i) % LANES); /* orders differ, so that workers spread out */
        if (!spin_until(has_news, self, NULL))
            sleep_until(has_news, self, NULL);
    }
    return NULL;
}

/* If the system refuses a thread, the others take its share. */
static void start_threads(cv_thread_pool *pool, unsigned in_process) {
    pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    atomic_store(&pool->sleepers, 0);
    atomic_store(&pool->sleeping_callers, 0);
    for (int i = 0; i < LANES; i++)
        atomic_store(&pool->lanes[i].job, 0);
    for (int i = 0; i < pool->size; i++) {
        pool->workers[i].pool = pool;
        atomic_store(&pool->workers[i].inside, NULL);
        memset(pool->workers[i].seen, 0, sizeof pool->workers[i].seen);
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
    atomic_store(&pool->started_in, in_process);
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
static void await_workers(cv_thread_pool *pool, const lane *own) {
    for (int i = 1; i < pool->size; i++) {
        if (spin_until(has_left, &pool->workers[i], own))
            continue;
        atomic_fetch_add(&pool->sleeping_callers, 1);
        sleep_until(has_left, &pool->workers[i], own);
        atomic_fetch_sub(&pool->sleeping_callers, 1);
    }
}

/* The first lane's caller starts the threads, and the other lanes open after that. */
static lane *claim_lane(cv_thread_pool *pool) {
    unsigned in_process = atomic_load(&process);
    int open = atomic_load(&pool->started_in) == in_process ? (int)cv_min(LANES, pool->size) : 1;
    for (int i = 0; i < open; i++) {
        if (atomic_exchange(&pool->lanes[i].busy_in, in_process) == in_process)
            continue;
        if (atomic_load(&pool->started_in) != in_process)
            start_threads(pool, in_process);
        return &pool->lanes[i];
    }
    return NULL;
}

void cv_parallel_for(cv_thread_pool *pool, int64_t count, cv_task task, void *context) {
    lane *own = count < 2 || pool->size == 1 ? NULL : claim_lane(pool);
    if (!own) {
        for (int64_t index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    own->task = task;
    own->context = context;
    own->origin += own->share + 1;
    own->share = count / pool->size;
    own->larger_shares = count % pool->size;
    atomic_fetch_add(&own->job, 1);
    if (atomic_load(&pool->sleepers) > 0)
        wake_all(pool);
    run_tasks(pool, own, 0);
    atomic_fetch_add(&own->job, 1);
    await_workers(pool, own);
    atomic_store(&own->busy_in, 0);
}
