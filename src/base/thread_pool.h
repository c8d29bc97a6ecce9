/* Worker threads that spin briefly, then sleep. Safe to use in a forked child. */
#pragma once

#include "base/error.h"

typedef struct cv_thread_pool cv_thread_pool;

/* `worker` is below the pool's size, and no two tasks of one call run on the same one at once. */
typedef void (*cv_task)(void *context, int64_t index, int worker);

/* The CPUs that affinity and cgroup limits leave to this process. */
int cv_usable_cpus(void);
/* The cgroups' limit, rounded up, or INT_MAX. `memberships` is a file like /proc/self/cgroup, and
 * `root` the absolute path where they are mounted. */
int cv_cgroup_cpus(const char *memberships, const char *root);

/* `threads` counts the caller; 0 means cv_usable_cpus(). */
cv_status cv_thread_pool_create(int threads, cv_thread_pool **pool);
void cv_thread_pool_free(cv_thread_pool *pool);
int cv_thread_pool_size(const cv_thread_pool *pool);

/* Runs `task` for each index below `count`, and returns when all are done. Calls that overlap share
 * the workers. */
void cv_parallel_for(cv_thread_pool *pool, int64_t count, cv_task task, void *context);
