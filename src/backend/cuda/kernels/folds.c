/* The kernel classes of reductions, normalisations and softmax. */
#include "backend/cuda/kernels/folds.h"

#include "backend/cuda/kernels/operands.h"
#include "ops/norm/norm.h"

#define MOST_PARTS 256

/* Roughly, the fewest rows that a block takes, and what it reads in one trip to memory. */
#define ROWS_PER_BLOCK 16
#define ELEMENTS_PER_TURN ((int64_t)1 << 14)

static sn_tensor keep_axes(sn_tensor tensor, unsigned axes) {
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.dims[axis] = (axes >> axis & 1) != 0 ? tensor.dims[axis] : 1;
    }
    return tensor;
}

/* Takes tensors of one shape. False unless the chosen axes merge into one in both. */
static bool find_rows(const sn_tensor *output, const sn_tensor *input, unsigned axes,
                      sn_cuda_rows *rows) {
    sn_tensor along[] = {keep_axes(*input, axes), keep_axes(*output, axes)};
    sn_tensor across[] = {keep_axes(*input, ~axes), keep_axes(*output, ~axes)};
    sn_tensors_collapse(along, 2);
    sn_tensors_collapse(across, 2);
    rows->count = sn_tensor_count(&across[0]);
    rows->length = along[0].dims[0];
    if (along[0].rank > 1 || across[0].rank == SN_MAX_RANK ||
        SN_MAX(rows->count, rows->length) >= SN_CUDA_MAX_ITEMS / 2) {
        return false;
    }
    for (int i = 0; i < 2; i++) {
        across[i].dims[across[i].rank] = rows->length;
        across[i].strides[across[i].rank++] = along[i].strides[0];
    }
    rows->input = across[0];
    rows->output = across[1];
    return true;
}

/* Rows are split when they are too few to fill the chip, and so long that a second launch pays. */
static int parts_for(const sn_step *step, int64_t rows, int64_t length) {
    int64_t blocks = sn_divide_up(rows, ROWS_PER_BLOCK);
    int64_t wanted = 4 * (int64_t)sn_cuda(step->kernel->device)->multiprocessors / blocks;
    int64_t per_block = length * SN_MIN(rows, ROWS_PER_BLOCK);
    int64_t worthwhile = per_block > 4 * ELEMENTS_PER_TURN ? per_block / ELEMENTS_PER_TURN : 1;
    return (int)SN_MAX(SN_MIN(SN_MIN(wanted, worthwhile), MOST_PARTS), 1);
}

/* Reductions. */

static bool reduce_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    sn_reduce_kind kind = sn_node_reduce_kind(node);
    return (kind == SN_REDUCE_SUM || kind == SN_REDUCE_MEAN || kind == SN_REDUCE_MAX ||
            kind == SN_REDUCE_MIN || kind == SN_REDUCE_L1 || kind == SN_REDUCE_L2 ||
            kind == SN_REDUCE_SUM_SQUARE) &&
           sn_cuda_takes_reals(node);
}

static bool reduce_describe(const sn_step *step, const sn_frame *frame, sn_cuda_reduce_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_tensor listed = sn_cuda_input(step, frame, 1);
    unsigned axes = sn_node_reduce_axes(step->node, input.rank, &listed);
    sn_tensor output = sn_cuda_output(step, frame);
    output = sn_reduce_keep_axes(&output, input.rank, axes);
    output = sn_tensor_broadcast(&output, &input);
    *job = (sn_cuda_reduce_job){.kind = sn_node_reduce_kind(step->node)};
    if (!find_rows(&output, &input, axes, &job->rows)) {
        return false;
    }
    job->parts = parts_for(step, job->rows.count, job->rows.length);
    return true;
}

static snug_status reduce_plan(sn_step *step) {
    sn_cuda_reduce_job job;
    SN_TRY(sn_cuda_verdict(reduce_describe(step, NULL, &job)));
    step->workspace_size = job.parts > 1 ? (size_t)(job.parts * job.rows.count) * sizeof(float) : 0;
    return SNUG_OK;
}

static snug_status reduce_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_reduce_job job;
    SN_TRY(sn_cuda_verdict(reduce_describe(step, frame, &job)));
    job.partials = job.parts > 1 ? sn_workspace(frame, step) : NULL;
    return sn_cuda_reduce(frame->stream, &job);
}

const sn_kernel_class sn_cuda_reduce_kernel = {
    .name = "reduce",
    .accepts = reduce_accepts,
    .plan = reduce_plan,
    .launch = reduce_launch,
};

/* Normalisations along rows. */

static bool layer_norm_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "LayerNormalization") || sn_node_is(node, "RMSNormalization")) &&
           sn_cuda_takes_reals(node);
}

static bool softmax_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "Softmax") || sn_node_is(node, "LogSoftmax")) &&
           sn_cuda_takes_reals(node);
}

static snug_status norm_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->overwritable = SN_INPUT(0);
    return SNUG_OK;
}

static void norm_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    const sn_tensor *input = &step->inputs[0].tensor;
    sn_norm norm = sn_node_norm(step->node, input);
    if (norm.end_axis - norm.first_axis > 1) {
        inputs[0] = SN_LAYOUT_ROW_MAJOR;
        outputs[0] = SN_LAYOUT_ROW_MAJOR;
    } else if (norm.end_axis == input->rank) {
        inputs[0] = sn_cuda_unless_innermost(input, norm.first_axis, SN_LAYOUT_ROW_MAJOR);
        outputs[0] = SN_LAYOUT_ROW_MAJOR;
    }
}

/* False unless the input is omitted, or is `length` elements in a row, in a dtype that suits. */
static bool find_parameter(const sn_step *step, const sn_frame *frame, int index, int64_t length,
                           sn_cuda_parameter *parameter) {
    const sn_tensor given = sn_cuda_input(step, frame, index);
    *parameter = (sn_cuda_parameter){given.data, given.dtype == SNUG_FLOAT32};
    return given.dtype == SNUG_DTYPE_NONE ||
           ((parameter->is_float || given.dtype == step->outputs[0].tensor.dtype) &&
            sn_tensor_count(&given) == length && sn_tensor_has_layout(&given, SN_LAYOUT_ROW_MAJOR));
}

/* True if a parameter is the same for every row. */
static bool spares_outer_axes(const sn_step *step, int index, int row_axes) {
    const sn_tensor given = sn_cuda_input(step, NULL, index);
    return sn_dim_product(NULL, given.dims, SN_MAX(given.rank - row_axes, 0)) == 1;
}

static sn_cuda_norm_kind norm_kind(const sn_node *node) {
    if (sn_node_is(node, "LayerNormalization")) {
        return SN_CUDA_LAYER_NORM;
    }
    if (sn_node_is(node, "RMSNormalization")) {
        return SN_CUDA_RMS_NORM;
    }
    return sn_node_is(node, "Softmax") ? SN_CUDA_SOFTMAX : SN_CUDA_LOG_SOFTMAX;
}

static bool norm_describe(const sn_step *step, const sn_frame *frame, sn_cuda_norm_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_tensor output = sn_cuda_output(step, frame);
    sn_norm norm = sn_node_norm(step->node, &input);
    int row_axes = norm.end_axis - norm.first_axis;
    *job = (sn_cuda_norm_job){.kind = norm_kind(step->node), .epsilon = norm.epsilon};
    return find_rows(&output, &input, (1U << norm.end_axis) - (1U << norm.first_axis),
                     &job->rows) &&
           find_parameter(step, frame, 1, norm.length, &job->scale) &&
           find_parameter(step, frame, 2, norm.length, &job->bias) &&
           spares_outer_axes(step, 1, row_axes) && spares_outer_axes(step, 2, row_axes);
}

static snug_status norm_plan(sn_step *step) {
    sn_cuda_norm_job job;
    return sn_cuda_verdict(norm_describe(step, NULL, &job));
}

static snug_status norm_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_norm_job job;
    SN_TRY(sn_cuda_verdict(norm_describe(step, frame, &job)));
    return sn_cuda_normalize(frame->stream, &job);
}

const sn_kernel_class sn_cuda_layer_norm_kernel = {
    .name = "layer norm",
    .accepts = layer_norm_accepts,
    .prepare = norm_prepare,
    .arrange = norm_arrange,
    .plan = norm_plan,
    .launch = norm_launch,
};

const sn_kernel_class sn_cuda_softmax_kernel = {
    .name = "softmax",
    .accepts = softmax_accepts,
    .prepare = norm_prepare,
    .arrange = norm_arrange,
    .plan = norm_plan,
    .launch = norm_launch,
};

/* Normalisations over groups of channels. */

static bool group_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "GroupNormalization") || sn_node_is(node, "InstanceNormalization")) &&
           sn_cuda_takes_reals(node);
}

static void group_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = SN_LAYOUT_CHANNELS_LAST;
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static bool group_describe(const sn_step *step, const sn_frame *frame,
                           sn_cuda_group_norm_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    int64_t count = sn_tensor_count(&input);
    int64_t planes = input.dims[0] * input.dims[1];
    if (count >= SN_CUDA_MAX_ITEMS - (1 << 16)) {
        return false;
    }
    sn_norm norm = sn_node_norm(step->node, &input);
    *job = (sn_cuda_group_norm_job){
        .output = sn_cuda_output(step, frame).data,
        .input = input.data,
        .dtype = input.dtype,
        .images = (int)input.dims[0],
        .pixels = (int)(count / planes),
        .channels = (int)input.dims[1],
        .groups = (int)(norm.outer / input.dims[0]),
        .parts = parts_for(step, planes, count / planes),
        .epsilon = norm.epsilon,
    };
    return find_parameter(step, frame, 1, job->channels, &job->scale) &&
           find_parameter(step, frame, 2, job->channels, &job->bias);
}

static snug_status group_plan(sn_step *step) {
    sn_cuda_group_norm_job job = {0};
    SN_TRY(sn_cuda_verdict(group_describe(step, NULL, &job)));
    step->workspace_size =
        2 * sizeof(float) * (size_t)(job.parts + 1) * (size_t)job.images * (size_t)job.channels;
    return SNUG_OK;
}

static snug_status group_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_group_norm_job job;
    SN_TRY(sn_cuda_verdict(group_describe(step, frame, &job)));
    job.workspace = sn_workspace(frame, step);
    return sn_cuda_group_norm(frame->stream, &job);
}

const sn_kernel_class sn_cuda_group_norm_kernel = {
    .name = "group norm",
    .accepts = group_accepts,
    .prepare = norm_prepare,
    .arrange = group_arrange,
    .plan = group_plan,
    .launch = group_launch,
};
