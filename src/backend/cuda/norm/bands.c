/* Measures and rescales the bands of a tiled picture with the group norm's kernels, where their
 * channels are innermost. ops/norm/plane_elements.h has the reference kernels. */
#include "backend/cuda/common/items.h"
#include "backend/cuda/common/kernels.h"
#include "backend/cuda/norm/group_norm.h"
#include "ir/type.h"
#include "ops/elements.h"

static bool suits(const sn_tensor *image) {
    return (image->dtype == SNUG_FLOAT32 || sn_dtype_is_half(image->dtype)) &&
           sn_tensor_has_layout(image, SN_LAYOUT_CHANNELS_LAST) &&
           sn_tensor_count(image) < SN_CUDA_MAX_ITEMS / 2;
}

static sn_cuda_group_norm_job job_for(const sn_tensor *image, float *workspace) {
    return (sn_cuda_group_norm_job){.input = image->data,
                                    .dtype = image->dtype,
                                    .images = 1,
                                    .pixels = (int)(image->dims[2] * image->dims[3]),
                                    .channels = (int)image->dims[1],
                                    .workspace = workspace};
}

static snug_status measure(snug_stream stream, const sn_measure_planes_args *args) {
    sn_cuda_group_norm_job job = job_for(&args->image, args->parts.results);
    job.parts = (int)args->parts.count;
    return sn_cuda_measure_parts(stream, &job);
}

static snug_status rescale(snug_stream stream, const sn_rescale_planes_args *args) {
    sn_cuda_group_norm_job job = job_for(&args->image, args->rescaling);
    int64_t channels = job.channels;
    job.output = args->output.data;
    job.scale = (sn_cuda_parameter){args->rescaling + SN_RESCALING_SCALE * channels, true};
    job.bias = (sn_cuda_parameter){args->rescaling + SN_RESCALING_BIAS * channels, true};
    job.activation = args->activation;
    return sn_cuda_apply_norm(stream, &job);
}

snug_status sn_cuda_launch_band_or_elements(struct sn_device *device, snug_stream stream,
                                            int element, const void *arguments, size_t size,
                                            int64_t count) {
    const sn_measure_planes_args *measured = arguments;
    if (element == SN_ELEMENT_measure_planes && suits(&measured->image)) {
        return measure(stream, measured);
    }
    const sn_rescale_planes_args *rescaled = arguments;
    if (element == SN_ELEMENT_rescale_planes && suits(&rescaled->image) &&
        suits(&rescaled->output) && rescaled->output.dtype == rescaled->image.dtype) {
        return rescale(stream, rescaled);
    }
    return sn_cuda_launch_elements(device, stream, element, arguments, size, count);
}
