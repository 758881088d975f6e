/* Takes a model through import, the passes and the planner, by the public interface. */
#include "exercise.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VARYING_SIZE 4

void report_finding(const char *expected) {
    fprintf(stderr, "finding: expected %s (latest message: %s)\n", expected, snug_last_error());
    abort();
}

static bool accepted(snug_status status) {
    const char *message = snug_last_error();
    require(status != SNUG_INTERNAL_ERROR, "no internal error");
    require(status == SNUG_OK || (message[0] != '\0' && strchr(message, '\n') == NULL),
            "a message of one line");
    return status == SNUG_OK;
}

snug_runtime *fuzz_runtime(void) {
    static snug_runtime *runtime;
    if (runtime == NULL) {
        snug_runtime_options options = SNUG_INIT(snug_runtime_options);
        options.device = "test";
        options.no_cache = true;
        require(snug_runtime_create(&options, &runtime) == SNUG_OK, "the test device");
    }
    return runtime;
}

static snug_named_shape shape_for(const snug_engine *engine, size_t input) {
    snug_port port = SNUG_INIT(snug_port);
    require(snug_engine_input(engine, input, &port) == SNUG_OK, "an input's description");
    snug_named_shape named = {port.name, port.shape};
    named.shape.rank = port.shape.rank < 0 ? 0 : port.shape.rank;
    for (int axis = 0; axis < named.shape.rank; axis++) {
        named.shape.dims[axis] = port.shape.dims[axis] < 0 ? VARYING_SIZE : port.shape.dims[axis];
    }
    return named;
}

static void plan_request(snug_engine *engine, size_t input_count) {
    snug_named_shape *shapes = calloc(input_count + 1, sizeof *shapes);
    require(shapes != NULL, "memory for the shapes");
    for (size_t i = 0; i < input_count; i++) {
        shapes[i] = shape_for(engine, i);
    }
    snug_plan_report *report = NULL;
    if (accepted(snug_engine_plan_report(engine, shapes, input_count, &report))) {
        snug_free(report);
    }
    free(shapes);
}

void exercise_model(const uint8_t *bytes, size_t size, snug_precision precision) {
    snug_engine_options options = SNUG_INIT(snug_engine_options);
    options.precision = precision;
    options.no_tuning = true;
    snug_engine *engine = NULL;
    if (!accepted(snug_engine_load_memory(fuzz_runtime(), bytes, size, &options, &engine))) {
        return;
    }
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    require(snug_engine_describe(engine, &info) == SNUG_OK, "the engine's description");
    for (size_t i = 0; i < info.output_count; i++) {
        snug_port port = SNUG_INIT(snug_port);
        require(snug_engine_output(engine, i, &port) == SNUG_OK, "an output's description");
    }
    char *text = NULL;
    if (accepted(snug_engine_dump(engine, &text))) {
        snug_free(text);
    }
    plan_request(engine, info.input_count);
    snug_engine_release(engine);
}
