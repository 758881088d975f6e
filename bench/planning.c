/* Measures what planning costs at sizes that an engine has never seen.
 *
 *     bench_planning MODEL DEVICE SHORTEST LONGEST MULTIPLE [REQUESTS]
 *
 * The model takes one picture, whose sides are drawn from the multiples of MULTIPLE between
 * SHORTEST and LONGEST. A request's time covers making and releasing all of its plans, and no
 * launch. Where sizes depend on data, a run on the CPU first finds the values that the planner will
 * be given. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "plan/plan.h"
#include "runtime/engine/modules.h"
#include "store/source.h"

typedef struct planned_model {
    sn_program *program;
    sn_planner *planner;
    bool *staged; /* true for each port */
} planned_model;

typedef struct picture_request {
    snug_shape shape;
    SN_VECTOR(char) reads; /* of all its segments, end to end */
    size_t steps;
    size_t segments;
    double seconds;
    double excess; /* of its scratch over its live bytes */
} picture_request;

static void require(snug_status status) {
    if (status != SNUG_OK) {
        fprintf(stderr, "bench_planning: %s\n", snug_last_error());
        exit(1); /* NOLINT(concurrency-mt-unsafe): there is one thread */
    }
}

static void *allocate(size_t count, size_t item_size) {
    void *memory = sn_alloc(count, item_size);
    require(memory != NULL ? SNUG_OK : sn_fail_host_memory());
    return memory;
}

static planned_model load(const char *path, const char *device) {
    sn_opened_device opened = {0};
    sn_source *source = NULL;
    sn_model *model = NULL;
    planned_model loaded = {0};
    const sn_program_options options = {.precision = SNUG_PRECISION_FP16};
    require(sn_open_device(&(snug_runtime_options){.device = device}, &opened));
    require(sn_source_open(path, false, &source));
    require(sn_source_import(source, &model));
    sn_source_release(source);
    const sn_graph *graph = model->main;
    require(graph->inputs.count == 1 && graph->inputs.items[0]->type.rank == 4
                ? SNUG_OK
                : sn_fail(SNUG_INVALID_ARGUMENT, "the model must take one picture"));
    require(sn_program_create(opened.device, model, &options, &loaded.program));
    require(sn_program_optimise(loaded.program, &options));
    require(sn_program_lower(loaded.program, NULL, NULL));
    require(sn_planner_create(loaded.program, &loaded.planner));
    loaded.staged = allocate(1 + graph->outputs.count, sizeof(bool));
    memset(loaded.staged, true, 1 + graph->outputs.count);
    return loaded;
}

static sn_plan *plan_first(const planned_model *model, const snug_shape *shape) {
    const sn_request request = {shape, model->staged, model->staged + 1, SN_EFFORT_QUICK, {0}};
    sn_plan *plan = NULL;
    require(sn_plan_first(model->planner, &request, &plan));
    return plan;
}

/* Releases `plan`. */
static sn_plan *plan_next(sn_plan *plan, const char *reads) {
    sn_plan *next = NULL;
    require(plan->read_count > 0 ? sn_plan_next(plan, reads, SN_EFFORT_QUICK, &next) : SNUG_OK);
    sn_plan_release(plan);
    return next;
}

/* Waves at several scales, in [0, 1]. */
static void paint(float *pixels, const snug_shape *shape) {
    int64_t width = shape->dims[3];
    for (int64_t channel = 0; channel < shape->dims[1]; channel++) {
        double phase = 100 * drand48();
        for (int64_t at = 0; at < shape->dims[2] * width; at++) {
            ldiv_t place = ldiv(at, width);
            double x = (double)place.rem + phase;
            double y = (double)place.quot + phase;
            *pixels++ = (float)(0.5 + 0.3 * sin(x / 47 + 2 * sin(y / 31)) + 0.2 * sin(x * y / 400));
        }
    }
}

static void find_reads(const planned_model *on_cpu, picture_request *request) {
    sn_device *device = on_cpu->program->device;
    int32_t fault = 0;
    char *bases[] = {on_cpu->program->image, NULL};
    const sn_frame frame = {.device = device, .bases = bases, .fault = &fault};
    size_t held = 0;
    for (sn_plan *plan = plan_first(on_cpu, &request->shape); plan != NULL;) {
        if (held == 0 || plan->scratch_size > held) {
            char *larger = sn_alloc_bytes(plan->scratch_size);
            require(larger != NULL ? SNUG_OK : sn_fail_host_memory());
            memcpy(larger, held > 0 ? bases[SN_SPACE_SCRATCH] : "", held);
            sn_free(bases[SN_SPACE_SCRATCH]);
            bases[SN_SPACE_SCRATCH] = larger;
            held = plan->scratch_size;
        }
        if (plan->inputs != NULL) {
            paint((float *)(bases[SN_SPACE_SCRATCH] + plan->inputs->offset), &request->shape);
        }
        for (size_t i = 0; i < plan->step_count; i++) {
            require(sn_step_launch(&plan->steps[i], &frame));
        }
        size_t start = request->reads.count;
        require(sn_vector_reserve(&request->reads, start + plan->read_size + 1));
        for (size_t i = 0; i < plan->read_count; i++) {
            const sn_plan_tensor *read = &plan->reads[i];
            memcpy(request->reads.items + request->reads.count, bases[read->space] + read->offset,
                   read->size);
            request->reads.count += read->size;
        }
        plan = plan_next(plan, request->reads.items + start);
    }
    sn_free(bases[SN_SPACE_SCRATCH]);
}

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void measure(const planned_model *model, picture_request *request) {
    size_t scratch = 0;
    size_t live = 1;
    size_t done = 0;
    double start = thread_seconds();
    for (sn_plan *plan = plan_first(model, &request->shape); plan != NULL; request->segments++) {
        size_t size = plan->read_size;
        require(done + size <= request->reads.count
                    ? SNUG_OK
                    : sn_fail(SNUG_UNSUPPORTED, "the CPU cuts this model at other places"));
        request->steps += plan->step_count;
        scratch = SN_MAX(scratch, plan->scratch_size);
        live = SN_MAX(live, plan->live_size);
        plan = plan_next(plan, size > 0 ? request->reads.items + done : "");
        done += size;
    }
    request->seconds = thread_seconds() - start;
    request->excess = (double)scratch / (double)live - 1;
}

static int quicker_first(const void *left, const void *right) {
    const picture_request *a = left;
    const picture_request *b = right;
    return (a->seconds > b->seconds) - (a->seconds < b->seconds);
}

static void report(picture_request *requests, size_t count) {
    double first = requests[0].seconds;
    double excess = 0;
    for (size_t i = 0; i < count; i++) {
        excess = SN_MAX(excess, requests[i].excess);
    }
    qsort(requests, count, sizeof *requests, quicker_first);
    const picture_request *median = &requests[count / 2];
    printf("%zu steps in %zu segments: median %.1f us (%.2f a step), p99 %.1f, first %.0f; "
           "scratch at most %.1f%% above the live bytes\n",
           median->steps, median->segments, 1e6 * median->seconds,
           1e6 * median->seconds / (double)median->steps, 1e6 * requests[count * 99 / 100].seconds,
           1e6 * first, 100 * excess);
}

int main(int count, char **arguments) {
    long numbers[] = {0, 0, 0, 200};
    for (int i = 3; i < count && i < 7; i++) {
        numbers[i - 3] = strtol(arguments[i], NULL, 10);
    }
    if (count > 7 || numbers[2] < 1 || numbers[0] < numbers[2] || numbers[1] < numbers[0] ||
        numbers[3] < 1) {
        fprintf(stderr,
                "usage: bench_planning MODEL DEVICE SHORTEST LONGEST MULTIPLE [REQUESTS]\n");
        return 2;
    }
    const planned_model model = load(arguments[1], arguments[2]);
    const sn_program *program = model.program;
    bool needs_cpu = program->data_dependent && !program->device->is_host;
    const planned_model on_cpu = needs_cpu ? load(arguments[1], "cpu") : model;
    size_t request_count = (size_t)numbers[3];
    picture_request *requests = allocate(request_count, sizeof *requests);
    for (size_t i = 0; i < request_count; i++) {
        requests[i].shape =
            (snug_shape){4, {1, program->model->main->inputs.items[0]->type.dims[1]}};
        for (int axis = 2; axis < 4; axis++) {
            long side = numbers[0] + lrand48() % (numbers[1] - numbers[0] + 1);
            requests[i].shape.dims[axis] = side - side % numbers[2];
        }
        if (program->data_dependent) {
            find_reads(&on_cpu, &requests[i]);
        }
    }
    for (size_t i = 0; i < request_count; i++) {
        measure(&model, &requests[i]);
    }
    report(requests, request_count);
    return 0;
}
