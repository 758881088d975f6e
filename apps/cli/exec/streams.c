/* Each stream is a thread with a context and device buffers of its own. */
#include "exec/streams.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bindings.h"
#include "support/failure.h"
#include "support/measure.h"
#include "support/memory.h"
#include "support/tensor.h"
#include "support/text.h"

/* A run without an end keeps the times of its latest queries only. */
#define MOST_ENDLESS_QUERIES ((size_t)1 << 20)

static atomic_bool interrupted;

typedef struct race {
    const trtexec_options *theirs;
    double start;
    atomic_bool abandoned;
} race;

typedef struct stream {
    race *shared;
    size_t index;
    model own; /* borrows all but the context */
    bindings held;
    void *landing; /* where outputs are copied to */
    size_t landing_bytes;
    pthread_t thread;
    query *queries;
    size_t count;
    size_t warm_up_count;
    const char *failure;
} stream;

static bool copy_inputs(const stream *self) {
    for (size_t i = 0; i < self->own.info.input_count; i++) {
        const device_buffer *block = &self->held.inputs[i];
        TRY(accepted(snug_runtime_copy(self->own.runtime, block->memory, self->held.on_host[i].data,
                                       block->bytes, NULL)));
    }
    return true;
}

static bool copy_outputs(stream *self) {
    for (size_t i = 0; i < self->own.info.output_count; i++) {
        snug_tensor output;
        size_t bytes;
        TRY(accepted(snug_context_output(self->own.context, i, &output)));
        TRY(measure_tensor(&output, &bytes));
        if (bytes > self->landing_bytes) {
            self->landing = reallocate(self->landing, bytes, 1);
            self->landing_bytes = bytes;
        }
        TRY(accepted(
            snug_runtime_copy(self->own.runtime, self->landing, output.data, bytes, NULL)));
    }
    return true;
}

/* The enqueue is the call that launches the work. A run is one call, which also waits for it, so
 * the two are told apart only where a file asks for them. */
static bool run_and_time_enqueue(const stream *self, query *times) {
    snug_context *context = self->own.context;
    bool is_split =
        self->shared->theirs->export_times != NULL && self->shared->theirs->streams == 1;
    TRY(accepted(is_split ? snug_context_enqueue(context, NULL) : snug_context_run(context)));
    times->enqueued = now_ms() - self->shared->start;
    return !is_split || accepted(snug_context_wait(context));
}

static bool run_query(stream *self, query *times) {
    bool copies = !self->shared->theirs->no_transfers && !self->own.device.is_host;
    double origin = self->shared->start;
    *times = (query){.start = now_ms() - origin, .stream = self->index};
    TRY(!copies || copy_inputs(self));
    times->inputs_copied = copies ? now_ms() - origin : times->start;
    TRY(run_and_time_enqueue(self, times) || explain_refusal(&self->held));
    times->computed = now_ms() - origin;
    TRY(!copies || copy_outputs(self));
    times->end = copies ? now_ms() - origin : times->computed;
    return true;
}

static bool is_enough(const stream *self) {
    const trtexec_options *theirs = self->shared->theirs;
    if (theirs->duration == UNTIL_INTERRUPTED) {
        return interrupted && self->count > 0;
    }
    return self->count > 0 && (double)self->count >= theirs->iterations &&
           self->queries[self->count - 1].end - self->queries[0].start >= 1000 * theirs->duration;
}

static void *run_stream(void *user) {
    stream *self = user;
    for (size_t capacity = 0; !self->shared->abandoned && !is_enough(self);) {
        if (self->shared->theirs->duration == UNTIL_INTERRUPTED &&
            self->count == MOST_ENDLESS_QUERIES) {
            self->count /= 2;
            memmove(self->queries, self->queries + self->count, self->count * sizeof(query));
        }
        if (self->count == capacity) {
            capacity = 2 * capacity + 1;
            self->queries = reallocate(self->queries, capacity, sizeof *self->queries);
        }
        query *times = &self->queries[self->count];
        if (!run_query(self, times)) {
            self->failure = format("%s", latest_problem()->cause);
            self->shared->abandoned = true;
        } else if (times->start < self->shared->theirs->warm_up_ms) {
            self->warm_up_count++;
        } else {
            self->count++;
        }
    }
    return NULL;
}

static void note_interrupt(int number) {
    (void)number;
    interrupted = true;
}

static bool run_all(stream *streams, size_t count) {
    if (streams[0].shared->theirs->duration == UNTIL_INTERRUPTED) {
        struct sigaction action = {.sa_handler = note_interrupt,
                                   .sa_flags = SA_RESETHAND | SA_RESTART};
        sigaction(SIGINT, &action, NULL);
        fputs("[I] Running until Ctrl-C\n", stdout);
        fflush(stdout);
    }
    streams[0].shared->start = now_ms();
    size_t started = 0;
    int error = 0;
    while (started < count && error == 0) {
        error = pthread_create(&streams[started].thread, NULL, run_stream, &streams[started]);
        started += error == 0;
    }
    if (error != 0) {
        streams[0].shared->abandoned = true;
    }
    const char *failure = error != 0 ? strerror(error) : NULL;
    for (size_t i = 0; i < started; i++) {
        pthread_join(streams[i].thread, NULL);
        failure = failure != NULL ? failure : streams[i].failure;
    }
    return failure == NULL || fail("%s", failure);
}

static int compare_starts(const void *left, const void *right) {
    const query *first = left;
    const query *second = right;
    return (first->start > second->start) - (first->start < second->start);
}

static void merge_queries(const stream *streams, size_t count, trace *result) {
    for (size_t i = 0; i < count; i++) {
        result->count += streams[i].count;
        result->warm_up_count += streams[i].warm_up_count;
    }
    result->queries = keep(allocate(result->count, sizeof(query)));
    query *end = result->queries;
    for (size_t i = 0; i < count; i++) {
        end = mempcpy(end, streams[i].queries, streams[i].count * sizeof(query));
    }
    qsort(result->queries, result->count, sizeof(query), compare_starts);
}

static bool fetch_outputs(const model *own, trace *result) {
    result->outputs = keep(allocate(own->info.output_count, sizeof(snug_tensor)));
    for (size_t i = 0; i < own->info.output_count; i++) {
        snug_tensor *output = &result->outputs[i];
        size_t bytes;
        TRY(accepted(snug_context_output(own->context, i, output)));
        TRY(measure_tensor(output, &bytes));
        void *copy = keep(allocate(bytes, 1));
        TRY(accepted(snug_runtime_copy(own->runtime, copy, output->data, bytes, NULL)));
        output->data = copy;
    }
    return true;
}

static bool measure_streams(stream *streams, size_t count, request asked, trace *result) {
    const model *first = &streams[0].own;
    const trtexec_options *theirs = streams[0].shared->theirs;
    snug_engine_stats stats = SNUG_INIT(snug_engine_stats);
    TRY(tune_request(first, asked) && run_all(streams, count));
    merge_queries(streams, count, result);
    TRY(accepted(snug_engine_statistics(first->engine, &stats)));
    result->replays = stats.replays;
    TRY(accepted(snug_runtime_memory(first->runtime, &result->extras.memory)));
    TRY((!theirs->dump_output && theirs->export_output == NULL) || fetch_outputs(first, result));
    return (!theirs->dump_profile && theirs->export_profile == NULL) ||
           time_kernels(first, &result->extras);
}

bool run_streams(const model *loaded, const trtexec_options *theirs, const snug_tensor *files,
                 request asked, trace *result) {
    *result = (trace){.extras = {.asked = asked, .memory = SNUG_INIT(snug_memory)}};
    race shared = {.theirs = theirs};
    size_t count = (size_t)theirs->streams;
    stream *streams = allocate(count, sizeof *streams);
    size_t opened = 0;
    bool ready = true;
    while (ready && opened < count) {
        stream *next = &streams[opened];
        *next = (stream){.shared = &shared, .index = opened, .own = *loaded};
        ready = accepted(snug_context_create(loaded->engine, &next->own.context));
        opened += ready;
        const snug_tensor *inputs = next->index > 0 ? streams[0].held.on_host : files;
        ready = ready && bind_tensors(&next->own, inputs, asked, true, &next->held);
    }
    bool measured = ready && measure_streams(streams, count, asked, result);
    for (size_t i = 0; i < opened; i++) {
        release_bindings(&streams[i].own, &streams[i].held);
        snug_context_release(streams[i].own.context);
        free(streams[i].landing);
        free(streams[i].queries);
    }
    free(streams);
    return measured;
}
