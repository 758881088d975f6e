/* Submitted requests, which run on the runtime's threads. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "support/rig.h"

typedef struct ticket {
    request work;
    pthread_t submitter;
    int repeats;
    snug_status status;
    atomic_int completions;
} ticket;

static void complete(void *user, snug_status status) {
    ticket *self = user;
    assert_false(pthread_equal(pthread_self(), self->submitter));
    self->status = status;
    if (status == SNUG_OK) {
        request_check(&self->work);
    } else {
        assert_non_null(strstr(snug_last_error(), "index"));
    }
    if (++self->completions < self->repeats) {
        assert_ok(snug_context_submit(self->work.context, complete, self));
    }
}

static void submit(ticket *self, request work, int repeats) {
    *self = (ticket){.work = work, .submitter = pthread_self(), .repeats = repeats};
    assert_ok(snug_context_submit(self->work.context, complete, self));
}

static void submit_returns_while_its_request_cannot_start(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.lanes = 1});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request stalled = request_create(&model, 2, 1);
    request_move(&stalled);
    snug_stream stream = create_held_stream(runtime);
    assert_ok(snug_context_enqueue(stalled.context, stream));
    ticket tickets[3];
    for (int i = 0; i < 3; i++) {
        submit(&tickets[i], request_create(&model, 1 + i, 1), 1);
        snug_context *context = tickets[i].work.context;
        assert_false(snug_context_done(context) || snug_context_inputs_consumed(context));
        assert_fails(snug_context_run(context), SNUG_INVALID_ARGUMENT, "busy");
        assert_fails(snug_context_submit(context, NULL, NULL), SNUG_INVALID_ARGUMENT, "busy");
    }
    finish_stream(runtime, stream);
    for (int i = 0; i < 3; i++) {
        snug_context_release(tickets[i].work.context);
        assert_int_equal(tickets[i].completions, 1);
        tickets[i].work.context = NULL;
        request_release(&tickets[i].work);
    }
    request_release(&stalled);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void completions_may_submit_again_and_a_failure_stays_its_own(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.lanes = 3});
    const snug_engine_options options = {sizeof options, .deferred = true};
    ladder model = load_ladder(runtime, 2, 1, &options);
    ticket tickets[12];
    for (int i = 0; i < 12; i++) {
        request work = request_create(&model, 1 + i % 2, (uint64_t)i);
        work.picks[0] = i == 5 ? model.table_rows : work.picks[0];
        submit(&tickets[i], work, 8);
    }
    for (int i = 0; i < 12; i++) {
        snug_status expected = i == 5 ? SNUG_INVALID_ARGUMENT : SNUG_OK;
        assert_fails(snug_context_wait(tickets[i].work.context), expected, i == 5 ? "index" : "");
        assert_int_equal(tickets[i].completions, 8);
        assert_int_equal(tickets[i].status, expected);
        request_release(&tickets[i].work);
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void release_everything(void *user, snug_status status) {
    ticket *self = user;
    assert_ok(status);
    request_check(&self->work);
    request_release(&self->work);
    self->completions++;
}

static void a_completion_may_release_the_runtime(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    ticket tickets[4];
    for (int i = 0; i < 4; i++) {
        tickets[i] = (ticket){.work = request_create(&model, 2, 1)};
    }
    snug_engine_release(model.engine);
    snug_runtime_release(runtime);
    for (int i = 0; i < 4; i++) {
        assert_ok(snug_context_submit(tickets[i].work.context, release_everything, &tickets[i]));
    }
    for (int i = 0; i < 4; i++) {
        while (tickets[i].completions == 0) {
            pause_briefly();
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_TEST_DEVICE(a_completion_may_release_the_runtime),
        ON_TEST_DEVICE(submit_returns_while_its_request_cannot_start),
        ON_TEST_DEVICE(completions_may_submit_again_and_a_failure_stays_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
