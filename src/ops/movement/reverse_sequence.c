/* ReverseSequence: reverses the start of each sequence in a batch. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/operands.h"
#include "ops/walk.h"

static snug_status reverse_sequence_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_integers(infer, 1, "sequence_lens"));
    return sn_dtypes_of_first(infer);
}

static snug_status reverse_sequence_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 2));
    int64_t batch = sn_node_int(infer->node, "batch_axis", 1);
    int64_t time = sn_node_int(infer->node, "time_axis", 0);
    if (!(batch == 0 && time == 1) && !(batch == 1 && time == 0)) {
        return sn_reject("batch_axis is %" PRId64 " and time_axis %" PRId64
                         ", expected 0 and 1 in either order",
                         batch, time);
    }
    const sn_type *input = &infer->inputs[0].type;
    const sn_type *lengths = &infer->inputs[1].type;
    if (lengths->rank != 1 || sn_dim_conflict(lengths->dims[0], input->dims[batch])) {
        return sn_reject("'sequence_lens' has shape %s, expected the size of axis %d of %s",
                         SN_SHAPE_OF(lengths), (int)batch, SN_SHAPE_OF(input));
    }
    return sn_shapes_like_input(infer);
}

static snug_status reverse_sequence_run(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    int time = (int)sn_node_int(call->node, "time_axis", 0);
    sn_reverse_sequence_args args = {
        .output = call->outputs[0],
        .input = *input,
        .lengths = sn_tensor_spread(&call->inputs[1], input),
        .times = sn_tensor_counter(input, time),
        .time_count = input->dims[time],
        .time_stride = input->strides[time],
        .fault = call->fault,
    };
    args.lengths.strides[1 - time] = call->inputs[1].strides[0];
    SN_WALK_TOGETHER(&args.output, &args.input, &args.lengths, &args.times);
    return SN_LAUNCH(call, reverse_sequence, &args, sn_tensor_count(&args.output));
}

const sn_op sn_reverse_sequence_op = {
    .name = "ReverseSequence",
    .attributes = "batch_axis:i time_axis:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_CAN_FAULT,
    .infer_dtypes = reverse_sequence_dtypes,
    .infer_shapes = reverse_sequence_shapes,
    .run = reverse_sequence_run,
};
