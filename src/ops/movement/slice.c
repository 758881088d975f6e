/* Slice. Its bounds are worked out as dimensions, so one rule serves symbols and numbers. */
#include "ops/operands.h"

enum {
    STARTS = 1,
    ENDS,
    AXES,
    STEPS,
};

/* No axis is this long, so a bound or step past it means the same for every size. */
#define FAR ((int64_t)SN_MAX_BYTES)

typedef struct {
    sn_dim start;
    sn_dim length;
} slice_span;

/* Counts a negative bound from the end, and clamps the result to [lowest, size + slack]. The
 * common bounds are answered directly, since `size` may be a symbol of no provable sign. */
static sn_dim place_bound(sn_dims *dims, sn_dim bound, sn_dim size, int lowest, int slack) {
    sn_dim highest = sn_dim_add(dims, size, slack);
    bool known = sn_dim_known(bound);
    if (bound == size || (known && bound >= FAR) || (bound == -1 && slack == -1)) {
        return highest;
    }
    if (lowest <= slack && ((bound == 0 && lowest == 0) || (known && bound < -FAR))) {
        return lowest;
    }
    if (sn_dim_nonnegative(dims, bound)) {
        return sn_dim_min(dims, bound, highest);
    }
    sn_dim negated = sn_dim_sub(dims, 0, known ? SN_MAX(bound, -2 * FAR) : bound);
    if (sn_dim_nonnegative(dims, sn_dim_sub(dims, negated, 1))) {
        sn_dim position = sn_dim_max(dims, sn_dim_sub(dims, size, negated), lowest);
        return lowest <= slack ? position : sn_dim_min(dims, position, highest);
    }
    sn_dim is_negative = sn_dim_min(dims, sn_dim_max(dims, negated, 0), 1);
    sn_dim position = sn_dim_add(dims, bound, sn_dim_mul(dims, is_negative, size));
    return sn_dim_min(dims, sn_dim_max(dims, position, lowest), highest);
}

static slice_span slice_forwards(sn_dims *dims, sn_dim size, sn_dim start, sn_dim end,
                                 int64_t step) {
    start = place_bound(dims, start, size, 0, 0);
    end = place_bound(dims, end, size, 0, 0);
    sn_dim extent = sn_dim_sub(dims, end, start);
    if (start != 0 && end != size) {
        extent = sn_dim_max(dims, extent, 0);
    }
    return (slice_span){start,
                        step == 1 ? extent : sn_dim_ceil_div(dims, extent, SN_MIN(step, FAR))};
}

static slice_span slice_backwards(sn_dims *dims, sn_dim size, sn_dim start, sn_dim end,
                                  int64_t step) {
    start = place_bound(dims, start, size, 0, -1);
    end = place_bound(dims, end, size, -1, -1);
    sn_dim extent = sn_dim_sub(dims, start, end);
    if (end != -1) {
        extent = sn_dim_max(dims, extent, 0);
    }
    return (slice_span){start,
                        step == -1 ? extent : sn_dim_ceil_div(dims, extent, -SN_MAX(step, -FAR))};
}

static slice_span slice_axis(sn_dims *dims, sn_dim size, sn_dim start, sn_dim end, int64_t step) {
    return step > 0 ? slice_forwards(dims, size, start, end, step)
                    : slice_backwards(dims, size, start, end, step);
}

typedef struct {
    sn_list starts;
    sn_list ends;
    sn_list axes;
    sn_list steps;
} slice_lists;

static snug_status read_lists(const sn_infer *infer, slice_lists *lists) {
    SN_TRY(sn_infer_list(infer, STARTS, &lists->starts));
    SN_TRY(sn_infer_list(infer, ENDS, &lists->ends));
    SN_TRY(sn_infer_list(infer, AXES, &lists->axes));
    return sn_infer_list(infer, STEPS, &lists->steps);
}

static snug_status slice_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    sn_type *output = &infer->outputs[0];
    slice_lists lists;
    SN_TRY(read_lists(infer, &lists));
    int count = lists.starts.count;
    if (count < 0 || lists.ends.count < 0 || lists.steps.count < 0 ||
        (lists.axes.present && !lists.axes.known)) {
        sn_infer_rank_only(infer, 0, input->rank);
        return SNUG_OK;
    }
    if (lists.ends.count != count) {
        return sn_reject("there are %d starts but %d ends", count, lists.ends.count);
    }
    if (lists.steps.present && lists.steps.count != count) {
        return sn_reject("there are %d starts but %d steps", count, lists.steps.count);
    }
    int axes[SN_MAX_RANK];
    SN_TRY(sn_list_axes(&lists.axes, count, input->rank, axes));
    sn_copy_shape(output, input);
    for (int i = 0; i < count; i++) {
        sn_dim step = lists.steps.present ? lists.steps.items[i] : 1;
        if (step == 0) {
            return sn_reject("the step along axis %d is zero", axes[i]);
        }
        sn_dim *size = &output->dims[axes[i]];
        if (!sn_dim_known(step)) {
            *size = sn_dim_unknown(infer->dims);
            continue;
        }
        *size =
            slice_axis(infer->dims, *size, lists.starts.items[i], lists.ends.items[i], step).length;
    }
    return SNUG_OK;
}

static void slice_view(const sn_call *call, int output, sn_tensor *view, int64_t *offset) {
    (void)output;
    const sn_tensor *input = &call->inputs[0];
    sn_list starts = sn_call_list(call, STARTS);
    sn_list ends = sn_call_list(call, ENDS);
    sn_list axes = sn_call_list(call, AXES);
    sn_list steps = sn_call_list(call, STEPS);
    for (int axis = 0; axis < input->rank; axis++) {
        view->strides[axis] = input->strides[axis];
    }
    *offset = 0;
    if (sn_tensor_count(view) == 0) {
        return;
    }
    for (int i = 0; i < starts.count; i++) {
        int64_t axis = axes.present ? (axes.items[i] + input->rank) % input->rank : i;
        int64_t step = steps.present ? steps.items[i] : 1;
        slice_span kept = slice_axis(NULL, input->dims[axis], starts.items[i], ends.items[i], step);
        *offset += kept.start * input->strides[axis];
        if (kept.length > 1) {
            view->strides[axis] *= step;
        }
    }
}

/* A slice that goes forwards and keeps the size of an axis leaves that axis as it is. */
static int slice_rows(const sn_node *node, int axis, int input) {
    if (input > 0) {
        return input == ENDS ? SN_ROWS_SHAPE : SN_ROWS_SHARED;
    }
    sn_list steps;
    bool forwards = sn_node_list(node, STEPS, &steps) && steps.known;
    for (int i = 0; forwards && i < steps.count; i++) {
        forwards = steps.items[i] > 0;
    }
    return forwards ? axis : SN_ROWS_MIXED;
}

const sn_op sn_slice_op = {
    .name = "Slice",
    .attributes = "",
    .min_inputs = 3,
    .max_inputs = 5,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_MOVES_DIMS,
    .host_inputs = SN_INPUT(STARTS) | SN_INPUT(ENDS) | SN_INPUT(AXES) | SN_INPUT(STEPS),
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = slice_rows,
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = slice_shapes,
    .view = slice_view,
};
