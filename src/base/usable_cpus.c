/* How many CPUs this process may keep busy. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/thread_pool.h"

/* The `field`th number on the first line of a file. Not positive if there is none. */
static int64_t read_number(const char *directory, const char *name, int field) {
    char path[PATH_MAX + 64], line[64] = "";
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *cursor = fgets(line, sizeof line, file);
    fclose(file);
    int64_t number = 0;
    for (int i = 0; cursor && i <= field; i++)
        number = strtoll(cursor, &cursor, 10);
    return number;
}

static int64_t group_limit(const char *directory, bool unified) {
    int64_t quota = read_number(directory, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (quota <= 0)
        return INT_MAX;
    int64_t period = read_number(directory, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
    return period > 0 ? cv_ceil_div(quota, period) : INT_MAX;
}

static bool names_cpu(const char *controllers) {
    char list[256];
    snprintf(list, sizeof list, ",%s,", controllers);
    return strstr(list, ",cpu,");
}

/* The tightest limit on a group and its ancestors. `line` is "id:controllers:path". */
static int64_t hierarchy_limit(char *line, const char *root) {
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    const char *group = strsep(&line, "\n");
    if (!group || (*controllers && !names_cpu(controllers)))
        return INT_MAX;

    bool unified = !*controllers;
    char directory[PATH_MAX];
    const char *mount = unified ? "" : "/cpu";
    snprintf(directory, sizeof directory, "%s%s%s", root, mount, group);
    int64_t limit = INT_MAX;
    for (; strlen(directory) >= strlen(root) + strlen(mount); *strrchr(directory, '/') = '\0')
        limit = cv_min(limit, group_limit(directory, unified));
    return limit;
}

int cv_cgroup_cpus(const char *memberships, const char *root) {
    int64_t cpus = INT_MAX;
    FILE *groups = fopen(memberships, "re");
    if (groups) {
        char line[PATH_MAX];
        while (fgets(line, sizeof line, groups))
            cpus = cv_min(cpus, hierarchy_limit(line, root));
        fclose(groups);
    }
    return (int)cpus;
}

int cv_usable_cpus(void) {
    cpu_set_t sets[8]; /* room for 8192 CPUs */
    if (sched_getaffinity(0, sizeof sets, sets) != 0)
        return 1;
    return (int)cv_min(CPU_COUNT_S(sizeof sets, sets),
                       cv_cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup"));
}
