/* Queues tuning jobs and runs them one at a time. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/engine/engine.h"

#define MOST_JOBS 256

/* Libraries tear themselves down at exit, even if nobody released the runtime, so no job may be
 * running by then. Jobs hold this for reading, and the exit waits to take it. */
static pthread_rwlock_t exit_gate = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool exiting;
static _Atomic pid_t gated_process;

static void close_gate(void) {
    if (!atomic_exchange(&exiting, true) && gated_process == getpid()) {
        pthread_rwlock_wrlock(&exit_gate);
        pthread_rwlock_unlock(&exit_gate);
    }
}

static void close_gate_at_exit(void) {
    atexit(close_gate);
}

#ifdef __GLIBC__
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the C++ ABI's names */
extern void *__dso_handle;
int __cxa_thread_atexit_impl(void (*function)(void *), void *argument, void *module);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void close_gate_with_thread(void *unused) {
    (void)unused;
    close_gate();
}
#endif

void sn_background_watch_exit(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, close_gate_at_exit);
#ifdef __GLIBC__
    /* The handlers of libraries that are loaded later run before ours from atexit, but the main
     * thread's destructors run before them all. */
    static bool watches_main_thread;
    if (gettid() == getpid() && !watches_main_thread) {
        watches_main_thread = true;
        __cxa_thread_atexit_impl(close_gate_with_thread, NULL, (void *)&__dso_handle);
    }
#endif
}

static void end_job(sn_tuning_job job) {
    sn_plan_ref ref = {job.entry, job.version};
    sn_postpone_tuning(job.entry);
    sn_plan_ref_release(job.engine, &ref);
}

static void do_job(sn_tuning_job job) {
    sn_plan_ref ref = {job.entry, job.version};
    pthread_rwlock_rdlock(&exit_gate);
    if (!exiting && !job.is_withdrawn) {
        sn_tune_unasked(job.engine, &ref, sn_background_must_yield);
    }
    end_job((sn_tuning_job){job.engine, ref.entry, ref.version, true});
    pthread_rwlock_unlock(&exit_gate);
}

/* Needs the lock. */
static sn_tuning_job take_job(sn_background *self, size_t index) {
    sn_tuning_job *at = &self->jobs.items[index];
    sn_tuning_job job = *at;
    memmove(at, at + 1, (--self->jobs.count - index) * sizeof *at);
    return job;
}

static void *work(void *argument) {
    snug_runtime *runtime = argument;
    sn_background *self = &runtime->background;
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (self->jobs.count == 0) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        sn_tuning_job job = take_job(self, 0);
        self->current = job;
        pthread_mutex_unlock(&self->lock);
        do_job(job);
        pthread_mutex_lock(&self->lock);
        self->current = (sn_tuning_job){0};
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* Needs the lock. A child of fork has no thread, and gets none. */
static bool has_thread(snug_runtime *runtime) {
    sn_background *self = &runtime->background;
    if (self->process == 0) {
        sn_condition_init(&self->changed);
        if (!sn_start_thread(&self->thread, work, runtime)) {
            pthread_cond_destroy(&self->changed);
            return false;
        }
        self->process = getpid();
        gated_process = self->process;
    }
    return self->process == getpid();
}

/* False if the runtime tunes within requests. A full queue postpones the job. */
static bool offer(snug_runtime *runtime, sn_tuning_job job) {
    /* The CPU has only buffers to place, and no core to spare. The caller's allocator is asked for
     * memory only on the caller's threads. */
    if (runtime->device->is_host || runtime->pool.allocator.allocate != NULL) {
        return false;
    }
    sn_background *self = &runtime->background;
    pthread_mutex_lock(&self->lock);
    bool takes = has_thread(runtime);
    if (takes && self->jobs.count < MOST_JOBS && sn_vector_push(&self->jobs, job) == SNUG_OK) {
        atomic_fetch_add(&job.entry->references, 1);
        atomic_fetch_add(&job.version->references, 1);
        pthread_cond_broadcast(&self->changed);
    } else if (takes) {
        sn_postpone_tuning(job.entry);
    }
    pthread_mutex_unlock(&self->lock);
    return takes;
}

bool sn_background_must_yield(snug_runtime *runtime) {
    sn_background *self = &runtime->background;
    pthread_mutex_lock(&self->lock);
    bool is_withdrawn = self->current.is_withdrawn;
    pthread_mutex_unlock(&self->lock);
    return is_withdrawn || exiting || sn_pool_has_waiters(&runtime->pool);
}

/* Needs the lock. */
static bool has_job(const sn_background *self, const snug_engine *engine) {
    bool found = self->current.engine == engine;
    for (size_t i = 0; i < self->jobs.count && !found; i++) {
        found = self->jobs.items[i].engine == engine;
    }
    return found;
}

/* Needs the lock, and lets go of it meanwhile. Only the holder of an engine may end its jobs, since
 * that keeps it alive. */
static void drop_jobs(snug_runtime *runtime, const snug_engine *engine) {
    sn_background *self = &runtime->background;
    for (size_t i = 0; i < self->jobs.count;) {
        if (self->jobs.items[i].engine != engine) {
            i++;
            continue;
        }
        sn_tuning_job job = take_job(self, i);
        pthread_mutex_unlock(&self->lock);
        end_job(job);
        pthread_mutex_lock(&self->lock);
        pthread_cond_broadcast(&self->changed);
        i = 0;
    }
}

void sn_background_withdraw(snug_runtime *runtime, const snug_engine *engine) {
    sn_background *self = &runtime->background;
    pthread_mutex_lock(&self->lock);
    drop_jobs(runtime, engine);
    for (size_t i = 0; i < self->jobs.count && engine == NULL; i++) {
        self->jobs.items[i].is_withdrawn = true;
    }
    self->current.is_withdrawn |= engine == NULL || self->current.engine == engine;
    while (self->process == getpid() && self->current.is_withdrawn &&
           self->current.engine != NULL && (engine == NULL || self->current.engine == engine)) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

snug_status snug_engine_wait_tuned(snug_engine *engine) {
    SN_REQUIRE(engine);
    snug_runtime *runtime = engine->runtime;
    sn_background *self = &runtime->background;
    pthread_mutex_lock(&self->lock);
    while (self->process == getpid() && has_job(self, engine)) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return SNUG_OK;
}

void sn_background_open(sn_background *self) {
    pthread_mutex_init(&self->lock, NULL);
}

void sn_background_close(sn_background *self) {
    if (self->process == getpid()) {
        pthread_mutex_lock(&self->lock);
        self->stopping = true;
        pthread_cond_broadcast(&self->changed);
        pthread_mutex_unlock(&self->lock);
        pthread_join(self->thread, NULL);
        pthread_cond_destroy(&self->changed);
    }
    pthread_mutex_destroy(&self->lock);
    sn_vector_release(&self->jobs);
}

void sn_note_run(snug_engine *engine, sn_plan_ref *ref) {
    sn_plan_entry *entry = ref->entry;
    uint_fast64_t due = entry->due;
    if (due == SN_SETTLED || atomic_fetch_add(&entry->runs, 1) + 1 < due ||
        !atomic_compare_exchange_strong(&entry->due, &due, SN_QUEUED)) {
        return;
    }
    sn_plan_ref_allow_graphs(engine, ref);
    const sn_tuning_job job = {.engine = engine, .entry = entry, .version = ref->version};
    if (!offer(engine->runtime, job)) {
        sn_tune_unasked(engine, ref, NULL);
        sn_postpone_tuning(entry);
    }
}
