/* Parallel loops, and how many threads the process may use. */
#include "backend/cpu/threads.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CYCLES_PER_WORKER 6000.0
#define CGROUP_ROOT "/sys/fs/cgroup"

int sn_cpu_workers(const sn_device *device, int64_t count, double cost) {
    double worthwhile = (double)count * cost / CYCLES_PER_WORKER;
    int64_t workers = SN_MIN(count, device->threads);
    if (worthwhile < (double)workers) {
        workers = (int64_t)worthwhile;
    }
    return (int)SN_MAX(workers, 1);
}

void sn_cpu_parallel(const sn_device *device, int64_t count, double cost, sn_cpu_body body,
                     const void *context) {
    int wanted = sn_cpu_workers(device, count, cost);
    if (wanted == 1) {
        body(context, 0, count, 0);
        return;
    }
    /* The team is always whole, because libgomp ends the threads that a smaller one leaves out. */
#pragma omp parallel num_threads(device->threads)
    {
        int workers = SN_MIN(wanted, omp_get_num_threads());
        int worker = omp_get_thread_num();
        if (worker < workers) {
            body(context, sn_share_start(count, workers, worker),
                 sn_share_start(count, workers, worker + 1), worker);
        }
    }
}

/* Reads up to two numbers from the start of a file, and returns how many there were. */
static int read_numbers(const char *folder, const char *name, long long numbers[2]) {
    char path[4096];
    if (snprintf(path, sizeof path, CGROUP_ROOT "%s/%s", folder, name) >= (int)sizeof path) {
        return 0;
    }
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return 0;
    }
    int count = fscanf(file, "%18lld %18lld", &numbers[0], &numbers[1]);
    fclose(file);
    return count;
}

static int within_quota(int threads, long long quota, long long period) {
    if (quota <= 0 || period <= 0) {
        return threads;
    }
    return (int)SN_MIN(threads, sn_divide_up(quota, period));
}

/* Applies the quotas of a version 2 group and of its ancestors. Cuts `group` short as it goes. */
static int within_group_quotas(int threads, char *group) {
    for (char *end = group + strcspn(group, "\n"); end != NULL; end = strrchr(group, '/')) {
        long long numbers[2];
        *end = '\0';
        if (read_numbers(group, "cpu.max", numbers) == 2) {
            threads = within_quota(threads, numbers[0], numbers[1]);
        }
    }
    return threads;
}

static int within_version_2_quota(int threads) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (file == NULL) {
        return threads;
    }
    char line[4096];
    while (fgets(line, sizeof line, file) != NULL) {
        if (strncmp(line, "0::", 3) == 0) {
            threads = within_group_quotas(threads, line + 3);
        }
    }
    fclose(file);
    return threads;
}

static int within_version_1_quota(int threads) {
    long long quota[2];
    long long period[2];
    if (read_numbers("/cpu", "cpu.cfs_quota_us", quota) < 1 ||
        read_numbers("/cpu", "cpu.cfs_period_us", period) < 1) {
        return threads;
    }
    return within_quota(threads, quota[0], period[0]);
}

int sn_cpu_available_threads(void) {
    cpu_set_t mask;
    int threads = sched_getaffinity(0, sizeof mask, &mask) == 0
                      ? CPU_COUNT(&mask)
                      : (int)sysconf(_SC_NPROCESSORS_ONLN);
    return within_version_1_quota(within_version_2_quota(SN_MAX(threads, 1)));
}

/* A child would wait for ever on the team that it inherits in name only. */
static void dismiss_team(void) {
    omp_pause_resource_all(omp_pause_soft);
}

static void register_fork_handler(void) {
    pthread_atfork(dismiss_team, NULL, NULL);
}

void sn_cpu_allow_fork(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);
}
