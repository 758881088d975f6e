/* Queues requests, forms batches and picks devices. */
#include "models/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/tensors.h"

/* One batch is gathered and another copied while a third computes. */
#define RUNS_PER_GPU_INSTANCE 3

/* Inputs of this size fill a device by themselves, so merging more would only cost memory. */
#define MAX_BATCH_BYTES ((size_t)32 << 20)

/* A waiting request looks this often whether its client has gone or the server is draining. */
#define CHECK_NS (100 * NS_PER_MS)

bool add_contexts(instance *target) {
    size_t count =
        (size_t)target->count * (target->place->info.is_host ? 1 : RUNS_PER_GPU_INSTANCE);
    target->idle = calloc(count, sizeof *target->idle);
    TRY(obtained(target->idle));
    for (; target->idle_count < count; target->idle_count++) {
        TRY(accepted_on(target->place,
                        snug_context_create(target->engine, &target->idle[target->idle_count])));
    }
    return true;
}

void release_instance(instance *target) {
    for (size_t i = 0; i < target->idle_count; i++) {
        snug_context_release(target->idle[i]);
    }
    free(target->idle);
    snug_engine_release(target->engine);
}

/* Of those with a free context, the one whose device runs the least. Ties take turns. */
static instance *least_loaded(const scheduler *queue) {
    instance *best = NULL;
    for (size_t i = 0; i < queue->instance_count; i++) {
        instance *next = &queue->instances[(queue->turn + i) % queue->instance_count];
        if (next->idle_count > 0 && (best == NULL || next->place->running < best->place->running)) {
            best = next;
        }
    }
    return best;
}

static int64_t count_mergeable_rows(const signature *form, const job *work) {
    int64_t rows = 0;
    for (size_t i = 0; i < form->inputs.count; i++) {
        const snug_shape *shape = &work->inputs[i].shape;
        if (shape->rank == 0 || (i > 0 && shape->dims[0] != rows)) {
            return 0;
        }
        rows = shape->dims[0];
    }
    return rows < form->merged_rows ? rows : 0;
}

static bool can_merge(const signature *form, const job *a, const job *b) {
    TRY(a->mergeable_rows > 0 && b->mergeable_rows > 0);
    for (size_t i = 0; i < form->inputs.count; i++) {
        snug_shape any_rows = a->inputs[i].shape;
        any_rows.dims[0] = -1;
        TRY(shapes_agree(&any_rows, &b->inputs[i].shape));
    }
    return true;
}

static size_t input_bytes(const signature *form, const job *work) {
    size_t bytes = 0;
    for (size_t i = 0; i < form->inputs.count; i++) {
        bytes += bytes_of(&work->inputs[i]);
    }
    return bytes;
}

/* Each batch size is a shape to plan, tune and capture, so where the config has no wishes, batches
 * keep to 1, 2, 3, 4, 6, 8, 12, 16... The rest of the queue leads the next batch. */
static bool is_preferred(const batching_config *batching, int64_t rows) {
    if (batching->preferred_sizes.count > 0 || batching->delay_us > 0) {
        return integers_include(&batching->preferred_sizes, rows);
    }
    int64_t odd_part = rows / (rows & -rows);
    return odd_part <= 3;
}

/* The last job of the batch that the oldest would lead now. `is_ripe` if waiting would not help. */
static job *last_of_batch(const scheduler *queue, bool *is_ripe) {
    const signature *form = queue->form;
    job *leader = queue->oldest;
    job *last = leader;
    job *preferred = NULL;
    int64_t rows = 0;
    size_t bytes = 0;
    bool is_full = leader->mergeable_rows == 0;
    for (job *next = leader; next != NULL && !is_full; next = next->next) {
        if (!can_merge(form, leader, next)) {
            continue;
        }
        rows += next->mergeable_rows;
        bytes += input_bytes(form, next);
        is_full = rows >= form->merged_rows || bytes > MAX_BATCH_BYTES;
        if (rows <= form->merged_rows && bytes <= MAX_BATCH_BYTES) {
            last = next;
            bool suits = rows == form->merged_rows || is_preferred(queue->batching, rows);
            preferred = suits ? next : preferred;
        }
    }
    *is_ripe = is_full || preferred != NULL;
    return preferred != NULL ? preferred : last;
}

/* Moves the leader and its mates, up to `last`, from the queue to a list of their own. */
static void take_batch(scheduler *queue, const job *last) {
    job *leader = queue->oldest;
    job *taken = NULL;
    for (job **link = &queue->oldest; taken != last;) {
        job *next = *link;
        if (next != leader && !can_merge(queue->form, leader, next)) {
            link = &next->next;
            continue;
        }
        *link = next->next;
        next->next = NULL;
        next->state = JOB_TAKEN;
        queue->waiting--;
        if (taken != NULL) {
            taken->next = next;
        }
        taken = next;
    }
}

static void wake_oldest(scheduler *queue) {
    if (queue->oldest != NULL && least_loaded(queue) != NULL) {
        pthread_cond_signal(&queue->oldest->wake);
    }
}

/* Runs the oldest job's batch, letting go of the lock meanwhile. */
static void lead(scheduler *queue, instance *chosen, const job *last) {
    job *leader = queue->oldest;
    take_batch(queue, last);
    runner with = {queue->form, queue->counters, chosen->place, chosen->idle[--chosen->idle_count]};
    chosen->place->running++;
    queue->turn++;
    wake_oldest(queue);
    pthread_mutex_unlock(&queue->lock);

    run_batch(&with, leader);

    pthread_mutex_lock(&queue->lock);
    chosen->place->running--;
    chosen->idle[chosen->idle_count++] = with.context;
    wake_oldest(queue);
    for (job *member = leader; member != NULL; member = member->next) {
        member->state = JOB_DONE;
        pthread_cond_signal(&member->wake);
    }
}

static job **link_to(scheduler *queue, const job *target) {
    job **link = &queue->oldest;
    while (*link != target) {
        link = &(*link)->next;
    }
    return link;
}

static int64_t earlier(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static void withdraw(scheduler *queue, job *work) {
    *link_to(queue, work) = work->next;
    queue->waiting--;
    wake_oldest(queue);
}

/* Waits, with the lock, until the job has left the queue. False if it did so without a run. */
static bool await_turn(scheduler *queue, job *work) {
    int64_t timeout = queue->timeout_ns;
    timeout = work->timeout_ns > 0 ? earlier(work->timeout_ns, timeout) : timeout;
    int64_t deadline = work->arrival + timeout;
    int64_t due = work->arrival + duration_ns((double)queue->batching->delay_us, NS_PER_US);
    int64_t next_check = work->arrival + CHECK_NS;
    while (work->state == JOB_QUEUED) {
        int64_t now = now_ns();
        if (now >= next_check) {
            if (work->from.has_left(work->from.user)) {
                withdraw(queue, work);
                return reject_as(HTTP_UNAVAILABLE, "the client closed its connection");
            }
            next_check = now + CHECK_NS;
        }
        int64_t until = earlier(deadline, next_check);
        instance *chosen = work == queue->oldest ? least_loaded(queue) : NULL;
        if (chosen != NULL) {
            bool is_ripe;
            const job *last = last_of_batch(queue, &is_ripe);
            if (is_ripe || now >= due || *queue->draining) {
                lead(queue, chosen, last);
                break;
            }
            until = earlier(until, due);
        }
        if (now >= deadline) {
            withdraw(queue, work);
            return reject_as(HTTP_UNAVAILABLE, "the request timed out after %g ms in the queue",
                             (double)timeout / NS_PER_MS);
        }
        struct timespec moment = as_timespec(until);
        pthread_cond_timedwait(&work->wake, &queue->lock, &moment);
    }
    return true;
}

static bool pass_through(scheduler *queue, job *work) {
    TRY(queue->waiting < queue->max_queue ||
        reject_as(HTTP_UNAVAILABLE, "the model is overloaded: its queue is full, at %lld requests",
                  (long long)queue->max_queue));
    *link_to(queue, NULL) = work;
    queue->waiting++;
    if (queue->batching->delay_us > 0) {
        wake_oldest(queue);
    }
    TRY(await_turn(queue, work));
    while (work->state != JOB_DONE) {
        pthread_cond_wait(&work->wake, &queue->lock);
    }
    return work->outcome != NULL || reject_as(work->failure.status, "%s", work->failure.cause);
}

bool schedule(scheduler *queue, job *work) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&work->wake, &attributes);
    pthread_condattr_destroy(&attributes);
    work->mergeable_rows = count_mergeable_rows(queue->form, work);
    work->arrival = now_ns();

    pthread_mutex_lock(&queue->lock);
    bool done = pass_through(queue, work);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_destroy(&work->wake);
    return done;
}
