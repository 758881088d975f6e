/* How Hopper's TMA unit feeds a layer on bytes, and how a warpgroup multiplies what arrives.
 *
 * A step is 128 bytes of the filters' depth. Where a tap has only 32 or 64 channels, a step's
 * windows are several narrow boxes, one for each tap. */
#pragma once

#include "backend/cuda/common/tensor_map.cuh"
#include "backend/cuda/common/tma.cuh"
#include "backend/cuda/quantized/byte_products.cuh"

constexpr int slice_bytes = 32;
constexpr int step_slices = box_bytes / slice_bytes;

struct FedByteJob : ByteJob {
    CUtensorMap input_map; /* of a picture if `has_windows`, else of a matrix */
    CUtensorMap weights_map;
    bool has_windows;
    int box_width; /* bytes in a row of the input's boxes */
    int box_size;
    int boxes; /* in a whole window */
    int boxes_per_step;
    sn_divisor boxes_per_tap;
    int steps;
    int last_slices;       /* those of the last step */
    uint32_t input_layout; /* the high word of a warpgroup's descriptor of the boxes */
    uint4 slice_offsets;   /* within a step's boxes, in vectors */
};

/* False on other GPUs too. */
bool tma_can_feed_bytes(const ByteJob &job);

/* All but the maps, for tiles of `rows`. */
FedByteJob plan_byte_feed(const ByteJob &job, int rows);

snug_status map_byte_input(FedByteJob &job, int rows);

/* As channels, width, height and images. */
MappedTensor mapped_picture(const sn_cuda_pixels &pixels, int channels);

/* Flat pixels of bytes as a matrix, whose boxes are `width` wide. */
MappedTensor mapped_rows(const sn_cuda_pixels &pixels, int channels, int width);

/* The high word of describe_rows, for rows of any width whose groups of eight are `pitch` rows
 * apart. */
__host__ __device__ constexpr uint32_t layout_of_rows(int width, int pitch) {
    return uint32_t(width * pitch / SN_BYTE_VECTOR) | (width == 32   ? 3U
                                                       : width == 64 ? 2U
                                                                     : 1U)
                                                          << 30;
}

__host__ __device__ inline int boxes_in_step(const FedByteJob &job, int step) {
    return SN_MIN(job.boxes_per_step, job.boxes - step * job.boxes_per_step);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ inline int depth_at_step(const FedByteJob &job, int step) {
    uint32_t tap = step * job.boxes_per_step;
    int channel = peel(tap, job.boxes_per_tap) * box_bytes;
    return int(tap) * job.channels + channel;
}

/* The windows of a tile's rows. */
struct ByteWindows {
    const FedByteJob &job;
    int row;
    BoxCorner corner;

    __device__ ByteWindows(const FedByteJob &work, int first_row) : job(work), row(first_row) {
        const OutputPixel pixel(job, row);
        corner = {pixel.x * job.window.strides[1] - job.window.pads[1],
                  pixel.y * job.window.strides[0] - job.window.pads[0], int(pixel.image)};
    }

    __device__ void start(char *to, Barrier &filled, int step) const {
        if (!job.has_windows) {
            start_box(to, job.input_map, filled, step * box_bytes, row);
            return;
        }
#pragma unroll 1
        for (int box = 0; box < boxes_in_step(job, step); box++, to += job.box_size) {
            uint32_t tap = step * job.boxes_per_step + box;
            int channel = peel(tap, job.boxes_per_tap) * box_bytes;
            int across = peel(tap, job.kernel_width) * job.window.dilations[1];
            start_windows(to, job.input_map, filled, channel, corner.x, corner.y, corner.image,
                          across, int(tap) * job.window.dilations[0]);
        }
    }
};

/* The low word of describe_rows. It counts vectors. */
__device__ inline uint32_t locate_rows(const void *first) {
    return uint32_t(describe_rows(first));
}

/* As start_warpgroup, for a step whose slices lie at `offsets` from `windows`. */
template <sn_code_format Format, bool FiltersFirst, int Slices = step_slices, int Fragments>
__device__ inline void start_byte_step(ByteSum<Format> (&sums)[Fragments][4], uint32_t layout,
                                       uint32_t windows, uint4 offsets, uint32_t filters) {
    using Swapped = std::conditional_t<Format == SN_FORMAT_UINT8, UnsignedOnRight, Code<Format>>;
    const uint32_t each[] = {offsets.x, offsets.y, offsets.z, offsets.w};
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED_FOR(slice, Slices) {
        uint64_t input = uint64_t(layout) << 32 | (windows + each[slice]);
        uint64_t weights = uint64_t(layout_of_rows(box_bytes, 8)) << 32 | (filters + 2 * slice);
        if constexpr (FiltersFirst) {
            multiply_slice<Swapped>(sums, weights, input);
        } else {
            multiply_slice<Code<Format>>(sums, input, weights);
        }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* The same for a step that may be short. */
template <sn_code_format Format, bool FiltersFirst, int Fragments>
__device__ inline void start_slices(ByteSum<Format> (&sums)[Fragments][4], uint32_t layout,
                                    int slices, uint32_t windows, uint4 offsets, uint32_t filters) {
    if (slices == step_slices) {
        start_byte_step<Format, FiltersFirst>(sums, layout, windows, offsets, filters);
    } else if (slices == 2) {
        start_byte_step<Format, FiltersFirst, 2>(sums, layout, windows, offsets, filters);
    } else if (slices == 1) {
        start_byte_step<Format, FiltersFirst, 1>(sums, layout, windows, offsets, filters);
    } else {
        start_byte_step<Format, FiltersFirst, 3>(sums, layout, windows, offsets, filters);
    }
}

/* The tap that lies outside, or else the middle one. */
__device__ inline int missing_tap(const ByteJob &job, int axis, int at, int64_t size) {
    int first = at * job.window.strides[axis] - job.window.pads[axis];
    return first < 0 ? 0 : first + 2 >= int(size) ? 2 : 1;
}

/* The TMA unit pads with zeros, so a pixel's sums begin with what the zero point would have added.
 * This is its row of `border_sums`. */
__device__ inline int border_of(const ByteJob &job, int y, int x) {
    return 3 * missing_tap(job, 0, y, job.input.height) + missing_tap(job, 1, x, job.input.width);
}

constexpr int no_border = 4;

#endif
