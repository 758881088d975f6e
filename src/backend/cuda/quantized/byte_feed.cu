/* Decides whether the TMA unit can feed a layer on bytes, and describes the operands to it. */
#include "backend/cuda/quantized/byte_feed.cuh"

#include <algorithm>

namespace {

/* The TMA unit's limits. */
constexpr int farthest_reach = 127;
constexpr int widest_stride = 8;

/* From the input's last pixel to the corner of the last window. */
int last_window(const ByteJob &job, int axis) {
    int64_t input = axis == 0 ? job.input.height : job.input.width;
    int64_t output = axis == 0 ? job.output.height : job.output.width;
    return int((output - 1) * job.window.strides[axis] - job.window.pads[axis] - (input - 1));
}

/* How far the last window reaches past the input. */
int overhang(const ByteJob &job, int axis) {
    return last_window(job, axis) + (job.window.kernel[axis] - 1) * job.window.dilations[axis];
}

bool is_padded(const ByteJob &job) {
    return !job.is_packed && std::max({job.window.pads[0], job.window.pads[1], overhang(job, 0),
                                       overhang(job, 1)}) > 0;
}

bool is_matrix(const ByteJob &job) {
    const sn_cuda_byte_window &window = job.window;
    return job.is_packed || (window.kernel[0] * window.kernel[1] == 1 && window.strides[0] == 1 &&
                             window.strides[1] == 1 && !is_padded(job) && window.pads[0] == 0 &&
                             window.pads[1] == 0 && is_flat(job.input));
}

bool can_feed_windows(const ByteJob &job) {
    const sn_cuda_byte_window &window = job.window;
    const sn_cuda_pixels &input = job.input;
    bool fits = sn_cuda_fills_boxes(job.channels) && input.height > 1 && input.width > 1 &&
                input.row >= input.width * input.pixel &&
                (input.images == 1 || input.image >= input.height * input.row);
    bool has_borders = job.border_sums != nullptr;
    for (int axis = 0; axis < 2; axis++) {
        fits &= window.strides[axis] <= widest_stride &&
                std::max({abs(window.pads[axis]), abs(last_window(job, axis)),
                          (window.kernel[axis] - 1) * window.dilations[axis]}) <= farthest_reach;
        has_borders &=
            window.dilations[axis] == 1 && window.pads[axis] <= 1 && overhang(job, axis) <= 1;
    }
    return fits && (job.input_zero == nullptr || !is_padded(job) || has_borders);
}

uint32_t slice_offset(const FedByteJob &job, int slice) {
    int byte = slice * slice_bytes;
    return (byte / job.box_width * job.box_size + byte % job.box_width) / SN_BYTE_VECTOR;
}

} // namespace

bool tma_can_feed_bytes(const ByteJob &job) {
    return current_chip().has_warpgroups && job.groups == 1 && job.input.pixel >= job.channels &&
           (is_matrix(job) || can_feed_windows(job)) && can_encode_tensor_maps();
}

FedByteJob plan_byte_feed(const ByteJob &layer, int rows) {
    FedByteJob job = {layer};
    job.has_windows = !is_matrix(job);
    job.border_sums = is_padded(job) ? job.border_sums : nullptr;
    job.box_width = job.channels == 32 || job.channels == 64 ? job.channels : box_bytes;
    job.box_size = rows * job.box_width;
    job.boxes_per_tap = sn_divisor_of(sn_divide_up(job.channels, box_bytes));
    job.boxes = int(job.boxes_per_tap.value) * job.window.kernel[0] * job.window.kernel[1];
    job.boxes_per_step = box_bytes / job.box_width;
    job.steps = int(sn_divide_up(job.boxes, job.boxes_per_step));
    job.last_slices = boxes_in_step(job, job.steps - 1) * job.box_width / slice_bytes;
    job.input_layout = layout_of_rows(job.box_width, 8);
    job.slice_offsets = {0, slice_offset(job, 1), slice_offset(job, 2), slice_offset(job, 3)};
    return job;
}

MappedTensor mapped_picture(const sn_cuda_pixels &pixels, int channels) {
    auto size = int(snug_dtype_size(pixels.dtype));
    int64_t row = pixels.height > 1 ? pixels.row : pixels.width * pixels.pixel;
    int64_t image = pixels.images > 1 ? pixels.image : pixels.height * row;
    return {pixels.data,
            4,
            {cuuint64_t(channels), cuuint64_t(pixels.width), cuuint64_t(pixels.height),
             cuuint64_t(pixels.images)},
            {cuuint64_t(pixels.pixel * size), cuuint64_t(row * size), cuuint64_t(image * size)},
            size};
}

MappedTensor mapped_rows(const sn_cuda_pixels &pixels, int channels, int width) {
    return {pixels.data,
            2,
            {cuuint64_t(channels), cuuint64_t(sn_cuda_pixel_count(&pixels))},
            {cuuint64_t(pixels.pixel)},
            1,
            false,
            width};
}

snug_status map_byte_input(FedByteJob &job, int rows) {
    if (!job.has_windows) {
        return encode_tiled_map(job.input_map, mapped_rows(job.input, job.channels, job.box_width),
                                rows);
    }
    const sn_cuda_byte_window &window = job.window;
    MappedTensor input = mapped_picture(job.input, job.channels);
    input.row_bytes = job.box_width;
    return encode_im2col_map(job.input_map, input, {-window.pads[1], -window.pads[0]},
                             {last_window(job, 1), last_window(job, 0)},
                             {1, cuuint32_t(window.strides[1]), cuuint32_t(window.strides[0]), 1},
                             rows);
}
