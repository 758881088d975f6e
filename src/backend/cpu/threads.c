/* Parallel loops, and how many threads the process may use. */
#include "backend/cpu/threads.h"

#include <limits.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* ThreadSanitizer cannot see inside libgomp, so it is told where a team starts and ends. The two
 * are marked at different addresses, which leaves the team's threads unordered among themselves. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define HAPPENS_BEFORE(address) __tsan_release((void *)(address))
#define HAPPENS_AFTER(address) __tsan_acquire((void *)(address))
#else
#define HAPPENS_BEFORE(address) ((void)0)
#define HAPPENS_AFTER(address) ((void)0)
#endif

#define CYCLES_PER_WORKER 6000.0
#define HELPED_NEIGHBOURS 3
#define CGROUP_ROOT "/sys/fs/cgroup"

int sn_cpu_workers(const sn_device *device, int64_t count, double cost) {
    double worthwhile = (double)count * cost / CYCLES_PER_WORKER;
    int64_t workers = SN_MIN(count, device->threads);
    if (worthwhile < (double)workers) {
        workers = (int64_t)worthwhile;
    }
    return (int)SN_MAX(workers, 1);
}

/* A worker's pieces. Whoever lowers `left` from above zero owns one more: the worker its next, and
 * a neighbour the last. */
typedef struct range {
    _Alignas(64) _Atomic int64_t left;
    _Atomic int64_t end;
} range;

/* One worker's view. Alone, it needs no ranges. */
struct sn_cpu_queue {
    range *ranges;
    int workers, worker;
    int distance; /* to the worker whose range it takes from */
    int64_t next, end;
};

bool sn_cpu_take(sn_cpu_queue *queue, int64_t *piece) {
    if (queue->ranges == NULL) {
        *piece = queue->next++;
        return *piece < queue->end;
    }
    for (; queue->distance <= SN_MIN(queue->workers - 1, HELPED_NEIGHBOURS); queue->distance++) {
        range *from = &queue->ranges[(queue->worker + queue->distance) % queue->workers];
        if (atomic_fetch_sub(&from->left, 1) > 0) {
            *piece = queue->distance == 0 ? queue->next++ : atomic_fetch_sub(&from->end, 1) - 1;
            return true;
        }
    }
    return false;
}

typedef struct sharing {
    sn_cpu_taker taker;
    const void *context;
    range *ranges;
    int workers;
    int64_t pieces;
} sharing;

/* OpenMP may give fewer threads than asked for, which then stand in for the others. */
static __attribute__((noinline)) void take_part(sharing *work) {
    HAPPENS_AFTER(&work->taker);
    for (int worker = omp_get_thread_num(); worker < work->workers;
         worker += omp_get_num_threads()) {
        sn_cpu_queue queue = {
            .ranges = work->ranges,
            .workers = work->workers,
            .worker = worker,
            .next = sn_share_start(work->pieces, work->workers, worker),
            .end = sn_share_start(work->pieces, work->workers, worker + 1),
        };
        work->taker(work->context, &queue, worker);
    }
    HAPPENS_BEFORE(&work->context);
}

/* The team is always whole, because libgomp ends the threads that a smaller one leaves out. */
static __attribute__((no_sanitize("thread"))) void run_team(int threads, sharing *work) {
    HAPPENS_BEFORE(&work->taker);
#pragma omp parallel num_threads(threads)
    take_part(work);
    HAPPENS_AFTER(&work->context);
}

void sn_cpu_share_out(const sn_device *device, int workers, int64_t pieces, sn_cpu_taker taker,
                      const void *context) {
    if (workers == 1) {
        taker(context, &(sn_cpu_queue){.end = pieces}, 0);
        return;
    }
    bool balances = pieces > workers;
    range *ranges =
        __builtin_alloca_with_align((size_t)workers * sizeof *ranges, CHAR_BIT * _Alignof(range));
    for (int worker = 0; worker < workers && balances; worker++) {
        int64_t end = sn_share_start(pieces, workers, worker + 1);
        atomic_init(&ranges[worker].end, end);
        atomic_init(&ranges[worker].left, end - sn_share_start(pieces, workers, worker));
    }
    run_team(device->threads,
             &(sharing){taker, context, balances ? ranges : NULL, workers, pieces});
}

typedef struct loop {
    sn_cpu_body body;
    const void *context;
    int64_t count, pieces;
} loop;

static void run_pieces(const void *context, sn_cpu_queue *queue, int worker) {
    loop own = *(const loop *)context;
    for (int64_t piece = 0; sn_cpu_take(queue, &piece);) {
        own.body(own.context, sn_share_start(own.count, own.pieces, piece),
                 sn_share_start(own.count, own.pieces, piece + 1), worker);
    }
}

void sn_cpu_parallel(const sn_device *device, int64_t count, double cost, sn_cpu_body body,
                     const void *context) {
    int workers = sn_cpu_workers(device, count, cost);
    if (workers == 1) {
        body(context, 0, count, 0);
        return;
    }
    double worthwhile = (double)count * cost / workers / SN_LEAST_PIECE_CYCLES;
    int64_t each = (int64_t)SN_MAX(1, SN_MIN(worthwhile, SN_PIECES_PER_WORKER));
    loop whole = {body, context, count, SN_MIN(count, each * workers)};
    sn_cpu_share_out(device, workers, whole.pieces, run_pieces, &whole);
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
