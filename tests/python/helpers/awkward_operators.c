/* Custom operators that try the corners of the interface. Each macro below spoils or changes the
 * library in one way. */
#include <snug/operators.h>
#include <string.h>

#ifndef VERSION
#define VERSION SNUG_OPERATOR_INTERFACE
#endif
#ifndef DOMAIN
#define DOMAIN "awkward"
#endif
#ifndef NAME
#define NAME "Tally"
#endif
#ifndef INPUTS
#define INPUTS 2
#endif
#ifndef WIDTH
#define WIDTH 3
#endif

enum {
    MODE,
    OFFSETS
};

static bool mode_is(const snug_operator_call *call, const char *mode) {
    const char *given = call->attributes[MODE].items;
    return given != NULL && strcmp(given, mode) == 0;
}

static int64_t count_of(const snug_tensor *tensor) {
    int64_t count = tensor->dtype != SNUG_DTYPE_NONE;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        count *= tensor->shape.dims[axis];
    }
    return count;
}

/* Output 0 has the counts of both inputs and the sum of the offsets. Output 1 is input 0. */
static const char *types(const snug_operator_call *call) {
    call->outputs[0].dtype = mode_is(call, "no type") ? SNUG_DTYPE_NONE : SNUG_INT64;
    call->outputs[1].dtype = SNUG_FLOAT32;
    return call->inputs[0].dtype == SNUG_FLOAT32 ? NULL : "expected float32";
}

static const char *shapes(const snug_operator_call *call) {
    snug_shape shape = call->inputs[0].shape;
    call->outputs[0].shape = (snug_shape){mode_is(call, "rank") ? 11 : 1, {WIDTH}};
    if (mode_is(call, "negative") || (mode_is(call, "fickle") && shape.dims[0] >= 0)) {
        shape.dims[0] = mode_is(call, "fickle") ? shape.dims[0] + 1 : -1;
    }
    call->outputs[1].shape = shape;
    return NULL;
}

static size_t workspace(const snug_operator_call *call) {
    return mode_is(call, "greedy") ? SIZE_MAX : 0;
}

static const char *run(const snug_operator_call *call) {
    if (mode_is(call, "fails")) {
        return "out of\nluck";
    }
    int64_t *tally = call->outputs[0].data;
    memset(tally, 0, WIDTH * sizeof *tally);
    tally[0] = count_of(&call->inputs[0]);
    tally[1] = count_of(&call->inputs[1]);
    for (size_t i = 0; i < call->attributes[OFFSETS].count; i++) {
        tally[2] += ((const int64_t *)call->attributes[OFFSETS].items)[i];
    }
    if (tally[0] > 0) {
        memcpy(call->outputs[1].data, call->inputs[0].data, (size_t)tally[0] * sizeof(float));
    }
    return NULL;
}

const snug_operator_library *snug_operator_library_entry(void) {
    static const snug_attribute_rule rules[] = {
        [MODE] = {"mode", SNUG_ATTRIBUTE_STRING}, [OFFSETS] = {"offsets", SNUG_ATTRIBUTE_INTS}};
    static const snug_operator operators[] = {
        {DOMAIN, NAME, 1, INPUTS, 2, rules, 2, types, shapes, workspace, .run_on_cpu = run},
        {DOMAIN, "GpuOnly", 1, 2, 2, rules, 2, types, shapes, .launch_on_cuda = run},
    };
    static const snug_operator_library library = {VERSION, operators, 2};
    return &library;
}
