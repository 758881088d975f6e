/* Finds the steps that run as back-to-back layers on bytes. */
#include "backend/cuda/quantized/byte_b2b.h"

#include "backend/cuda/fused/merging.h"
#include "backend/cuda/quantized/b2b_bytes.h"
#include "ops/quantize/layer.h"

static bool describe(const sn_merge_part *parts, int count, const sn_frame *frame,
                     sn_cuda_byte_b2b *b2b) {
    b2b->first = SN_B2B_LAYERS - count;
    for (int i = 0; i < count; i++) {
        if (!sn_cuda_describe_pointwise_bytes(&parts[i].step, frame,
                                              &b2b->layers[b2b->first + i])) {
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

static snug_status launch_b2b(const sn_step *step, const sn_frame *frame) {
    const sn_merged *merged = step->state;
    sn_cuda_byte_b2b b2b;
    describe(merged->parts, merged->merge.count, frame, &b2b);
    return sn_cuda_run_byte_b2b(frame->stream, &b2b);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cuda_launch_merged(step, frame, launch_b2b);
}

static const sn_kernel_class b2b_class = {.name = "back-to-back int8", .launch = launch};

bool sn_cuda_merge_byte_b2b(const sn_merge_part *parts, size_t count, sn_merge *merge) {
    if (count < 2 || !sn_is_quantized_layer(parts[0].step.node) ||
        !sn_is_quantized_layer(parts[1].step.node)) {
        return false;
    }
    bool has_shortcut =
        count >= 3 && parts[0].lifetime == 1 && reads_all(&parts[1], SN_RESIDUAL_INPUT, &parts[0]);
    int taken = has_shortcut ? 3 : 2;
    sn_cuda_byte_b2b b2b;
    if (!describe(parts, taken, NULL, &b2b) ||
        !reads_all(&parts[taken - 1], 0, &parts[taken - 2]) || !sn_cuda_byte_b2b_pays(&b2b)) {
        return false;
    }
    *merge = (sn_merge){.kind = &b2b_class,
                        .count = taken,
                        .links = taken - 1,
                        .skipped = has_shortcut ? 1 : 0,
                        .in_place = has_shortcut ? 0 : 1};
    return true;
}
