/* Pools of up to three spatial axes, and Col2Im. */
#include "backend/cuda/common/volume.cuh"
#include "backend/cuda/spatial/windows.h"

namespace {

struct WindowAxis {
    int kernel = 1;
    int dilation = 1;
    int pad_begin = 0;
    int pad_end = 0;
    sn_divisor stride = sn_divisor_of(1);
};

struct VolumeWindow {
    WindowAxis axes[volume_axes];

    explicit VolumeWindow(const sn_window &window) {
        for (int own = 0; own < window.rank; own++) {
            axes[own + volume_axes - window.rank] = {
                int(window.kernel[own]), int(window.dilations[own]), int(window.pads_begin[own]),
                int(window.pads_end[own]), sn_divisor_of(window.strides[own])};
        }
    }

    /* Calls body(taps), in row-major order, for each tap that reaches(axis, tap) on all axes. */
    template <typename Reaches, typename Body>
    __device__ void visit(Reaches reaches, Body body) const {
#pragma unroll 1
        for (int z = 0; z < axes[0].kernel; z++) {
#pragma unroll 1
            for (int y = 0; y < axes[1].kernel; y++) {
                if (!reaches(0, z) || !reaches(1, y)) {
                    continue;
                }
#pragma unroll 1
                for (int x = 0; x < axes[2].kernel; x++) {
                    if (reaches(2, x)) {
                        body(z, y, x);
                    }
                }
            }
        }
    }
};

struct Pooling {
    Voxels voxels;
    VolumeWindow window;
    Volume output;
    Volume input;
    Volume indices;   /* without data if they are not wanted */
    Volume numbering; /* whose offsets are the indices of the input's elements */
    sn_cuda_pool_kind kind;
    bool counts_pads;
    bool squares;
    float margin_value;
};

/* The taps of an average that lie in the input, or if they count in its padding. */
__device__ int count_taps(const Pooling &job, const int (&starts)[volume_axes]) {
    int product = 1;
    UNROLLED_FOR(axis, volume_axes) {
        const WindowAxis &along = job.window.axes[axis];
        int begin = job.counts_pads ? -along.pad_begin : 0;
        int end = job.input.sizes[axis] + (job.counts_pads ? along.pad_end : 0);
        int count = 0;
#pragma unroll 1
        for (int tap = 0; tap < along.kernel; tap++) {
            int position = starts[axis] + tap * along.dilation;
            count += position >= begin && position < end;
        }
        product *= count;
    }
    return product;
}

template <typename T>
__global__ void __launch_bounds__(block_threads)
    volume_pool_kernel(const __grid_constant__ Pooling job) {
    Voxel voxel;
    bool exists = job.voxels.find(voxel);
    await_inputs();
    if (!exists) {
        return;
    }
    const WindowAxis *axes = job.window.axes;
    int starts[volume_axes];
    UNROLLED_FOR(axis, volume_axes) {
        starts[axis] = voxel.at[axis] * int(axes[axis].stride.value) - axes[axis].pad_begin;
    }
    auto position = [&](int axis, int tap) { return starts[axis] + tap * axes[axis].dilation; };
    auto reaches = [&](int axis, int tap) {
        return uint32_t(position(axis, tap)) < uint32_t(job.input.sizes[axis]);
    };
    const T *plane = job.input.plane<T>(voxel.image, voxel.channel);
    float result = job.kind == SN_CUDA_MAX_POOL ? job.margin_value : 0;
    int64_t best = -1;
    job.window.visit(reaches, [&](int z, int y, int x) {
        const int at[] = {position(0, z), position(1, y), position(2, x)};
        float value = float(plane[job.input.offset(at)]);
        if (job.kind != SN_CUDA_MAX_POOL) {
            result += job.kind == SN_CUDA_AVERAGE_POOL ? value
                      : job.squares                    ? value * value
                                                       : fabsf(value);
        } else if (best < 0 || (!(value <= result) && !isnan(result))) {
            result = value;
            best = voxel.image * job.numbering.image_stride +
                   voxel.channel * job.numbering.channel_stride + job.numbering.offset(at);
        }
    });
    if (job.kind == SN_CUDA_AVERAGE_POOL) {
        result /= float(max(count_taps(job, starts), 1));
    } else if (job.kind == SN_CUDA_LP_POOL) {
        result = job.squares ? sqrtf(result) : result;
    } else if (best < 0 && isnan(result)) {
        result = -INFINITY;
    }
    job.output.plane<T>(voxel.image, voxel.channel)[job.output.offset(voxel.at)] = T(result);
    if (job.indices.data != nullptr) {
        job.indices.plane<int64_t>(voxel.image, voxel.channel)[job.indices.offset(voxel.at)] = best;
    }
}

struct Columns {
    Voxels voxels;
    VolumeWindow window;
    Volume output;
    sn_tensor input;
    int blocks[volume_axes];
};

/* A voxel gathers from the blocks that cover it. */
template <typename T>
__global__ void __launch_bounds__(block_threads)
    col2im_kernel(const __grid_constant__ Columns job) {
    Voxel voxel;
    bool exists = job.voxels.find(voxel);
    await_inputs();
    if (!exists) {
        return;
    }
    const WindowAxis *axes = job.window.axes;
    /* The block whose tap lands on the voxel, or -1. */
    auto block = [&](int axis, int tap) {
        int start = voxel.at[axis] + axes[axis].pad_begin - tap * axes[axis].dilation;
        uint32_t index = max(start, 0);
        bool is_whole = peel(index, axes[axis].stride) == 0;
        return start >= 0 && is_whole && int(index) < job.blocks[axis] ? int(index) : -1;
    };
    float sum = 0;
    job.window.visit(
        [&](int axis, int tap) { return block(axis, tap) >= 0; },
        [&](int z, int y, int x) {
            int row = ((voxel.channel * axes[0].kernel + z) * axes[1].kernel + y) * axes[2].kernel;
            int column = (block(0, z) * job.blocks[1] + block(1, y)) * job.blocks[2] + block(2, x);
            const int64_t *strides = job.input.strides;
            int64_t at = voxel.image * strides[0] + (row + x) * strides[1] + column * strides[2];
            sum += float(static_cast<const T *>(job.input.data)[at]);
        });
    job.output.plane<T>(voxel.image, voxel.channel)[job.output.offset(voxel.at)] = T(sum);
}

} // namespace

snug_status sn_cuda_volume_pool(snug_stream stream, const sn_pool_args *args,
                                sn_cuda_pool_kind kind) {
    sn_tensor numbering = args->input;
    memcpy(numbering.strides, args->numbering, sizeof numbering.strides);
    const Pooling job = {Voxels(args->output, 1),
                         VolumeWindow(args->window),
                         Volume(args->output),
                         Volume(args->input),
                         Volume(args->indices),
                         Volume(numbering),
                         kind,
                         args->window.count_include_pad,
                         args->power == 2,
                         float(args->margin_value)};
    return with_real(args->output.dtype, [&](auto real) {
        return launch(volume_pool_kernel<decltype(real)>, grid_over(job.voxels.items), stream, job);
    });
}

snug_status sn_cuda_col2im(snug_stream stream, const sn_column_args *args) {
    Columns job = {Voxels(args->output, 1),
                   VolumeWindow(args->window),
                   Volume(args->output),
                   args->input,
                   {1, 1, 1}};
    for (int own = 0; own < args->window.rank; own++) {
        job.blocks[own + volume_axes - args->window.rank] = int(args->blocks[own]);
    }
    return with_real(args->output.dtype, [&](auto real) {
        return launch(col2im_kernel<decltype(real)>, grid_over(job.voxels.items), stream, job);
    });
}
