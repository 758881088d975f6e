/* The process's first malloc_trim runs alone. This program has its own, which watches for that. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

#include "support/rig.h"

#define THREADS 4
#define PAUSES_IN_FIRST_CALL 100

static atomic_int calls;
static atomic_int calls_during_first;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's name is reserved */
int malloc_trim(size_t pad) {
    (void)pad;
    if (calls++ == 0) {
        for (int i = 0; i < PAUSES_IN_FIRST_CALL; i++) {
            pause_briefly();
        }
        calls_during_first = calls - 1;
    }
    return 0;
}

static void *trim(void *runtime) {
    snug_runtime_trim(runtime);
    return NULL;
}

static void the_first_trim_runs_alone(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    assert_int_equal(calls, 0);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, trim, runtime), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    assert_true(calls >= THREADS);
    assert_int_equal(calls_during_first, 0);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {ON_TEST_DEVICE(the_first_trim_runs_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
