/* Normalises rows in two steps: one measures each row, the other rewrites each element. */
#include "ops/norm/rows.h"

#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/expect.h"
#include "ops/norm/norm.h"

typedef enum axis_rule {
    AXES_ONE,      /* `axis`, unless flatten_from_axis is set */
    AXES_TRAILING, /* from `axis` on */
    AXES_SPATIAL,
    AXES_GROUPS,
    AXES_LISTED,
} axis_rule;

typedef struct variant {
    const char *name;
    sn_norm_kind kind;
    sn_summary_kind reduction;
    axis_rule axes;
    float epsilon;
} variant;

static const variant *variant_of(const sn_node *node) {
    static const variant variants[] = {
        {"LayerNormalization", SN_NORM_STANDARD, SN_SUMMARY_MOMENTS, AXES_TRAILING, 1e-5f},
        {"Softmax", SN_NORM_SOFTMAX, SN_SUMMARY_EXPONENTIAL, AXES_ONE, 0},
        {"LogSoftmax", SN_NORM_LOG_SOFTMAX, SN_SUMMARY_EXPONENTIAL, AXES_ONE, 0},
        {"Hardmax", SN_NORM_HARDMAX, SN_SUMMARY_MAX, AXES_ONE, 0},
        {"InstanceNormalization", SN_NORM_STANDARD, SN_SUMMARY_MOMENTS, AXES_SPATIAL, 1e-5f},
        {"GroupNormalization", SN_NORM_STANDARD, SN_SUMMARY_MOMENTS, AXES_GROUPS, 1e-5f},
        {"RMSNormalization", SN_NORM_RMS, SN_SUMMARY_POWER_SUM, AXES_TRAILING, 1e-5f},
        {"LpNormalization", SN_NORM_LP, SN_SUMMARY_POWER_SUM, AXES_ONE, 0},
        {"MeanVarianceNormalization", SN_NORM_MEAN_VARIANCE, SN_SUMMARY_MOMENTS, AXES_LISTED,
         1e-9f},
    };
    size_t found = 0;
    while (found + 1 < SN_COUNT_OF(variants) && !sn_node_is(node, variants[found].name)) {
        found++;
    }
    return &variants[found];
}

sn_norm sn_node_norm(const sn_node *node, const sn_tensor *input) {
    const variant *chosen = variant_of(node);
    sn_norm norm = {
        .end_axis = input->rank,
        .groups = sn_node_int(node, "num_groups", 1),
        .epsilon = sn_node_float(node, "epsilon", chosen->epsilon),
    };
    if (chosen->axes == AXES_SPATIAL || chosen->axes == AXES_GROUPS) {
        norm.first_axis = chosen->axes == AXES_GROUPS ? 1 : 2;
    } else {
        norm.first_axis = sn_node_axis(node, -1, input->rank);
    }
    if (chosen->axes == AXES_ONE && sn_node_int(node, "flatten_from_axis", 0) == 0) {
        norm.end_axis = norm.first_axis + 1;
    }
    const int64_t *dims = input->dims;
    norm.outer = sn_dim_mul(NULL, sn_dim_product(NULL, dims, norm.first_axis), norm.groups);
    norm.length =
        sn_dim_product(NULL, dims + norm.first_axis, norm.end_axis - norm.first_axis) / norm.groups;
    norm.inner = sn_dim_product(NULL, dims + norm.end_axis, input->rank - norm.end_axis);
    return norm;
}

snug_status sn_mean_variance_axes(const sn_node *node, int rank, unsigned *axes) {
    static const int64_t all_but_channels[] = {0, 2, 3};
    size_t count = 0;
    const int64_t *listed = sn_node_ints(node, "axes", &count);
    if (sn_node_attribute(node, "axes") == NULL) {
        listed = all_but_channels;
        count = SN_COUNT_OF(all_but_channels);
    }
    *axes = count == 0 ? (1u << rank) - 1 : 0;
    for (size_t i = 0; i < count; i++) {
        int axis;
        SN_TRY(sn_resolve_axis(listed[i], rank, &axis));
        *axes |= 1u << axis;
    }
    return SNUG_OK;
}

/* A call with every tensor stretched to one shape, in which a row is a set of whole axes. */
typedef struct norm_operands {
    const variant *variant;
    sn_tensor tensors[SN_NORM_TENSORS];
    unsigned axes;
} norm_operands;

/* The scale or the bias at the shape of the input. An absent one has zero strides and no dtype. */
static sn_tensor stretch_parameter(const sn_call *call, int index, bool per_channel) {
    sn_tensor parameter = sn_input_or_absent(call, index);
    while (per_channel && parameter.rank < call->inputs[0].rank - 1) {
        parameter.dims[parameter.rank++] = 1;
    }
    return sn_tensor_broadcast(&parameter, &call->inputs[0]);
}

static void split_channels(sn_tensor *tensor, int64_t groups) {
    for (int axis = tensor->rank++; axis > 1; axis--) {
        tensor->dims[axis] = tensor->dims[axis - 1];
        tensor->strides[axis] = tensor->strides[axis - 1];
    }
    tensor->dims[1] = groups;
    tensor->dims[2] /= groups;
    tensor->strides[1] *= tensor->dims[2];
}

/* A tensor without data, whose offsets count in row-major order along the chosen axes. */
static sn_tensor number_along(const sn_tensor *shape, unsigned axes) {
    sn_tensor numbers = *shape;
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        bool chosen = (axes >> axis & 1) != 0;
        numbers.strides[axis] = chosen ? stride : 0;
        stride *= chosen ? shape->dims[axis] : 1;
    }
    numbers.data = NULL;
    return numbers;
}

static snug_status gather_operands(const sn_call *call, norm_operands *operands) {
    operands->variant = variant_of(call->node);
    axis_rule rule = operands->variant->axes;
    bool per_channel = rule == AXES_SPATIAL || rule == AXES_GROUPS;
    sn_tensor *tensors = operands->tensors;
    tensors[SN_NORM_OUTPUT] = call->outputs[0];
    tensors[SN_NORM_INPUT] = call->inputs[0];
    tensors[SN_NORM_SCALE] = stretch_parameter(call, 1, per_channel);
    tensors[SN_NORM_BIAS] = stretch_parameter(call, 2, per_channel);
    if (rule == AXES_LISTED) {
        return sn_mean_variance_axes(call->node, call->inputs[0].rank, &operands->axes);
    }
    sn_norm norm = sn_node_norm(call->node, &call->inputs[0]);
    operands->axes = (1u << norm.end_axis) - (1u << norm.first_axis);
    if (rule == AXES_GROUPS) {
        for (int i = SN_NORM_OUTPUT; i <= SN_NORM_BIAS; i++) {
            split_channels(&tensors[i], norm.groups);
        }
        operands->axes <<= 1;
    }
    return SNUG_OK;
}

static sn_row_reduction reduction_of(const norm_operands *operands) {
    return sn_row_reduction_of(&operands->tensors[SN_NORM_INPUT], operands->axes,
                               operands->variant->reduction);
}

size_t sn_norm_workspace(const sn_call *call) {
    norm_operands operands;
    if (gather_operands(call, &operands) != SNUG_OK) {
        return 0;
    }
    sn_row_reduction reduction = reduction_of(&operands);
    return sn_row_reduction_workspace(&reduction) + (size_t)reduction.rows * sizeof(sn_statistics);
}

static snug_status measure_rows(const sn_call *call, const norm_operands *operands,
                                const sn_statistics **statistics) {
    sn_measure_args args = {
        .centers = sn_output_or_absent(call, 1),
        .factors = sn_output_or_absent(call, 2),
        .reduction = reduction_of(operands),
        .kind = operands->variant->kind,
        .epsilon = sn_node_float(call->node, "epsilon", operands->variant->epsilon),
    };
    args.reduction.power = (double)sn_node_int(call->node, "p", 2);
    args.statistics =
        (sn_statistics *)((char *)call->workspace + sn_row_reduction_workspace(&args.reduction));
    *statistics = args.statistics;
    SN_TRY(sn_row_reduction_start(call, &args.reduction));
    return SN_LAUNCH(call, measure, &args, args.reduction.rows);
}

snug_status sn_norm_run(const sn_call *call) {
    norm_operands operands;
    SN_TRY(gather_operands(call, &operands));
    sn_normalize_args args = {.kind = operands.variant->kind,
                              .activation = sn_node_activation(call->node)};
    SN_TRY(measure_rows(call, &operands, &args.statistics));

    int64_t count = sn_tensor_count(&call->outputs[0]);
    if (count == 0) {
        return SNUG_OK;
    }
    operands.tensors[SN_NORM_ROW] = number_along(&operands.tensors[SN_NORM_INPUT], ~operands.axes);
    operands.tensors[SN_NORM_POSITION] =
        number_along(&operands.tensors[SN_NORM_INPUT], operands.axes);
    memcpy(args.tensors, operands.tensors, sizeof args.tensors);
    sn_tensors_collapse(args.tensors, SN_NORM_TENSORS);
    return SN_LAUNCH(call, normalize, &args, count);
}
