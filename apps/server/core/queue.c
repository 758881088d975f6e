/* Orders waiting requests, and picks those that share a run. */
#include "core/queue.h"

/* Inputs of this size fill a device by themselves, so merging more would only cost memory. */
#define MAX_BATCH_BYTES ((size_t)32 << 20)

static bool goes_before(const job *a, const job *b) {
    return a->level != b->level ? a->level < b->level : !a->is_late && b->is_late;
}

void enqueue_job(job_queue *queue, job *work) {
    job **link = &queue->first;
    while (*link != NULL && !goes_before(work, *link)) {
        link = &(*link)->next;
    }
    work->next = *link;
    *link = work;
    queue->length++;
}

void remove_job(job_queue *queue, job *work) {
    job **link = &queue->first;
    while (*link != work) {
        link = &(*link)->next;
    }
    *link = work->next;
    queue->length--;
}

int64_t count_at_level(const job_queue *queue, int64_t level) {
    int64_t count = 0;
    for (const job *work = queue->first; work != NULL; work = work->next) {
        count += work->level == level;
    }
    return count;
}

static bool joins(const batch_rules *rules, const batch_choice *choice, const job *work) {
    return work == choice->leader ||
           (work->cost <= choice->most_cost &&
            can_merge(rules->form, &choice->leader->member, &work->member));
}

/* Each batch size is a shape to plan and tune, so where the config has no wishes, batches keep to
 * 1, 2, 3, 4, 6, 8, 12, 16... The rest of the queue leads the next batch. */
static bool is_preferred(const batching_config *config, int64_t rows) {
    if (config->preferred_sizes.count > 0 || config->delay_us > 0) {
        return integers_include(&config->preferred_sizes, rows);
    }
    int64_t odd_part = rows / (rows & -rows);
    return odd_part <= 3;
}

void choose_batch(const batch_rules *rules, batch_choice *choice) {
    job *last = choice->leader;
    job *preferred = NULL;
    int64_t rows = 0;
    size_t bytes = 0;
    bool is_full = choice->leader->member.rows == 0;
    for (job *next = choice->leader; next != NULL && !is_full; next = next->next) {
        if (!joins(rules, choice, next)) {
            continue;
        }
        rows += next->member.rows;
        bytes += next->cost;
        is_full = rows >= rules->most_rows || bytes > MAX_BATCH_BYTES;
        if (rows <= rules->most_rows && bytes <= MAX_BATCH_BYTES) {
            last = next;
            bool suits = rows == rules->most_rows || is_preferred(rules->config, rows);
            preferred = suits ? next : preferred;
        }
    }
    choice->is_ripe = is_full || preferred != NULL;
    choice->last = preferred != NULL ? preferred : last;
}

void take_batch(const batch_rules *rules, const batch_choice *choice, job_queue *queue) {
    job *previous = NULL;
    for (job *work = choice->leader, *next; previous != choice->last; work = next) {
        next = work->next;
        if (joins(rules, choice, work)) {
            remove_job(queue, work);
            work->state = JOB_TAKEN;
            if (previous != NULL) {
                previous->member.next = &work->member;
            }
            previous = work;
        }
    }
}
