/* Range: evenly spaced numbers, each computed from its index so that no error accumulates. */
#include "ops/elements.h"
#include "ops/operands.h"

enum {
    START,
    LIMIT,
    DELTA,
    INPUT_COUNT,
};

static sn_tensor scalar_of(const sn_infer *infer, int input) {
    const sn_fact *fact = &infer->inputs[input];
    return (sn_tensor){.data = (void *)fact->data, .dtype = fact->type.dtype};
}

static snug_status count_reals(const sn_infer *infer, sn_dim *count) {
    double values[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++) {
        sn_tensor scalar = scalar_of(infer, i);
        values[i] = sn_load_real(&scalar, 0);
    }
    double distance = values[LIMIT] - values[START];
    if (infer->outputs[0].dtype != SNUG_FLOAT64) {
        distance = (float)distance;
    }
    double steps = ceil(distance / values[DELTA]);
    if (!isfinite(steps)) {
        return sn_reject("a range from %g to %g by %g has no end", values[START], values[LIMIT],
                         values[DELTA]);
    }
    *count = steps > 0 ? sn_int_from_real(steps) : 0;
    return SNUG_OK;
}

/* The distance between two int64 values may itself need all 64 bits. */
static snug_status count_integers(const sn_infer *infer, sn_dim *count) {
    int64_t values[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++) {
        sn_tensor scalar = scalar_of(infer, i);
        values[i] = sn_load_int(&scalar, 0);
    }
    if (values[DELTA] == 0) {
        return sn_reject("a range by 0 has no end");
    }
    bool rising = values[DELTA] > 0;
    int64_t low = values[rising ? START : LIMIT];
    int64_t high = values[rising ? LIMIT : START];
    uint64_t step = rising ? (uint64_t)values[DELTA] : 0 - (uint64_t)values[DELTA];
    uint64_t steps = high > low ? ((uint64_t)high - (uint64_t)low - 1) / step + 1 : 0;
    *count = (int64_t)SN_MIN(steps, (uint64_t)INT64_MAX);
    return SNUG_OK;
}

static snug_status count_symbols(const sn_infer *infer, sn_dim *count) {
    sn_dims *dims = infer->dims;
    sn_dim values[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++) {
        sn_list list;
        SN_TRY(sn_infer_list(infer, i, &list));
        values[i] = list.count == 1 ? list.items[0] : sn_dim_unknown(dims);
    }
    sn_dim delta = values[DELTA];
    if (!sn_dim_known(delta) || delta == 0) {
        *count = sn_dim_unknown(dims);
        return SNUG_OK;
    }
    sn_dim distance = delta > 0 ? sn_dim_sub(dims, values[LIMIT], values[START])
                                : sn_dim_sub(dims, values[START], values[LIMIT]);
    sn_dim step = delta > 0 ? delta : sn_dim_sub(dims, 0, delta);
    *count = sn_dim_ceil_div(dims, sn_dim_max(dims, distance, 0), step);
    return SNUG_OK;
}

static snug_status range_dtypes(const sn_infer *infer) {
    if (infer->inputs[START].type.dtype == SNUG_BOOL) {
        return sn_reject("'start' is bool, expected a numeric type");
    }
    return sn_dtypes_all_alike(infer);
}

static snug_status range_shapes(const sn_infer *infer) {
    static const char *const names[INPUT_COUNT] = {"start", "limit", "delta"};
    bool has_data = true;
    for (int i = 0; i < INPUT_COUNT; i++) {
        SN_TRY(sn_check_count(infer, i, 1, names[i]));
        has_data = has_data && infer->inputs[i].data != NULL;
    }
    sn_type *output = &infer->outputs[0];
    output->rank = 1;
    if (!sn_dtype_is_real(output->dtype)) {
        return (has_data ? count_integers : count_symbols)(infer, &output->dims[0]);
    }
    if (has_data) {
        return count_reals(infer, &output->dims[0]);
    }
    sn_infer_rank_only(infer, 0, 1);
    return SNUG_OK;
}

static snug_status range_run(const sn_call *call) {
    sn_range_args args = {.output = call->outputs[0]};
    if (sn_holds_reals(&args.output)) {
        args.real_start = sn_load_real(&call->inputs[START], 0);
        args.real_delta = sn_load_real(&call->inputs[DELTA], 0);
    } else {
        args.integer_start = (uint64_t)sn_load_int(&call->inputs[START], 0);
        args.integer_delta = (uint64_t)sn_load_int(&call->inputs[DELTA], 0);
    }
    return SN_LAUNCH(call, range, &args, args.output.dims[0]);
}

const sn_op sn_range_op = {
    .name = "Range",
    .attributes = "stash_type:i",
    .min_inputs = INPUT_COUNT,
    .max_inputs = INPUT_COUNT,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(START) | SN_INPUT(LIMIT) | SN_INPUT(DELTA),
    .infer_dtypes = range_dtypes,
    .infer_shapes = range_shapes,
    .run = range_run,
};
