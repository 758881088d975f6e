/* The Reduce operators, the global pools, ArgMax, ArgMin and CumSum. */
#include <inttypes.h>
#include <string.h>

#include "ops/elements.h"
#include "ops/registry.h"
#include "ops/rules.h"

#define REDUCTIONS(X)                                                                              \
    X("ReduceSum", SUM, SUM)                                                                       \
    X("ReduceMean", MEAN, NEUTRAL)                                                                 \
    X("ReduceMax", MAX, NEUTRAL)                                                                   \
    X("ReduceMin", MIN, NEUTRAL)                                                                   \
    X("ReduceProd", PROD, SUM)                                                                     \
    X("ReduceL1", L1, SUM)                                                                         \
    X("ReduceL2", L2, NEUTRAL)                                                                     \
    X("ReduceSumSquare", SUM_SQUARE, SUM)                                                          \
    X("ReduceLogSum", LOG_SUM, NEUTRAL)                                                            \
    X("ReduceLogSumExp", LOG_SUM_EXP, NEUTRAL)

#define GLOBAL_POOLS(X)                                                                            \
    X("GlobalAveragePool", MEAN, "")                                                               \
    X("GlobalMaxPool", MAX, "")                                                                    \
    X("GlobalLpPool", LP, "p:i")

/* What kernels ask of a node. */

#define KIND_ROW(op_name, kind, ...) {op_name, SN_REDUCE_##kind},

sn_reduce_kind sn_node_reduce_kind(const sn_node *node) {
    static const struct {
        const char *name;
        sn_reduce_kind kind;
    } kinds[] = {REDUCTIONS(KIND_ROW) GLOBAL_POOLS(KIND_ROW)};
    for (size_t i = 0; i < SN_COUNT_OF(kinds); i++) {
        if (sn_node_is(node, kinds[i].name)) {
            return kinds[i].kind;
        }
    }
    return SN_REDUCE_NONE;
}

/* By name: a back end has its own copy of this file, so addresses of functions do not compare. */
static bool is_global_pool(const sn_node *node) {
    return strncmp(node->op->name, "Global", strlen("Global")) == 0;
}

/* The axes of a node that lists none. */
static unsigned default_axes(const sn_node *node, int rank) {
    unsigned all = (1u << rank) - 1;
    if (is_global_pool(node)) {
        return all & ~3u;
    }
    return sn_node_int(node, "noop_with_empty_axes", 0) != 0 ? 0 : all;
}

unsigned sn_node_reduce_axes(const sn_node *node, int rank, const sn_tensor *axes) {
    int64_t count = axes != NULL && axes->dtype != SNUG_DTYPE_NONE ? sn_tensor_count(axes) : 0;
    unsigned mask = count == 0 ? default_axes(node, rank) : 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t axis = sn_load_int(axes, sn_locate_index(axes, i));
        mask |= 1u << (axis < 0 ? axis + rank : axis);
    }
    return mask;
}

sn_tensor sn_reduce_keep_axes(const sn_tensor *output, int rank, unsigned axes) {
    if (output->rank == rank) {
        return *output;
    }
    sn_tensor kept = {.data = output->data, .dtype = output->dtype, .rank = rank};
    int from = output->rank - 1;
    int64_t span = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        bool reduced = (axes >> axis & 1) != 0;
        kept.dims[axis] = reduced ? 1 : output->dims[from];
        kept.strides[axis] = reduced ? span : output->strides[from--];
        span = kept.dims[axis] * kept.strides[axis];
    }
    return kept;
}

/* Reductions. */

static snug_status numeric_dtypes(const sn_infer *infer) {
    sn_reduce_kind kind = sn_node_reduce_kind(infer->node);
    snug_dtype dtype = infer->inputs[0].type.dtype;
    if (dtype == SNUG_BOOL && kind != SN_REDUCE_MAX && kind != SN_REDUCE_MIN) {
        return sn_reject("the input must hold numbers, not bool");
    }
    infer->outputs[0].dtype = dtype;
    return SNUG_OK;
}

static bool keeps_axes(const sn_node *node) {
    return sn_node_int(node, "keepdims", 1) != 0;
}

void sn_set_reduced_shape(const sn_infer *infer, unsigned axes) {
    const sn_type *input = &infer->inputs[0].type;
    sn_type *output = &infer->outputs[0];
    output->rank = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        if ((axes >> axis & 1) == 0) {
            output->dims[output->rank++] = input->dims[axis];
        } else if (keeps_axes(infer->node)) {
            output->dims[output->rank++] = 1;
        }
    }
}

/* The input's axis that the output's `axis` comes from, unless it is one of the reduced `axes`. */
static int unreduced_axis(const sn_node *node, unsigned axes, int axis) {
    int output_axis = 0;
    for (int own = 0; own < node->inputs[0]->type.rank; own++) {
        bool reduced = (axes >> own & 1) != 0;
        if (!reduced && output_axis == axis) {
            return own;
        }
        output_axis += !reduced || keeps_axes(node);
    }
    return SN_ROWS_MIXED;
}

static int reduction_rows(const sn_node *node, int axis, int input) {
    int rank = node->inputs[0]->type.rank;
    sn_list listed;
    unsigned axes = 0;
    if (!sn_node_list(node, 1, &listed) || !listed.known ||
        sn_resolve_axes(&listed, rank, &axes) != SNUG_OK) {
        return SN_ROWS_MIXED;
    }
    axes = listed.count > 0 ? axes : default_axes(node, rank);
    return input == 0 ? unreduced_axis(node, axes, axis) : SN_ROWS_SHARED;
}

static snug_status reduction_shapes(const sn_infer *infer) {
    int rank = infer->inputs[0].type.rank;
    sn_list axes;
    SN_TRY(sn_infer_list(infer, 1, &axes));
    if (axes.count > rank) {
        return sn_reject("%d axes are listed, but the input has only %d", axes.count, rank);
    }
    if (axes.count == 0) {
        sn_set_reduced_shape(infer, default_axes(infer->node, rank));
    } else if (axes.known) {
        unsigned mask;
        SN_TRY(sn_resolve_axes(&axes, rank, &mask));
        sn_set_reduced_shape(infer, mask);
    } else if (keeps_axes(infer->node)) {
        sn_infer_rank_only(infer, 0, rank);
    } else if (axes.count > 0) {
        sn_infer_rank_only(infer, 0, rank - axes.count);
    }
    return SNUG_OK;
}

static snug_status global_pool_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    if (input->rank < 2) {
        return sn_reject("the input needs a batch and channels, but is %s", SN_SHAPE_OF(input));
    }
    int64_t power = sn_node_int(infer->node, "p", 2);
    if (power < 1) {
        return sn_reject("p is %" PRId64 ", but must be at least 1", power);
    }
    sn_set_reduced_shape(infer, default_axes(infer->node, input->rank));
    return SNUG_OK;
}

static sn_row_reduction reduction_of(const sn_call *call) {
    static const struct {
        sn_summary_kind kind;
        bool closed; /* integers give integers without rounding */
    } summaries[] = {
        [SN_REDUCE_SUM] = {SN_SUMMARY_SUM, true},
        [SN_REDUCE_MEAN] = {SN_SUMMARY_SUM, true},
        [SN_REDUCE_MAX] = {SN_SUMMARY_MAX, true},
        [SN_REDUCE_MIN] = {SN_SUMMARY_MIN, true},
        [SN_REDUCE_PROD] = {SN_SUMMARY_PRODUCT, true},
        [SN_REDUCE_L1] = {SN_SUMMARY_POWER_SUM, true},
        [SN_REDUCE_L2] = {SN_SUMMARY_POWER_SUM, false},
        [SN_REDUCE_LP] = {SN_SUMMARY_POWER_SUM, false},
        [SN_REDUCE_SUM_SQUARE] = {SN_SUMMARY_POWER_SUM, true},
        [SN_REDUCE_LOG_SUM] = {SN_SUMMARY_SUM, false},
        [SN_REDUCE_LOG_SUM_EXP] = {SN_SUMMARY_EXPONENTIAL, false},
    };
    const sn_tensor *input = &call->inputs[0];
    sn_reduce_kind kind = sn_node_reduce_kind(call->node);
    unsigned axes = sn_node_reduce_axes(call->node, input->rank, sn_call_input(call, 1));
    sn_row_reduction reduction = sn_row_reduction_of(input, axes, summaries[kind].kind);
    reduction.exact = summaries[kind].closed && !sn_holds_reals(input);
    reduction.power = kind == SN_REDUCE_L1 ? 1 : (double)sn_node_int(call->node, "p", 2);
    return reduction;
}

static size_t reduction_workspace(const sn_call *call) {
    sn_row_reduction reduction = reduction_of(call);
    return sn_row_reduction_workspace(&reduction);
}

static snug_status run_reduction(const sn_call *call) {
    sn_reduce_args args = {
        .output = call->outputs[0],
        .reduction = reduction_of(call),
        .kind = sn_node_reduce_kind(call->node),
    };
    SN_TRY(sn_row_reduction_start(call, &args.reduction));
    return SN_LAUNCH(call, reduce, &args, args.reduction.rows);
}

/* ArgMax and ArgMin. */

static snug_status extreme_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int axis;
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", 0), input->rank, &axis));
    sn_set_reduced_shape(infer, 1u << axis);
    const sn_type *output = &infer->outputs[0];
    sn_dim count = sn_dim_product(infer->dims, output->dims, output->rank);
    if (input->dims[axis] == 0 && sn_dim_conflict(count, 0)) {
        return sn_reject("axis %d of the input %s is empty, so no index can be given", axis,
                         SN_SHAPE_OF(input));
    }
    return SNUG_OK;
}

int sn_rows_reducing_axis(const sn_node *node, int axis, int input) {
    unsigned reduced = 1u << sn_node_axis(node, 0, node->inputs[0]->type.rank);
    return input == 0 ? unreduced_axis(node, reduced, axis) : SN_ROWS_SHARED;
}

static sn_row_reduction extreme_reduction(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    sn_row_reduction reduction =
        sn_row_reduction_of(input, 1u << sn_node_axis(call->node, 0, input->rank),
                            sn_node_is(call->node, "ArgMax") ? SN_SUMMARY_MAX : SN_SUMMARY_MIN);
    reduction.exact = !sn_holds_reals(input);
    reduction.prefer_last = sn_node_int(call->node, "select_last_index", 0) != 0;
    return reduction;
}

static size_t extreme_workspace(const sn_call *call) {
    sn_row_reduction reduction = extreme_reduction(call);
    return sn_row_reduction_workspace(&reduction);
}

static snug_status run_extreme(const sn_call *call) {
    sn_find_extreme_args args = {.output = call->outputs[0], .reduction = extreme_reduction(call)};
    SN_TRY(sn_row_reduction_start(call, &args.reduction));
    return SN_LAUNCH(call, find_extreme, &args, args.reduction.rows);
}

/* CumSum. */

static snug_status scan_shapes(const sn_infer *infer) {
    sn_list axes;
    SN_TRY(sn_infer_list(infer, 1, &axes));
    if (axes.count != 1 && axes.count != -1) {
        return sn_reject("the axis must be one number, not %d", axes.count);
    }
    if (axes.known) {
        int axis;
        SN_TRY(sn_resolve_axis(axes.items[0], infer->inputs[0].type.rank, &axis));
    }
    return sn_shapes_like_input(infer);
}

static unsigned scan_axis(const sn_call *call) {
    return sn_node_reduce_axes(call->node, call->inputs[0].rank, &call->inputs[1]);
}

static size_t scan_workspace(const sn_call *call) {
    sn_row_reduction reduction =
        sn_row_reduction_of(&call->inputs[0], scan_axis(call), SN_SUMMARY_SUM);
    return sn_row_reduction_workspace(&reduction);
}

/* For rows along a single axis. */
static void reverse_rows(sn_rows *rows) {
    sn_tensor *row = &rows->row;
    int64_t last = (row->dims[0] - 1) * row->strides[0];
    row->data = (char *)row->data + last * sn_element_size(row->dtype);
    row->strides[0] = -row->strides[0];
}

static snug_status run_scan(const sn_call *call) {
    sn_scan_args args = {
        .output = sn_rows_of(&call->outputs[0], scan_axis(call)),
        .reduction = sn_row_reduction_of(&call->inputs[0], scan_axis(call), SN_SUMMARY_SUM),
        .exclusive = sn_node_int(call->node, "exclusive", 0) != 0,
    };
    args.reduction.exact = !sn_holds_reals(&call->inputs[0]);
    if (sn_node_int(call->node, "reverse", 0) != 0) {
        reverse_rows(&args.output);
        reverse_rows(&args.reduction.input);
    }
    SN_TRY(sn_row_reduction_start(call, &args.reduction));
    return SN_LAUNCH(call, scan, &args, args.reduction.rows * args.reduction.parts);
}

static int scan_rows(const sn_node *node, int axis, int input) {
    sn_list listed;
    int own = 0;
    bool known = sn_node_list(node, 1, &listed) && listed.known && listed.count == 1 &&
                 sn_resolve_axis(listed.items[0], node->inputs[0]->type.rank, &own) == SNUG_OK;
    return known ? sn_rows_beside(own, axis, input) : SN_ROWS_MIXED;
}

static const sn_op cumulative_sum = {
    .name = "CumSum",
    .attributes = "exclusive:i reverse:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(1),
    .precision = SN_PRECISION_SUM,
    .rows = scan_rows,
    .infer_dtypes = numeric_dtypes,
    .infer_shapes = scan_shapes,
    .run = run_scan,
    .workspace = scan_workspace,
};

#define REDUCTION(op_name, kind, precision_class)                                                  \
    &(const sn_op){                                                                                \
        .name = op_name,                                                                           \
        .attributes = "keepdims:i noop_with_empty_axes:i",                                         \
        .min_inputs = 1,                                                                           \
        .max_inputs = 2,                                                                           \
        .max_outputs = 1,                                                                          \
        .host_inputs = SN_INPUT(1),                                                                \
        .precision = SN_PRECISION_##precision_class,                                               \
        .rows = reduction_rows,                                                                    \
        .infer_dtypes = numeric_dtypes,                                                            \
        .infer_shapes = reduction_shapes,                                                          \
        .run = run_reduction,                                                                      \
        .workspace = reduction_workspace,                                                          \
    },

#define GLOBAL_POOL(op_name, kind, own_attributes)                                                 \
    &(const sn_op){                                                                                \
        .name = op_name,                                                                           \
        .attributes = own_attributes,                                                              \
        .min_inputs = 1,                                                                           \
        .max_inputs = 1,                                                                           \
        .max_outputs = 1,                                                                          \
        .rows = sn_rows_per_sample,                                                                \
        .infer_dtypes = sn_dtypes_real,                                                            \
        .infer_shapes = global_pool_shapes,                                                        \
        .run = run_reduction,                                                                      \
        .workspace = reduction_workspace,                                                          \
    },

#define EXTREME(op_name)                                                                           \
    &(const sn_op){                                                                                \
        .name = op_name,                                                                           \
        .attributes = "axis:i keepdims:i select_last_index:i",                                     \
        .min_inputs = 1,                                                                           \
        .max_inputs = 1,                                                                           \
        .max_outputs = 1,                                                                          \
        .rows = sn_rows_reducing_axis,                                                             \
        .infer_dtypes = sn_dtypes_int64,                                                           \
        .infer_shapes = extreme_shapes,                                                            \
        .run = run_extreme,                                                                        \
        .workspace = extreme_workspace,                                                            \
    },

/* clang-format off */
const sn_op *const sn_reduce_ops[] = {
    REDUCTIONS(REDUCTION)
    GLOBAL_POOLS(GLOBAL_POOL)
    EXTREME("ArgMax")
    EXTREME("ArgMin")
    &cumulative_sum,
    NULL,
};
/* clang-format on */
