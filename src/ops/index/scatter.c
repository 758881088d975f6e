/* ScatterElements and ScatterND, with one result however the threads are scheduled.
 *
 * Two updates can meet in one element only if they lie in the same fiber: if they differ only along
 * the axes that the indices replace. Their row-major order within the fiber is their turn.
 *
 * By fibers, a thread applies the turns of one fiber in order. That serves every reduction, but a
 * long fiber is slow. So plain replacement in long fibers goes by claims: each update first records
 * its turn at its target with an atomic maximum, and then only the last one writes. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/index/addressing.h"
#include "ops/walk.h"

enum {
    DATA,
    INDICES,
    UPDATES,
};

/* Up to this many turns, one pass by fibers is preferred to three by claims and their workspace. */
#define SHORT_FIBER 32

/* Slices of this many elements go by claims in any case, since devices then copy them whole. */
#define LARGE_SLICE 1024

/* In the order of sn_scatter_reduction. */
static const char *const reductions[] = {"none", "add", "mul", "max", "min", "mean", NULL};

static snug_status scatter_dtypes(const sn_infer *infer) {
    int reduction = 0;
    SN_TRY(sn_read_word(infer->node, "reduction", reductions, &reduction));
    if (reduction == SN_SCATTER_MEAN && infer->inputs[DATA].type.dtype == SNUG_BOOL) {
        return sn_reject("booleans have no mean");
    }
    SN_TRY(sn_check_integers(infer, INDICES, "indices"));
    SN_TRY(sn_check_alike(infer, DATA, UPDATES));
    return sn_dtypes_of_first(infer);
}

static snug_status scatter_shapes(const sn_infer *infer, sn_addresser address) {
    const sn_type *updates = &infer->inputs[UPDATES].type;
    sn_type expected = {0};
    SN_TRY(sn_infer_walked(infer, address, &expected));
    bool fits = expected.rank == SN_UNKNOWN_RANK || expected.rank == updates->rank;
    for (int axis = 0; fits && axis < expected.rank; axis++) {
        fits = !sn_dim_conflict(expected.dims[axis], updates->dims[axis]);
    }
    if (!fits) {
        return sn_reject("the updates have shape %s, expected %s", SN_SHAPE_OF(updates),
                         SN_SHAPE_OF(&expected));
    }
    return sn_shapes_like_input(infer);
}

typedef struct {
    const sn_call *call;
    sn_addressing addressing;
    sn_scatter_reduction reduction;
    sn_tensor fiber; /* the updates of the first fiber */
    bool by_claims;
} scatter;

/* `tensor` with only the first position of each axis for which `axes` is negative, or is not. */
static sn_tensor flatten_where(const sn_tensor *tensor, const int *axes, bool negative) {
    sn_tensor result = *tensor;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if ((axes[axis] < 0) == negative) {
            result.dims[axis] = 1;
        }
    }
    return result;
}

/* Indices that were expanded along an axis name whole slices, just as tuples do. */
static void ignore_expanded_axes(const sn_tensor *indices, sn_addressing *addressing) {
    for (int axis = 0; axis < addressing->rank; axis++) {
        int index_axis = addressing->index_axes[axis];
        if (addressing->data_axes[axis] >= 0 && index_axis >= 0 &&
            indices->strides[index_axis] == 0) {
            addressing->index_axes[axis] = -1;
        }
    }
}

static scatter describe(const sn_call *call, sn_addresser address) {
    scatter job = {.call = call, .addressing = sn_call_addressing(call, address)};
    job.reduction = (sn_scatter_reduction)sn_node_word(call->node, "reduction", reductions);
    ignore_expanded_axes(&call->inputs[INDICES], &job.addressing);
    job.fiber = flatten_where(&call->inputs[UPDATES], job.addressing.data_axes, false);
    int64_t turns = sn_tensor_count(&job.fiber);
    sn_tensor slice = flatten_where(&call->inputs[UPDATES], job.addressing.index_axes, false);
    bool pays = turns > SHORT_FIBER || sn_tensor_count(&slice) >= LARGE_SLICE;
    job.by_claims = job.reduction == SN_SCATTER_NONE && pays && turns <= UINT32_MAX;
    return job;
}

/* A dense layout of the same dims, which stays put along axes of size 1. */
static sn_tensor numbered(const sn_tensor *tensor, snug_dtype dtype, void *data) {
    sn_tensor result = sn_tensor_spread(&(sn_tensor){.data = data, .dtype = dtype}, tensor);
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        result.strides[axis] = tensor->dims[axis] == 1 ? 0 : stride;
        stride *= tensor->dims[axis];
    }
    return result;
}

/* A claim for each position of the data, but just one for a slice that a tuple takes whole. */
static sn_tensor claims_of(const scatter *job) {
    sn_tensor positions = job->call->inputs[DATA];
    for (int axis = 0; axis < job->addressing.rank; axis++) {
        if (job->addressing.index_axes[axis] < 0) {
            positions.dims[job->addressing.data_axes[axis]] = 1;
        }
    }
    return numbered(&positions, SNUG_UINT32, job->call->workspace);
}

static size_t workspace_of(const scatter *job) {
    if (job->by_claims) {
        sn_tensor claims = claims_of(job);
        return (size_t)sn_tensor_count(&claims) * sizeof(uint32_t);
    }
    size_t elements = (size_t)sn_tensor_count(&job->call->inputs[DATA]);
    return job->reduction == SN_SCATTER_MEAN ? elements * sizeof(sn_tally) : 0;
}

static snug_status clear_workspace(const scatter *job) {
    sn_clear_args args = {.words = job->call->workspace};
    return SN_LAUNCH(job->call, clear, &args, (int64_t)(workspace_of(job) / sizeof(uint32_t)));
}

/* The turn of each element of `walked`. */
static sn_tensor turns_of(const scatter *job, const sn_tensor *walked) {
    sn_tensor turns = numbered(&job->fiber, SNUG_INT64, NULL);
    memcpy(turns.dims, walked->dims, sizeof turns.dims);
    return turns;
}

static snug_status stake_claims(const scatter *job, const sn_tensor *claims) {
    const sn_call *call = job->call;
    sn_tensor tuples = flatten_where(&call->inputs[UPDATES], job->addressing.index_axes, true);
    sn_scatter_claim_args args = {
        .turns = turns_of(job, &tuples),
        .claims = sn_index_tensor(call, &job->addressing, claims, &tuples),
    };
    SN_WALK_TOGETHER(&args.claims.indices, &args.claims.tensor, &args.turns);
    return SN_LAUNCH(call, scatter_claim, &args, sn_tensor_count(&tuples));
}

static snug_status scatter_by_claims(const scatter *job) {
    const sn_call *call = job->call;
    const sn_tensor *updates = &call->inputs[UPDATES];
    sn_tensor claims = claims_of(job);
    SN_TRY(clear_workspace(job));
    SN_TRY(stake_claims(job, &claims));
    sn_scatter_claimed_args args = {
        .updates = *updates,
        .turns = turns_of(job, updates),
        .claims = sn_index_tensor(call, &job->addressing, &claims, updates),
        .output = sn_index_tensor(call, &job->addressing, &call->outputs[0], updates),
    };
    SN_WALK_TOGETHER(&args.updates, &args.turns, &args.claims.tensor, &args.claims.indices,
                     &args.output.tensor, &args.output.indices);
    return SN_LAUNCH(call, scatter_claimed, &args, sn_tensor_count(updates));
}

static snug_status scatter_by_fibers(const scatter *job, const sn_tensor *target) {
    const sn_call *call = job->call;
    sn_tensor heads = flatten_where(&call->inputs[UPDATES], job->addressing.data_axes, true);
    sn_scatter_fiber_args args = {
        .updates = heads,
        .target = sn_index_tensor(call, &job->addressing, target, &heads),
        .update_turns = job->fiber,
        .index_turns = sn_index_tensor(call, &job->addressing, target, &job->fiber).indices,
        .turn_count = sn_tensor_count(&job->fiber),
        .reduction = job->reduction,
    };
    SN_WALK_TOGETHER(&args.target.tensor, &args.target.indices, &args.updates);
    return SN_LAUNCH(call, scatter_fiber, &args, sn_tensor_count(&heads));
}

static snug_status scatter_means(const scatter *job) {
    const sn_call *call = job->call;
    sn_scatter_mean_args args = {
        .output = call->outputs[0],
        .tallies = numbered(&call->outputs[0], SNUG_INT64, call->workspace),
    };
    SN_TRY(clear_workspace(job));
    SN_TRY(scatter_by_fibers(job, &args.tallies));
    SN_WALK_TOGETHER(&args.output, &args.tallies);
    return SN_LAUNCH(call, scatter_mean, &args, sn_tensor_count(&args.output));
}

static snug_status scatter_run(const sn_call *call, sn_addresser address) {
    SN_TRY(sn_launch_copy(call, &call->outputs[0], &call->inputs[DATA]));
    if (sn_tensor_count(&call->inputs[UPDATES]) == 0) {
        return SNUG_OK;
    }
    scatter job = describe(call, address);
    if (job.reduction == SN_SCATTER_MEAN) {
        return scatter_means(&job);
    }
    return job.by_claims ? scatter_by_claims(&job) : scatter_by_fibers(&job, &call->outputs[0]);
}

static snug_status scatter_elements_shapes(const sn_infer *infer) {
    return scatter_shapes(infer, sn_address_elements);
}

static snug_status scatter_elements_run(const sn_call *call) {
    return scatter_run(call, sn_address_elements);
}

static size_t scatter_elements_workspace(const sn_call *call) {
    scatter job = describe(call, sn_address_elements);
    return workspace_of(&job);
}

const sn_op sn_scatter_elements_op = {
    .name = "ScatterElements",
    .attributes = "axis:i reduction:s",
    .min_inputs = 3,
    .max_inputs = 3,
    .max_outputs = 1,
    .flags = SN_OP_CAN_FAULT,
    .infer_dtypes = scatter_dtypes,
    .infer_shapes = scatter_elements_shapes,
    .run = scatter_elements_run,
    .workspace = scatter_elements_workspace,
};

static snug_status scatter_nd_shapes(const sn_infer *infer) {
    return scatter_shapes(infer, sn_address_tuples);
}

static snug_status scatter_nd_run(const sn_call *call) {
    return scatter_run(call, sn_address_tuples);
}

static size_t scatter_nd_workspace(const sn_call *call) {
    scatter job = describe(call, sn_address_tuples);
    return workspace_of(&job);
}

const sn_op sn_scatter_nd_op = {
    .name = "ScatterND",
    .attributes = "reduction:s",
    .min_inputs = 3,
    .max_inputs = 3,
    .max_outputs = 1,
    .flags = SN_OP_CAN_FAULT,
    .infer_dtypes = scatter_dtypes,
    .infer_shapes = scatter_nd_shapes,
    .run = scatter_nd_run,
    .workspace = scatter_nd_workspace,
};
