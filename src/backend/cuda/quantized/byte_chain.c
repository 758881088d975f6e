/* Finds the steps that run as a chain of layers on bytes. */
#include "backend/cuda/quantized/byte_chain.h"

#include "backend/cuda/fused/merging.h"
#include "backend/cuda/quantized/chained_bytes.h"
#include "ops/quantize/layer.h"

static bool describe(const sn_merge_part *parts, int count, const sn_frame *frame,
                     sn_cuda_byte_chain *chain) {
    chain->first = SN_CHAINED_LAYERS - count;
    for (int i = 0; i < count; i++) {
        if (!sn_cuda_describe_pointwise_bytes(&parts[i].step, frame,
                                              &chain->layers[chain->first + i])) {
            return false;
        }
    }
    return true;
}

/* The reader may see only some of the channels, or the pixels in another order. */
static bool reads_all(const sn_merge_part *reader, int input, const sn_merge_part *writer) {
    if (!sn_part_reads(reader, input, writer)) {
        return false;
    }
    const sn_tensor *read = &reader->step.inputs[input].tensor;
    const sn_tensor *written = &writer->step.outputs[0].tensor;
    bool same = read->rank == written->rank && reader->step.node->op == writer->step.node->op;
    for (int axis = 0; same && axis < read->rank; axis++) {
        same = read->dims[axis] == written->dims[axis] &&
               (read->dims[axis] == 1 || read->strides[axis] == written->strides[axis]);
    }
    return same;
}

static snug_status launch_chain(const sn_step *step, const sn_frame *frame) {
    const sn_merged *merged = step->state;
    sn_cuda_byte_chain chain;
    describe(merged->parts, merged->merge.count, frame, &chain);
    return sn_cuda_run_byte_chain(frame->stream, &chain);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cuda_launch_merged(step, frame, launch_chain);
}

static const sn_kernel_class chain_class = {.name = "chained int8", .launch = launch};

bool sn_cuda_merge_byte_chain(const sn_merge_part *parts, size_t count, sn_merge *merge) {
    if (count < 2 || !sn_is_quantized_layer(parts[0].step.node) ||
        !sn_is_quantized_layer(parts[1].step.node)) {
        return false;
    }
    bool has_shortcut =
        count >= 3 && parts[0].lifetime == 1 && reads_all(&parts[1], SN_RESIDUAL_INPUT, &parts[0]);
    int taken = has_shortcut ? 3 : 2;
    sn_cuda_byte_chain chain;
    if (!describe(parts, taken, NULL, &chain) ||
        !reads_all(&parts[taken - 1], 0, &parts[taken - 2]) || !sn_cuda_byte_chain_pays(&chain)) {
        return false;
    }
    *merge = (sn_merge){.kind = &chain_class,
                        .count = taken,
                        .links = taken - 1,
                        .skipped = has_shortcut ? 1 : 0,
                        .in_place = has_shortcut ? 0 : 1};
    return true;
}
