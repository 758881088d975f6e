/* The kernel class of DFT and STFT. */
#include "backend/cuda/signal/fft.h"

#include "backend/cuda/common/operands.h"

/* One block takes a whole signal, so a long prime factor is better spread over the chip by the
 * reference kernel. */
#define MOST_RADIX 2048

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "DFT") || sn_node_is(node, "STFT")) && sn_cuda_takes_reals(node);
}

static bool has_small_factors(int64_t length) {
    for (int64_t factor = 2; factor <= MOST_RADIX && length > MOST_RADIX; factor++) {
        while (length % factor == 0) {
            length /= factor;
        }
    }
    return length <= MOST_RADIX;
}

static snug_status plan(sn_step *step) {
    sn_fourier_args args;
    SN_TRY(sn_cuda_verdict(sn_cuda_reference_arguments(step, NULL, &args, sizeof args) &&
                           sn_cuda_has_small_count(&step->outputs[0]) &&
                           sn_cuda_is_small(args.length) && has_small_factors(args.length)));
    if (args.length > SN_CUDA_FFT_SHARED_LENGTH) {
        const int64_t *last = &args.output.dims[args.output.rank - 2];
        int64_t signals = sn_tensor_count(&args.output) / (last[0] * last[1]);
        step->workspace_size = (size_t)(signals * args.length) * SN_CUDA_FFT_BYTES_PER_SAMPLE;
    }
    return SNUG_OK;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_fourier_args args;
    SN_TRY(sn_cuda_verdict(sn_cuda_reference_arguments(step, frame, &args, sizeof args)));
    return sn_cuda_fft(frame->stream, &args,
                       step->workspace_size > 0 ? sn_workspace(frame, step) : NULL);
}

const sn_kernel_class sn_cuda_fft_kernel = {
    .name = "fft",
    .accepts = accepts,
    .plan = plan,
    .launch = launch,
};
