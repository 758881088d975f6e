/* RoiAlign with channels innermost: a thread for a pack of channels in each bin. */
#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/movement/roi_align.h"

namespace {

struct Bins {
    sn_divisor vectors;
    sn_divisor columns;
    sn_divisor rows;
    uint32_t items;
};

template <typename T, int N>
__device__ void pool_sample(const sn_roi_align_args &args, const T *plane, sn_straddle y,
                            sn_straddle x, Floats<N> &result) {
    Words<T, N> pixels[4] = {};
    if (y.inside && x.inside) {
        UNROLLED_FOR(corner, 4) {
            pixels[corner] =
                load_words<N>(plane + (corner & 2 ? y.high : y.low) * args.input.strides[2] +
                              (corner & 1 ? x.high : x.low) * args.input.strides[3]);
        }
    }
    UNROLLED_FOR(corner, 4) {
        float weight = (corner & 2 ? y.high_weight : 1 - y.high_weight) *
                       (corner & 1 ? x.high_weight : 1 - x.high_weight);
        const Floats<N> values = widen<T, N>(pixels[corner]);
        if (args.regions.takes_max) {
            UNROLLED_FOR(element, N) {
                result[element] = fmaxf(result[element], weight * values[element]);
            }
        } else {
            UNROLLED_FOR(element, N) {
                result[element] += weight * values[element];
            }
        }
    }
}

template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    roi_align_kernel(const __grid_constant__ sn_roi_align_args args, const Bins bins) {
    const sn_regions *regions = &args.regions;
    uint32_t region = thread_item();
    int channel = peel(region, bins.vectors) * N;
    int column = peel(region, bins.columns);
    int row = peel(region, bins.rows);
    await_inputs();
    if (thread_item() >= bins.items) {
        return;
    }
    Floats<N> result = filled<N>(0);
    int64_t batch = 0;
    if (sn_region_batch(regions, region, &batch)) {
        const T *plane = static_cast<const T *>(args.input.data) + batch * args.input.strides[0] +
                         channel * args.input.strides[1];
        const sn_bin rows = sn_region_bin(regions, region, 0, row);
        const sn_bin columns = sn_region_bin(regions, region, 1, column);
        result = filled<N>(sn_bin_initial(regions, &rows, &columns));
        for (int32_t i = rows.first; i < rows.end; i++) {
            const sn_straddle y = sn_bin_sample(&rows, i, regions->sizes[0]);
            for (int32_t j = columns.first; j < columns.end; j++) {
                pool_sample(args, plane, y, sn_bin_sample(&columns, j, regions->sizes[1]), result);
            }
        }
        float factor = sn_bin_factor(regions, &rows, &columns);
        UNROLLED_FOR(element, N) {
            result[element] *= factor;
        }
    }
    const int64_t *strides = args.output.strides;
    store<N>(static_cast<T *>(args.output.data) + region * strides[0] + channel * strides[1] +
                 row * strides[2] + column * strides[3],
             result);
}

} // namespace

snug_status sn_cuda_roi_align(snug_stream stream, const sn_roi_align_args *args) {
    const sn_tensor &output = args->output;
    bool wide = is_wide(args->input, 1) && is_wide(output, 1);
    return with_vector_width(output.dtype, wide, [&](auto real, auto vector_size) {
        constexpr int count = decltype(vector_size)::value;
        const Bins bins = {sn_divisor_of(output.dims[1] / count), sn_divisor_of(output.dims[3]),
                           sn_divisor_of(output.dims[2]),
                           uint32_t(sn_tensor_count(&output) / count)};
        return launch(roi_align_kernel<decltype(real), count>, grid_over(bins.items), stream, *args,
                      bins);
    });
}
