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
    int slices;            /* in a whole window */
    uint64_t input_layout; /* a warpgroup's descriptor of the boxes, less their address */
    uint4 slice_offsets;   /* within a step's boxes, in vectors */
};

/* False on other GPUs too. */
bool tma_can_feed_bytes(const ByteJob &job);

/* All but the maps, for tiles of `rows`. */
FedByteJob plan_byte_feed(const ByteJob &job, int rows);

snug_status map_byte_input(FedByteJob &job, int rows);
snug_status map_byte_weights(FedByteJob &job, int columns);

/* As channels, width, height and images. */
MappedTensor mapped_picture(const sn_cuda_pixels &pixels, int channels);

/* As describe_rows without the address, for rows of any width whose groups of eight are `pitch`
 * rows apart. */
inline uint64_t layout_of_rows(int width, int pitch) {
    uint64_t swizzle = width == 32 ? 3 : width == 64 ? 2 : 1;
    return uint64_t(1) << 16 | uint64_t(width * pitch / SN_BYTE_VECTOR) << 32 | swizzle << 62;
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

/* As start_warpgroup, for a step whose slices lie at `offsets` from `windows`. */
template <sn_code_format Format, int Fragments>
__device__ inline void start_byte_step(ByteSum<Format> (&sums)[Fragments][4], const FedByteJob &job,
                                       int step, const void *windows, uint4 offsets,
                                       const void *filters) {
    const uint32_t each[] = {offsets.x, offsets.y, offsets.z, offsets.w};
    uint32_t first = (shared_address(windows) & 0x3ffffU) >> 4;
    int slices = job.slices - step * step_slices;
    auto start = [&](int count) {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        UNROLLED_FOR(slice, count) {
            multiply_slice<Code<Format>>(sums, job.input_layout | (first + each[slice]),
                                         describe_rows(filters) + 2 * slice);
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    };
    if (slices >= step_slices) {
        start(step_slices);
    } else if (slices == 1) {
        start(1);
    } else if (slices == 2) {
        start(2);
    } else {
        start(3);
    }
}

/* The tap that lies outside, or else the middle one. */
__device__ inline int missing_tap(const ByteJob &job, int axis, int at, int64_t size) {
    int first = at * job.window.strides[axis] - job.window.pads[axis];
    return first < 0 ? 0 : first + 2 >= int(size) ? 2 : 1;
}

/* The TMA unit pads with zeros, so the sums begin with what the zero point would have added. This
 * is for the upper or the lower of a thread's two rows, which is the pixel (y, x). */
template <typename Sum, int Fragments>
__device__ inline void add_border(Sum (&sums)[Fragments][4], const ByteJob &job, int half, int y,
                                  int x, int first_column, int zero) {
    constexpr int interior = 4;
    int border =
        3 * missing_tap(job, 0, y, job.input.height) + missing_tap(job, 1, x, job.input.width);
    if (border != interior) {
        const int32_t *missing =
            job.border_sums + border * job.columns + first_column + threadIdx.x % 4 * 2;
        UNROLLED_FOR(fragment, Fragments) {
            int2 both = {};
            if (first_column + fragment * 8 < job.columns) {
                both = *reinterpret_cast<const int2 *>(missing + fragment * 8);
            }
            sums[fragment][2 * half] = both.x * zero;
            sums[fragment][2 * half + 1] = both.y * zero;
        }
    }
}

#endif
