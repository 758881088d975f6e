/* Copies between strided tensors: in wide units along a shared row, or through a tile. */
#include "backend/cuda/common/kernels.h"
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/movement/copy.h"

namespace {

/* Strides count units. */
template <typename Unit>
__global__ void __launch_bounds__(block_threads)
    copy_kernel(Unit *to, const Unit *from, const __grid_constant__ Walk<2> walk) {
    int64_t at[2] = {};
    walk.locate(thread_item(), at);
    await_inputs();
    if (thread_item() < walk.items) {
        to[at[0]] = from[at[1]];
    }
}

/* Several copies of few axes, each of which takes the blocks from `first_block` on. */
struct Copies {
    static constexpr int axes = 4;
    int count;
    uint32_t first_block[SN_CUDA_COPIES_TOGETHER];
    struct {
        void *to;
        const void *from;
        Walk<2, axes> walk;
    } parts[SN_CUDA_COPIES_TOGETHER];
};

template <typename Unit>
__global__ void __launch_bounds__(block_threads) copies_kernel(const __grid_constant__ Copies job) {
    int index = 0;
    while (index + 1 < job.count && blockIdx.x >= job.first_block[index + 1]) {
        index++;
    }
    const auto &part = job.parts[index];
    uint32_t item = (blockIdx.x - job.first_block[index]) * block_threads + threadIdx.x;
    int64_t at[2] = {};
    part.walk.locate(item, at);
    await_inputs();
    if (item < part.walk.items) {
        static_cast<Unit *>(part.to)[at[0]] = static_cast<const Unit *>(part.from)[at[1]];
    }
}

constexpr int chunk_bits = 11;
constexpr int chunk_elements = 1 << chunk_bits;
constexpr int chunk_passes = chunk_elements / block_threads;

/* Rows are neighbours in the target, and columns in the source. */
struct Transposition {
    Walk<2> batches;
    sn_divisor row_chunks;
    sn_divisor column_chunks;
    int rows;
    int columns;
    int column_bits; /* a tile is 2^column_bits wide */
    int64_t to_row_stride;
    int64_t to_column_stride;
    int64_t from_row_stride;
};

template <typename Unit>
__global__ void __launch_bounds__(block_threads)
    transpose_kernel(Unit *to, const Unit *from, const __grid_constant__ Transposition job) {
    __shared__ Unit chunk[chunk_elements * 3 / 2];
    await_inputs();
    int row_bits = chunk_bits - job.column_bits;
    int pitch = (1 << job.column_bits) + 1;
    uint32_t item = blockIdx.x;
    int first_column = peel(item, job.column_chunks) << job.column_bits;
    int first_row = peel(item, job.row_chunks) << row_bits;
    int rows = job.rows - first_row;
    int columns = job.columns - first_column;
    int64_t at[2] = {first_row * job.to_row_stride + first_column * job.to_column_stride,
                     first_row * job.from_row_stride + first_column};
    job.batches.locate(item, at);

    Unit held[chunk_passes] = {};
#pragma unroll
    for (int pass = 0; pass < chunk_passes; pass++) {
        int index = pass * block_threads + int(threadIdx.x);
        int row = index >> job.column_bits;
        int column = index - (row << job.column_bits);
        if (row < rows && column < columns) {
            held[pass] = from[at[1] + row * job.from_row_stride + column];
        }
    }
#pragma unroll
    for (int pass = 0; pass < chunk_passes; pass++) {
        int index = pass * block_threads + int(threadIdx.x);
        chunk[index + (index >> job.column_bits)] = held[pass];
    }
    __syncthreads();
#pragma unroll
    for (int pass = 0; pass < chunk_passes; pass++) {
        int index = pass * block_threads + int(threadIdx.x);
        int column = index >> row_bits;
        int row = index - (column << row_bits);
        if (row < rows && column < columns) {
            to[at[0] + row * job.to_row_stride + column * job.to_column_stride] =
                chunk[row * pitch + column];
        }
    }
}

snug_status transpose(snug_stream stream, const sn_tensor &to, const sn_tensor &from,
                      int column_axis) {
    int row_axis = to.rank - 1;
    Transposition job;
    job.rows = int(to.dims[row_axis]);
    job.columns = int(to.dims[column_axis]);
    /* Nearly square, unless one side is too short for that. */
    int row_bits = SN_MIN(bits_to_hold(job.rows), (chunk_bits + 1) / 2);
    job.column_bits = SN_MIN(bits_to_hold(job.columns), chunk_bits - row_bits);
    job.row_chunks = sn_divisor_of(sn_divide_up(job.rows, chunk_elements >> job.column_bits));
    job.column_chunks = sn_divisor_of(sn_divide_up(job.columns, 1 << job.column_bits));
    job.to_row_stride = to.strides[row_axis];
    job.to_column_stride = to.strides[column_axis];
    job.from_row_stride = from.strides[row_axis];
    for (int axis = row_axis - 1; axis >= 0; axis--) {
        if (axis != column_axis) {
            job.batches.add(to.dims[axis], {to.strides[axis], from.strides[axis]});
        }
    }
    int64_t chunks = job.batches.items * job.row_chunks.value * job.column_chunks.value;
    return with_unit(snug_dtype_size(to.dtype), [&](auto unit) {
        using Unit = decltype(unit);
        if constexpr (sizeof unit == 16) {
            return sn_fail(SNUG_INTERNAL_ERROR, "no element has 16 bytes");
        } else {
            return launch(transpose_kernel<Unit>, {dim3(unsigned(chunks)), dim3(block_threads)},
                          stream, static_cast<Unit *>(to.data),
                          static_cast<const Unit *>(from.data), job);
        }
    });
}

/* The source's innermost axis, if it is not the target's and tiles would be well filled; or -1. */
int transposed_axis(const sn_tensor &from) {
    int inner = from.rank - 1;
    for (int axis = 0; axis < inner && llabs(from.strides[inner]) > 1; axis++) {
        if (from.strides[axis] == 1 && from.dims[axis] * from.dims[inner] >= chunk_elements / 4) {
            return axis;
        }
    }
    return -1;
}

template <int Axes> Walk<2, Axes> walk_in_units(const sn_tensor *pair, int vector_size) {
    const sn_tensor to = in_units(pair[0], vector_size);
    const sn_tensor from = in_units(pair[1], vector_size);
    Walk<2, Axes> walk;
    for (int axis = to.rank - 1; axis >= 0; axis--) {
        walk.add(to.dims[axis], {to.strides[axis], from.strides[axis]});
    }
    return walk;
}

snug_status copy_rows(snug_stream stream, const sn_tensor *pair) {
    int vector_size = SN_MIN(elements_in_unit(pair[0]), elements_in_unit(pair[1]));
    const Walk<2> walk = walk_in_units<SN_MAX_RANK>(pair, vector_size);
    return with_unit(vector_size * snug_dtype_size(pair[0].dtype), [&](auto unit) {
        using Unit = decltype(unit);
        return launch(copy_kernel<Unit>, grid_over(walk.items), stream,
                      static_cast<Unit *>(pair[0].data), static_cast<const Unit *>(pair[1].data),
                      walk);
    });
}

/* Cuts the outermost axis until each part has few enough elements to number. */
snug_status copy_halves(snug_stream stream, const sn_tensor &to, const sn_tensor &from) {
    sn_tensor parts[2] = {to, from};
    int64_t half = to.dims[0] / 2;
    for (sn_tensor &part : parts) {
        part.dims[0] = half;
    }
    SN_TRY(sn_cuda_copy_tensor(nullptr, stream, &parts[0], &parts[1]));
    for (sn_tensor &part : parts) {
        part.dims[0] = to.dims[0] - half;
        part.data = static_cast<char *>(part.data) +
                    half * part.strides[0] * int64_t(snug_dtype_size(part.dtype));
    }
    return sn_cuda_copy_tensor(nullptr, stream, &parts[0], &parts[1]);
}

} // namespace

snug_status sn_cuda_copy_tensor(sn_device *, snug_stream stream, const sn_tensor *to,
                                const sn_tensor *from) {
    sn_tensor pair[2] = {*to, *from};
    sn_tensors_collapse(pair, 2);
    if (sn_tensor_count(&pair[0]) >= SN_CUDA_MAX_ITEMS) {
        return copy_halves(stream, pair[0], pair[1]);
    }
    int axis = transposed_axis(pair[1]);
    return axis >= 0 ? transpose(stream, pair[0], pair[1], axis) : copy_rows(stream, pair);
}

snug_status sn_cuda_copy_together(snug_stream stream, const sn_tensor *to, const sn_tensor *from,
                                  int count) {
    sn_tensor pairs[SN_CUDA_COPIES_TOGETHER][2];
    Copies job = {};
    int vector_size = 16;
    for (int i = 0; i < count; i++) {
        sn_tensor *pair = pairs[job.count];
        pair[0] = to[i];
        pair[1] = from[i];
        sn_tensors_collapse(pair, 2);
        if (pair[0].rank > Copies::axes || sn_tensor_count(&pair[0]) >= SN_CUDA_MAX_ITEMS ||
            transposed_axis(pair[1]) >= 0) {
            SN_TRY(sn_cuda_copy_tensor(nullptr, stream, &pair[0], &pair[1]));
            continue;
        }
        vector_size =
            SN_MIN(vector_size, SN_MIN(elements_in_unit(pair[0]), elements_in_unit(pair[1])));
        job.count++;
    }
    if (job.count == 0) {
        return SNUG_OK;
    }
    uint32_t blocks = 0;
    for (int i = 0; i < job.count; i++) {
        job.parts[i] = {pairs[i][0].data, pairs[i][1].data,
                        walk_in_units<Copies::axes>(pairs[i], vector_size)};
        job.first_block[i] = blocks;
        blocks += uint32_t(sn_divide_up(job.parts[i].walk.items, block_threads));
    }
    return with_unit(vector_size * snug_dtype_size(to[0].dtype), [&](auto unit) {
        return launch(copies_kernel<decltype(unit)>, {dim3(blocks), dim3(block_threads)}, stream,
                      job);
    });
}
