/* Gathers a batch's inputs, runs it, and shares its outputs out by rows. */
#include "models/batch.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/tensors.h"

struct results {
    atomic_int references;
    problem refusal; /* of the allocator, which may run on another thread */
    size_t count;
    struct result {
        buffer memory;
        snug_tensor tensor;
    } items[];
};

void release_results(results *outcome) {
    if (outcome != NULL && atomic_fetch_sub(&outcome->references, 1) == 1) {
        for (size_t i = 0; i < outcome->count; i++) {
            buffer_release(&outcome->items[i].memory);
        }
        free(outcome);
    }
}

snug_tensor job_output(const job *done, const port *output) {
    snug_tensor tensor = done->outcome->items[output->index].tensor;
    if (done->first_row >= 0) {
        size_t row_bytes = bytes_of(&tensor) / (size_t)tensor.shape.dims[0];
        tensor.data = (char *)tensor.data + row_bytes * (size_t)done->first_row;
        tensor.shape.dims[0] = done->mergeable_rows;
    }
    return tensor;
}

static bool allocate_output(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    results *outcome = user;
    struct result *result = &outcome->items[index];
    if (!buffer_reserve(&result->memory, bytes)) {
        outcome->refusal = *latest_problem();
        return false;
    }
    tensor->data = result->memory.data;
    tensor->location = SNUG_HOST;
    result->tensor = *tensor;
    return true;
}

/* `gathered` has a buffer for each input, or is NULL for a job that runs alone. */
static bool bind_inputs(const runner *with, const job *first, int64_t rows, buffer *gathered) {
    for (size_t i = 0; i < with->form->inputs.count; i++) {
        snug_tensor tensor = first->inputs[i];
        if (gathered != NULL) {
            tensor.shape.dims[0] = rows;
            TRY(buffer_reserve(&gathered[i], bytes_of(&tensor)));
            for (const job *member = first; member != NULL; member = member->next) {
                buffer_add(&gathered[i], member->inputs[i].data, bytes_of(&member->inputs[i]));
            }
            tensor.data = gathered[i].data;
        }
        TRY(accepted(snug_context_set_input(with->context, with->form->inputs.items[i].engine_name,
                                            &tensor)));
    }
    return true;
}

/* On the CPU every thread that runs a model keeps a team of helper threads, so the runtime's few
 * threads do it. A GPU is driven from this one, which saves two hand-offs. */
static bool execute(const runner *with, results *outcome) {
    snug_context_set_output_allocator(with->context, allocate_output, outcome);
    bool done = with->place->info.is_host
                    ? accepted(snug_context_submit(with->context, NULL, NULL)) &&
                          accepted(snug_context_wait(with->context))
                    : accepted_on(with->place, snug_context_run(with->context));
    return done || (outcome->refusal.status != 0 &&
                    reject_as(outcome->refusal.status, "an output: %s", outcome->refusal.cause));
}

static bool check_rows(const results *outcome, int64_t rows) {
    for (size_t i = 0; i < outcome->count; i++) {
        const snug_shape *shape = &outcome->items[i].tensor.shape;
        TRY(shape->rank > 0 && shape->dims[0] == rows);
    }
    return true;
}

/* Runs the jobs from `first` up to `end`, which is the next one or NULL. */
static bool run_jobs(const runner *with, job *first, const job *end, buffer *gathered) {
    int64_t rows = 0;
    int64_t counted_rows = 0;
    for (job *member = first; member != end; member = member->next) {
        member->first_row = gathered != NULL ? rows : -1;
        rows += member->mergeable_rows;
        counted_rows += member->rows;
    }
    size_t count = with->form->engine_output_count;
    results *outcome = calloc(1, sizeof *outcome + count * sizeof *outcome->items);
    TRY(obtained(outcome));
    outcome->references = 1;
    outcome->count = count;

    int64_t start = now_ns();
    bool done = bind_inputs(with, first, rows, gathered);
    int64_t bound = now_ns();
    done = done && execute(with, outcome) && (gathered == NULL || check_rows(outcome, rows));
    int64_t finish = now_ns();
    for (job *member = first; done && member != end; member = member->next) {
        outcome->references++;
        member->outcome = outcome;
        member->phase_ns[PHASE_QUEUE] = start - member->arrival;
        member->phase_ns[PHASE_INPUT] = bound - start;
        member->phase_ns[PHASE_INFER] = finish - bound;
    }
    if (done) {
        count_run(with->counters, counted_rows, first->phase_ns);
    }
    release_results(outcome);
    return done;
}

static bool run_merged(const runner *with, job *first) {
    size_t count = with->form->inputs.count;
    buffer *gathered = calloc(count, sizeof *gathered);
    TRY(gathered != NULL);
    bool done = run_jobs(with, first, NULL, gathered);
    for (size_t i = 0; i < count; i++) {
        buffer_release(&gathered[i]);
    }
    free(gathered);
    return done;
}

void run_batch(const runner *with, job *first) {
    if (first->next != NULL && run_merged(with, first)) {
        return;
    }
    /* A batch that failed does not say whose fault it was. */
    for (job *member = first; member != NULL; member = member->next) {
        if (!run_jobs(with, member, member->next, NULL)) {
            member->failure = *latest_problem();
        }
    }
}
