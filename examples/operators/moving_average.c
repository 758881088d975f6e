/* A library of one custom operator. example.MovingAverage gives the mean of every `window`
 * neighbours along the last axis of a float32 tensor, as a difference of running sums.
 * With -DWITH_CUDA and moving_average.cu it also runs on a GPU. */
#include "moving_average.h"

enum {
    WINDOW
};

static const snug_attribute_rule attributes[] = {[WINDOW] = {"window", SNUG_ATTRIBUTE_INT}};

static int64_t window_of(const snug_operator_call *call) {
    const int64_t *window = call->attributes[WINDOW].items;
    return window != NULL ? *window : 2;
}

static const char *types(const snug_operator_call *call) {
    call->outputs[0].dtype = SNUG_FLOAT32;
    return call->inputs[0].dtype == SNUG_FLOAT32 ? NULL : "the input must be float32";
}

/* While the model loads, a size that varies is negative. */
static const char *shapes(const snug_operator_call *call) {
    snug_shape shape = call->inputs[0].shape;
    if (shape.rank < 2) {
        return "the input needs two axes or more";
    }
    int64_t window = window_of(call);
    int64_t *length = &shape.dims[shape.rank - 1];
    if (window < 1 || (*length >= 0 && window > *length)) {
        return "the window must be from 1 to the length of the last axis";
    }
    *length = *length >= 0 ? *length - window + 1 : -1;
    call->outputs[0].shape = shape;
    return NULL;
}

static moving_average job_of(const snug_operator_call *call) {
    const snug_shape *shape = &call->inputs[0].shape;
    moving_average job = {.x = call->inputs[0].data,
                          .y = call->outputs[0].data,
                          .sums = call->workspace,
                          .rows = 1,
                          .length = shape->dims[shape->rank - 1],
                          .window = window_of(call)};
    for (int axis = 0; axis < shape->rank - 1; axis++) {
        job.rows *= shape->dims[axis];
    }
    return job;
}

static size_t workspace(const snug_operator_call *call) {
    moving_average job = job_of(call);
    return (size_t)(job.rows * (job.length + 1)) * sizeof(double);
}

static const char *run_on_cpu(const snug_operator_call *call) {
    moving_average job = job_of(call);
    for (int64_t row = 0; row < job.rows; row++) {
        double *sums = job.sums + row * (job.length + 1);
        sums[0] = 0;
        for (int64_t i = 0; i < job.length; i++) {
            sums[i + 1] = sums[i] + *job.x++;
        }
        for (int64_t i = 0; i + job.window <= job.length; i++) {
            *job.y++ = (float)((sums[i + job.window] - sums[i]) / (double)job.window);
        }
    }
    return NULL;
}

#ifdef WITH_CUDA
static const char *launch_on_cuda(const snug_operator_call *call) {
    return launch_moving_average(job_of(call), call->stream);
}
#endif

const snug_operator_library *snug_operator_library_entry(void) {
    static const snug_operator operators[] = {{
        .domain = "example",
        .name = "MovingAverage",
        .min_inputs = 1,
        .max_inputs = 1,
        .output_count = 1,
        .attributes = attributes,
        .attribute_count = 1,
        .types = types,
        .shapes = shapes,
        .workspace = workspace,
        .run_on_cpu = run_on_cpu,
#ifdef WITH_CUDA
        .launch_on_cuda = launch_on_cuda,
#endif
        .batched_inputs = 1 << 0,
    }};
    static const snug_operator_library library = {SNUG_OPERATOR_INTERFACE, operators, 1};
    return &library;
}
