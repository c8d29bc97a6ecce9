/* The thread pool, and the count of CPUs that cgroups allow. */
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/thread_pool.h"

enum { THREADS = 5, MOST_TASKS = 40, ROUNDS = 400 };

typedef struct {
    int runs[MOST_TASKS];
    atomic_int occupants[THREADS];
    atomic_bool shared_a_worker;
    bool is_slow;
} tally;

static void count_run(void *context, int64_t index, int worker) {
    tally *counts = context;
    if (atomic_fetch_add(&counts->occupants[worker], 1) > 0)
        counts->shared_a_worker = true;
    if (counts->is_slow) /* long enough for the others to fall asleep */
        usleep(worker ? 3000 : 500);
    counts->runs[index]++;
    atomic_fetch_sub(&counts->occupants[worker], 1);
}

/* Returns `pool` if every task of every round ran once. */
static void *run_rounds(void *pool) {
    bool right = true;
    for (int round = 0; round < ROUNDS; round++) {
        tally counts = {.is_slow = round % 101 == 7};
        int count = round * 7 % MOST_TASKS;
        cv_parallel_for(pool, count, count_run, &counts);
        for (int i = 0; i < MOST_TASKS; i++)
            right &= counts.runs[i] == (i < count) && !counts.shared_a_worker;
    }
    return right ? pool : NULL;
}

static void each_task_runs_once_whoever_calls(void **state) {
    (void)state;
    cv_thread_pool *pool = NULL;
    assert_int_equal(cv_thread_pool_create(THREADS, &pool), CONVOLT_OK);
    assert_non_null(run_rounds(pool));

    pthread_t other;
    void *result = NULL;
    assert_int_equal(pthread_create(&other, NULL, run_rounds, pool), 0);
    assert_non_null(run_rounds(pool));
    pthread_join(other, &result);
    assert_non_null(result);
    cv_thread_pool_free(pool);
}

/* A NULL text makes a folder. */
typedef struct {
    const char *path, *text;
} entry;

/* The first entry is the file of memberships. */
static int limit_among(const entry *entries, int count) {
    char root[] = "/tmp/convolt-cgroup-XXXXXX", path[PATH_MAX];
    assert_non_null(mkdtemp(root));
    for (int i = count - 1; i >= 0; i--) {
        snprintf(path, sizeof path, "%s/%s", root, entries[i].path);
        if (!entries[i].text) {
            assert_int_equal(mkdir(path, 0700), 0);
            continue;
        }
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        fputs(entries[i].text, file);
        fclose(file);
    }
    int limit = cv_cgroup_cpus(path, root);
    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof path, "%s/%s", root, entries[i].path);
        remove(path);
    }
    remove(root);
    return limit;
}

static void the_tightest_ancestor_limits(void **state) {
    (void)state;
    const entry entries[] = {{"groups", "0::/a/b\n"},
                             {"a/b/cpu.max", "max 100000\n"},
                             {"a/b", NULL},
                             {"a/cpu.max", "250000 100000\n"},
                             {"a", NULL},
                             {"cpu.max", "800000 100000\n"}};
    assert_int_equal(limit_among(entries, CV_COUNT(entries)), 3);
}

static void a_container_sees_its_version_1_group_as_the_root(void **state) {
    (void)state;
    const entry entries[] = {{"groups", "5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n"},
                             {"cpu/cpu.cfs_quota_us", "200000\n"},
                             {"cpu/cpu.cfs_period_us", "100000\n"},
                             {"cpu", NULL}};
    assert_int_equal(limit_among(entries, CV_COUNT(entries)), 2);
}

static void no_quota_is_no_limit(void **state) {
    (void)state;
    const entry entries[] = {
        {"groups", "nonsense\n0::/\n1:cpu:/\n"}, {"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu", NULL}};
    assert_int_equal(limit_among(entries, CV_COUNT(entries)), INT_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_whoever_calls),
        cmocka_unit_test(the_tightest_ancestor_limits),
        cmocka_unit_test(a_container_sees_its_version_1_group_as_the_root),
        cmocka_unit_test(no_quota_is_no_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
