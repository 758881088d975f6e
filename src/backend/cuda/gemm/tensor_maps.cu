/* Builds the TMA unit's maps of a GEMM's tensors, within the limits that it has. */
#include "backend/cuda/gemm/tensor_maps.cuh"

#include <algorithm>

namespace {

constexpr int64_t farthest_corner = 127;
constexpr int64_t longest_stride = 8;

/* The driver is not linked, so the runtime finds its functions. NULL if it cannot. */
template <typename Function> Function *driver_function(const char *name) {
    void *address = nullptr;
    cudaError_t error = cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault);
    return error == cudaSuccess ? reinterpret_cast<Function *>(address) : nullptr;
}

struct Encoders {
    decltype(cuTensorMapEncodeTiled) *matrix =
        driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
    decltype(cuTensorMapEncodeIm2col) *picture =
        driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
};

const Encoders &encoders() {
    static const Encoders found;
    return found;
}

bool has_faulty_driver() {
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess && version <= 13010;
}

/* Drivers up to 13.1 set a bit that is only right for tensors of 128 KiB or more. */
snug_status finish_tensor_map(CUresult result, CUtensorMap &map, uint64_t bytes) {
    static const bool is_faulty = has_faulty_driver();
    if (result != CUDA_SUCCESS) {
        return sn_fail(SNUG_DEVICE_ERROR, "the driver refused a tensor map (error %d)",
                       int(result));
    }
    if (is_faulty && bytes < (128 << 10)) {
        map.opaque[1] &= ~(uint64_t(1) << 21);
    }
    return SNUG_OK;
}

snug_status encode_matrix_map(CUtensorMap &map, const void *data, int64_t rows, int64_t columns,
                              int64_t pitch, int box_rows) {
    const cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows)};
    const cuuint64_t strides[] = {cuuint64_t(2 * pitch)};
    const cuuint32_t box[] = {tma_depth, cuuint32_t(box_rows)};
    const cuuint32_t steps[] = {1, 1};
    CUresult result = encoders().matrix(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, const_cast<void *>(data), sizes, strides, box,
        steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return finish_tensor_map(result, map, (sizes[1] - 1) * strides[0] + 2 * sizes[0]);
}

/* From the input's last pixel to the corner of the last window. */
int64_t last_corner(const sn_cuda_gemm_axis &axis) {
    return (axis.output - 1) * axis.stride - axis.pad_begin - (axis.input - 1);
}

snug_status encode_im2col_map(CUtensorMap &map, const void *data, const sn_cuda_gemm &gemm,
                              int box_rows) {
    const sn_cuda_gemm_axis &down = gemm.axes[0];
    const sn_cuda_gemm_axis &across = gemm.axes[1];
    auto pixel = cuuint64_t(2 * gemm.input_pitch);
    const cuuint64_t sizes[] = {cuuint64_t(gemm.input_channels), cuuint64_t(across.input),
                                cuuint64_t(down.input), cuuint64_t(gemm.batch)};
    const cuuint64_t strides[] = {pixel, pixel * sizes[1], pixel * sizes[1] * sizes[2]};
    const int first[] = {-int(across.pad_begin), -int(down.pad_begin)};
    const int last[] = {int(last_corner(across)), int(last_corner(down))};
    const cuuint32_t steps[] = {1, cuuint32_t(across.stride), cuuint32_t(down.stride), 1};
    CUresult result = encoders().picture(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void *>(data), sizes, strides, first,
        last, tma_depth, box_rows, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return finish_tensor_map(result, map, sizes[3] * strides[2] - pixel + 2 * sizes[0]);
}

bool has_windows(const sn_cuda_gemm &gemm) {
    return std::any_of(gemm.axes, gemm.axes + 2, [](const sn_cuda_gemm_axis &axis) {
        return axis.kernel > 1 || axis.stride > 1 || axis.pad_begin != 0 ||
               axis.input != axis.output;
    });
}

bool is_within_reach(const sn_cuda_gemm_axis &axis) {
    return llabs(axis.pad_begin) <= farthest_corner &&
           llabs(last_corner(axis)) <= farthest_corner &&
           (axis.kernel - 1) * axis.dilation <= farthest_corner && axis.stride <= longest_stride;
}

} // namespace

bool tma_can_feed(const sn_cuda_gemm &gemm) {
    return sn_dtype_is_half(gemm.operand_dtype) && gemm.groups == 1 &&
           is_within_reach(gemm.axes[0]) && is_within_reach(gemm.axes[1]) &&
           encoders().matrix != nullptr && encoders().picture != nullptr;
}

bool can_be_persistent(const sn_cuda_gemm &gemm) {
    const sn_code codes[] = {PERSISTENT_ACTIVATIONS};
    return gemm.dtype == gemm.operand_dtype && (gemm.output_gaps[0] | gemm.output_gaps[1]) == 0 &&
           std::count(codes, codes + SN_COUNT_OF(codes), gemm.activation.code) > 0;
}

snug_status describe_tma_gemm(const sn_cuda_gemm &gemm, const TileShape &shape, TmaGemm &job) {
    const sn_cuda_gemm_tensors &tensors = job.tensors;
    job.has_windows = has_windows(gemm);
    job.tiles = uint32_t(sn_divide_up(job.rows, shape.rows) * job.column_tiles.value);
    job.steps_per_tap = sn_divisor_of(sn_divide_up(job.channels.value, tma_depth));
    job.steps = int(GemmSize(gemm).tma_steps);
    SN_TRY(job.has_windows ? encode_im2col_map(job.input, tensors.input, gemm, shape.rows)
                           : encode_matrix_map(job.input, tensors.input, job.rows, job.depth,
                                               job.input_pitch, shape.rows));
    SN_TRY(encode_matrix_map(job.weights, tensors.weights, job.columns, job.depth, job.depth,
                             shape.columns));
    if (shape.mainloop != Mainloop::persistent) {
        return SNUG_OK;
    }
    if (tensors.residual != nullptr) {
        SN_TRY(encode_matrix_map(job.residual, tensors.residual, job.rows, job.columns,
                                 job.residual_pitch, shape.rows));
    }
    return encode_matrix_map(job.output, tensors.output, job.rows, job.columns, job.output_pitch,
                             shape.rows);
}
