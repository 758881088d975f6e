/* Admits requests, gives them contexts and devices, and times them out. */
#include "core/scheduler.h"

#include <stdlib.h>

#include "support/clock.h"
#include "support/host_pool.h"

/* One batch is gathered and another copied while a third computes. */
#define RUNS_PER_GPU_INSTANCE 3

/* A request overtakes one that has at least this many times its bytes. */
#define OVERTAKING_RATIO 4

/* A waiting request looks this often whether its client has gone or the server is draining. */
#define CHECK_NS (100 * NS_PER_MS)

/* Where a batch could run now. */
typedef struct opening {
    instance *target;
    run_slot *slot;
    batch_choice batch;
} opening;

static int64_t earlier(int64_t a, int64_t b) {
    return a < b ? a : b;
}

bool add_contexts(instance *target) {
    size_t count =
        (size_t)target->count * (target->place->info.is_host ? 1 : RUNS_PER_GPU_INSTANCE) + 1;
    target->slots = calloc(count, sizeof *target->slots);
    TRY(obtained(target->slots));
    for (; target->slot_count < count; target->slot_count++) {
        snug_context **context = &target->slots[target->slot_count].context;
        TRY(accepted_on(target->place, snug_context_create(target->engine, context)));
    }
    return true;
}

void release_instance(instance *target) {
    for (size_t i = 0; i < target->slot_count; i++) {
        snug_context_release(target->slots[i].context);
    }
    free(target->slots);
    snug_engine_release(target->engine);
}

/* ---- Who runs next ---- */

static run_slot *overtaking_slot(const instance *target) {
    return &target->slots[target->slot_count - 1];
}

/* For the first in the queue: a free context of the device that runs the least. Ties take turns. */
static opening find_regular_opening(const scheduler *queue) {
    opening best = {.batch = {.leader = queue->waiting.first, .most_cost = SIZE_MAX}};
    for (size_t i = 0; i < queue->instance_count; i++) {
        instance *next = &queue->instances[(queue->turn + i) % queue->instance_count];
        run_slot *slot = next->slots;
        while (slot < overtaking_slot(next) && slot->is_busy) {
            slot++;
        }
        if (slot < overtaking_slot(next) &&
            (best.slot == NULL || next->place->running < best.target->place->running)) {
            best.target = next;
            best.slot = slot;
        }
    }
    return best;
}

static batch_choice find_overtaker(const scheduler *queue, const instance *target) {
    size_t largest = 0;
    int64_t lowest_level = 0;
    for (const run_slot *slot = target->slots; slot < overtaking_slot(target); slot++) {
        largest = slot->cost > largest ? slot->cost : largest;
        lowest_level = slot->level > lowest_level ? slot->level : lowest_level;
    }
    job *first = queue->waiting.first;
    if (first->level < lowest_level) {
        return (batch_choice){.leader = first, .most_cost = SIZE_MAX};
    }
    job *smallest = first;
    for (job *next = first; next != NULL && next->level == first->level; next = next->next) {
        smallest = next->cost < smallest->cost ? next : smallest;
    }
    size_t most = largest / OVERTAKING_RATIO;
    bool overtakes = largest > 0 && smallest->cost <= most && smallest->level == lowest_level;
    return (batch_choice){.leader = overtakes ? smallest : NULL, .most_cost = most};
}

/* The slot is NULL if nothing can run. */
static opening find_opening(const scheduler *queue) {
    if (queue->waiting.first == NULL) {
        return (opening){0};
    }
    opening found = find_regular_opening(queue);
    for (size_t i = 0; i < queue->instance_count && found.slot == NULL; i++) {
        instance *next = &queue->instances[i];
        if (!overtaking_slot(next)->is_busy) {
            batch_choice batch = find_overtaker(queue, next);
            found = (opening){next, batch.leader != NULL ? overtaking_slot(next) : NULL, batch};
        }
    }
    return found;
}

static void wake_next_leader(const scheduler *queue) {
    opening next = find_opening(queue);
    if (next.slot != NULL) {
        pthread_cond_signal(&next.batch.leader->wake);
    }
}

/* ---- Running a batch ---- */

static bool reject_late(const job *work) {
    int64_t allowed =
        work->deadline == work->latest ? work->latest - work->arrival : work->timeout_ns;
    return reject_as(PROBLEM_TIMED_OUT, "the request timed out after %g ms in the queue",
                     (double)(allowed > 0 ? allowed : 0) / NS_PER_MS);
}

static bool reject_abandoned(void) {
    return reject_as(PROBLEM_CANCELLED, "the client closed its connection");
}

/* A client that only closes its sending half looks like one that has gone, so it gets a moment. */
static bool has_left(const job *work) {
    return work->from.has_left != NULL && now_ns() >= work->arrival + CHECK_NS &&
           work->from.has_left(work->from.user);
}

bool is_still_wanted(const job *work) {
    TRY(!has_left(work) || reject_abandoned());
    return now_ns() < work->deadline || reject_late(work);
}

static bool is_wanted(const batch_member *member) {
    return is_still_wanted((const job *)member);
}

static bool have_all_left(void *members) {
    for (const batch_member *member = members; member != NULL; member = member->next) {
        TRY(has_left((const job *)member));
    }
    return true;
}

/* Gives the context the batch's earliest deadline and its leader's priority. */
static bool prepare_context(const batch_runner *with, batch_member *members, int64_t now) {
    const scheduler *queue = with->user;
    int64_t deadline = ((const job *)members)->deadline;
    for (const batch_member *member = members->next; member != NULL; member = member->next) {
        deadline = earlier(deadline, ((const job *)member)->deadline);
    }
    double seconds = (double)(deadline > now ? deadline - now : 1) / NS_PER_S;
    int64_t priority = queue->rules.config->default_level - ((const job *)members)->level;
    return accepted(snug_context_set_timeout(with->context, deadline < INT64_MAX ? seconds : 0)) &&
           accepted(snug_context_set_priority(with->context, (int32_t)priority)) &&
           accepted(snug_context_set_cancel_check(with->context, have_all_left, members));
}

/* On the CPU every thread that runs a model keeps a team of helper threads, so the runtime's few
 * threads do it. A GPU is driven from this one, which saves two hand-offs. */
static snug_status run_on_device(const batch_runner *with) {
    if (!with->place->info.is_host) {
        return snug_context_run(with->context);
    }
    snug_status status = snug_context_submit(with->context, NULL, NULL);
    return status == SNUG_OK ? snug_context_wait(with->context) : status;
}

/* The runtime's timeout also stops a run between segments, but a queue's is only for waiting. So a
 * run that was stopped while it mostly computed is granted another try, with only its client's
 * deadline. */
static bool run_context(const batch_runner *with, batch_member *members) {
    int64_t start = now_ns();
    TRY(prepare_context(with, members, start));
    snug_status status = run_on_device(with);
    bool done = accepted_on(with->place, status);
    int64_t waited = duration_ns(snug_context_waited(with->context), NS_PER_S);
    bool was_computing = status == SNUG_DEADLINE_EXCEEDED && 2 * waited < now_ns() - start;
    for (batch_member *member = members; member != NULL; member = member->next) {
        job *work = (job *)member;
        work->waited_ns = waited;
        if (was_computing && start + waited < work->deadline) {
            work->deadline = work->latest > 0 ? work->latest : INT64_MAX;
        }
    }
    return done;
}

static void count_batch(const batch_runner *with, const batch_member *members) {
    const scheduler *queue = with->user;
    int64_t rows = 0;
    for (const batch_member *member = members; member != NULL; member = member->next) {
        job *work = (job *)member;
        rows += work->counted_rows;
        work->phase_ns[PHASE_QUEUE] =
            member->times.began - work->arrival + work->waited_ns - work->decoding_ns;
        work->phase_ns[PHASE_INPUT] =
            member->times.gathered - member->times.began + work->decoding_ns;
        work->phase_ns[PHASE_INFER] = member->times.ran - member->times.gathered - work->waited_ns;
    }
    count_run(queue->counters, rows, ((const job *)members)->phase_ns);
}

static void finish_job(const batch_runner *with, batch_member *member) {
    scheduler *queue = with->user;
    job *work = (job *)member;
    pthread_mutex_lock(&queue->lock);
    work->state = JOB_DONE;
    pthread_cond_signal(&work->wake);
    pthread_mutex_unlock(&queue->lock);
}

static const batch_host server_host = {is_wanted, run_context, NULL, count_batch, finish_job};

static void count_nothing(const batch_runner *with, const batch_member *members) {
    (void)with;
    (void)members;
}

static void keep_outcome(const batch_runner *with, batch_member *member) {
    (void)with;
    (void)member;
}

bool run_unqueued(scheduler *queue, const instance *target, job *work) {
    static const batch_host idle_host = {NULL, run_context, NULL, count_nothing, keep_outcome};
    run_batch(&(batch_runner){&idle_host, queue, queue->rules.form, target->place,
                              target->slots->context},
              &work->member);
    TRY(work->member.outcome != NULL || reject_again(&work->member.failure));
    release_results(work->member.outcome);
    work->member.outcome = NULL;
    return true;
}

/* Runs the batch, letting go of the lock meanwhile. */
static void lead(scheduler *queue, const opening *chosen) {
    job *leader = chosen->batch.leader;
    device *place = chosen->target->place;
    *chosen->slot = (run_slot){chosen->slot->context, true, leader->cost, leader->level};
    take_batch(&queue->rules, &chosen->batch, &queue->waiting);
    place->running++;
    queue->turn++;
    wake_next_leader(queue);
    pthread_mutex_unlock(&queue->lock);

    run_batch(&(batch_runner){&server_host, queue, queue->rules.form, place, chosen->slot->context},
              &leader->member);

    pthread_mutex_lock(&queue->lock);
    place->running--;
    chosen->slot->is_busy = false;
    wake_next_leader(queue);
}

/* ---- Waiting ---- */

/* Runs the job's batch if it can leave now. Otherwise gives the moment to try again by itself. */
static int64_t try_to_lead(scheduler *queue, job *work, int64_t now) {
    opening chosen = find_opening(queue);
    if (chosen.slot == NULL || chosen.batch.leader != work) {
        return INT64_MAX;
    }
    int64_t due = work->arrival + duration_ns((double)queue->rules.config->delay_us, NS_PER_US);
    choose_batch(&queue->rules, &chosen.batch);
    if (chosen.batch.is_ripe || now >= due || queue->host->draining) {
        lead(queue, &chosen);
    }
    return due;
}

static void withdraw(scheduler *queue, job *work) {
    remove_job(&queue->waiting, work);
    wake_next_leader(queue);
}

static void demote(scheduler *queue, job *work) {
    remove_job(&queue->waiting, work);
    work->is_late = true;
    work->demotion = INT64_MAX;
    enqueue_job(&queue->waiting, work);
    wake_next_leader(queue);
}

/* Waits, with the lock, until the job has left the queue. False if it did so without a run. */
static bool await_turn(scheduler *queue, job *work) {
    for (int64_t next_check = work->arrival + CHECK_NS; work->state == JOB_QUEUED;) {
        int64_t now = now_ns();
        if (now >= next_check) {
            if (has_left(work)) {
                withdraw(queue, work);
                return reject_abandoned();
            }
            next_check = now + CHECK_NS;
        }
        if (now >= work->demotion) {
            demote(queue, work);
        }
        int64_t until = try_to_lead(queue, work, now);
        if (work->state != JOB_QUEUED) {
            break;
        }
        if (now >= work->deadline) {
            withdraw(queue, work);
            return reject_late(work);
        }
        until = earlier(earlier(until, next_check), earlier(work->deadline, work->demotion));
        struct timespec moment = as_timespec(until);
        pthread_cond_timedwait(&work->wake, &queue->lock, &moment);
    }
    return true;
}

static bool pass_through(scheduler *queue, job *work, int64_t most_waiting) {
    TRY(queue->waiting.length < most_waiting ||
        count_at_level(&queue->waiting, work->level) < most_waiting ||
        reject_as(PROBLEM_UNAVAILABLE,
                  "the model is overloaded: its queue is full, at %lld requests",
                  (long long)most_waiting));
    enqueue_job(&queue->waiting, work);
    wake_next_leader(queue);
    TRY(await_turn(queue, work));
    while (work->state != JOB_DONE) {
        pthread_cond_wait(&work->wake, &queue->lock);
    }
    return work->member.outcome != NULL || reject_again(&work->member.failure);
}

/* ---- Admission ---- */

queue_policy policy_in_force(const scheduler *queue, int64_t level) {
    const server_options *options = queue->host->options;
    queue_policy policy = *policy_for_level(queue->rules.config, level);
    policy.max_size = policy.max_size > 0 ? policy.max_size : options->max_queue;
    if (policy.timeout_us == 0 && !policy.delays) {
        policy.timeout_us = duration_ns(options->queue_timeout, NS_PER_S) / NS_PER_US;
    }
    return policy;
}

/* A request may shorten its policy's timeout. One that only delays still ends at the server's. */
static void set_deadlines(const scheduler *queue, const queue_policy *policy, job *work) {
    int64_t timeout =
        policy->timeout_us > 0 ? duration_ns((double)policy->timeout_us, NS_PER_US) : LONGEST_WAIT;
    if (work->timeout_ns > 0 && policy->allows_override) {
        timeout = earlier(work->timeout_ns, timeout);
    }
    work->demotion = policy->delays ? work->arrival + timeout : INT64_MAX;
    work->timeout_ns =
        policy->delays ? duration_ns(queue->host->options->queue_timeout, NS_PER_S) : timeout;
    work->deadline = work->arrival + work->timeout_ns;
    work->deadline = work->latest > 0 ? earlier(work->latest, work->deadline) : work->deadline;
}

static void measure_job(const batch_rules *rules, job *work) {
    const batch_input *inputs = work->member.inputs;
    int64_t rows = count_mergeable_rows(rules->form, inputs);
    work->member.rows = rows < rules->most_rows ? rows : 0;
    for (size_t i = 0; i < rules->form->inputs.count; i++) {
        for (size_t j = 0; j < inputs[i].piece_count; j++) {
            work->cost += inputs[i].pieces[j].bytes;
        }
    }
}

void admit_job(const scheduler *queue, job *work) {
    const batching_config *config = queue->rules.config;
    bool has_level = work->priority > 0 && work->priority <= config->priority_levels;
    work->level = has_level ? work->priority : config->default_level;
    work->arrival = now_ns();
    queue_policy policy = policy_in_force(queue, work->level);
    set_deadlines(queue, &policy, work);
}

bool schedule(scheduler *queue, job *work) {
    measure_job(&queue->rules, work);
    init_monotonic_condition(&work->wake);
    work->member.held = pool_swap_held(0);
    pthread_mutex_lock(&queue->lock);
    bool done = pass_through(queue, work, policy_in_force(queue, work->level).max_size);
    pthread_mutex_unlock(&queue->lock);
    pool_swap_held(work->member.held);
    pthread_cond_destroy(&work->wake);
    return done;
}
