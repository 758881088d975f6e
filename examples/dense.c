/* Runs one engine at two batch sizes. The model, dense.onnx, takes rows (a, b, c) as "x" and
 * gives rows (a + b + c, a - c) as "y", with zero in place of anything negative. */
#include <snug/snug.h>
#include <stdio.h>

static bool ok(snug_status status) {
    if (status != SNUG_OK) {
        fprintf(stderr, "%s\n", snug_last_error());
    }
    return status == SNUG_OK;
}

static bool run(snug_context *context, float *rows, int64_t row_count) {
    snug_tensor x = {.data = rows, .dtype = SNUG_FLOAT32, .shape = {2, {row_count, 3}}};
    snug_tensor y;
    if (!ok(snug_context_set_input(context, "x", &x)) || !ok(snug_context_run(context)) ||
        !ok(snug_context_output(context, 0, &y))) {
        return false;
    }
    const float *values = y.data;
    for (int64_t row = 0; row < y.shape.dims[0]; row++) {
        printf("(%g, %g)", values[2 * row], values[2 * row + 1]);
    }
    printf("\n");
    return true;
}

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: %s dense.onnx\n", arguments[0]);
        return 2;
    }
    float rows[] = {3, 2, 1, 4, 5, 6, 1, -8, -2};
    snug_runtime *runtime = NULL;
    snug_engine *engine = NULL;
    snug_context *context = NULL;
    bool done = ok(snug_runtime_create(NULL, &runtime)) &&
                ok(snug_engine_load(runtime, arguments[1], NULL, &engine)) &&
                ok(snug_context_create(engine, &context)) && run(context, rows, 1) &&
                run(context, rows, 3);
    snug_context_release(context);
    snug_engine_release(engine);
    snug_runtime_release(runtime);
    return done ? 0 : 1;
}
