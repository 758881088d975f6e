/* Has the driver encode tensor maps. */
#include "backend/cuda/common/tensor_map.cuh"

namespace {

/* The driver is not linked, so the runtime finds its functions. NULL if it cannot. */
template <typename Function> Function *driver_function(const char *name) {
    void *address = nullptr;
    cudaError_t error = cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault);
    return error == cudaSuccess ? reinterpret_cast<Function *>(address) : nullptr;
}

struct Encoders {
    decltype(cuTensorMapEncodeTiled) *tiled =
        driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
    decltype(cuTensorMapEncodeIm2col) *im2col =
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

uint64_t extent_in_bytes(const MappedTensor &tensor) {
    uint64_t bytes = tensor.element_size * tensor.sizes[0];
    for (int axis = 1; axis < tensor.rank; axis++) {
        bytes += (tensor.sizes[axis] - 1) * tensor.byte_strides[axis - 1];
    }
    return bytes;
}

CUtensorMapDataType data_type(const MappedTensor &tensor) {
    if (tensor.element_size == 4) {
        return tensor.rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                     : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    }
    return tensor.element_size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                    : CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

CUtensorMapSwizzle swizzle_of(const MappedTensor &tensor) {
    return tensor.row_bytes == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
           : tensor.row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                    : CU_TENSOR_MAP_SWIZZLE_128B;
}

/* Drivers up to 13.1 set a bit that is only right for tensors of 128 KiB or more. */
snug_status finish_map(CUresult result, CUtensorMap &map, const MappedTensor &tensor) {
    static const bool is_faulty = has_faulty_driver();
    if (result != CUDA_SUCCESS) {
        return sn_fail(SNUG_DEVICE_ERROR, "the driver refused a tensor map (error %d)",
                       int(result));
    }
    if (is_faulty && extent_in_bytes(tensor) < (128 << 10)) {
        map.opaque[1] &= ~(uint64_t(1) << 21);
    }
    return SNUG_OK;
}

} // namespace

bool can_encode_tensor_maps() {
    return encoders().tiled != nullptr && encoders().im2col != nullptr;
}

snug_status encode_tiled_map(CUtensorMap &map, const MappedTensor &tensor, int box_rows,
                             int box_lines, int box_planes) {
    const cuuint32_t box[] = {cuuint32_t(tensor.row_bytes / tensor.element_size),
                              cuuint32_t(box_rows), cuuint32_t(box_lines), cuuint32_t(box_planes),
                              1};
    const cuuint32_t steps[] = {1, 1, 1, 1, 1};
    CUresult result = encoders().tiled(
        &map, data_type(tensor), tensor.rank, const_cast<void *>(tensor.data), tensor.sizes,
        tensor.byte_strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(tensor),
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return finish_map(result, map, tensor);
}

snug_status encode_im2col_map(CUtensorMap &map, const MappedTensor &tensor, const int (&first)[2],
                              const int (&last)[2], const cuuint32_t (&steps)[4], int box_rows) {
    CUresult result = encoders().im2col(
        &map, data_type(tensor), tensor.rank, const_cast<void *>(tensor.data), tensor.sizes,
        tensor.byte_strides, first, last, tensor.row_bytes / tensor.element_size, box_rows, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(tensor), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return finish_map(result, map, tensor);
}

snug_status encode_pixels_map(CUtensorMap &map, const MappedTensor &tensor, int width, int height,
                              int step) {
    const cuuint32_t box[] = {cuuint32_t(tensor.row_bytes / tensor.element_size),
                              cuuint32_t(width * step), cuuint32_t(height), 1};
    const cuuint32_t steps[] = {1, cuuint32_t(step), 1, 1};
    CUresult result = encoders().tiled(
        &map, data_type(tensor), tensor.rank, const_cast<void *>(tensor.data), tensor.sizes,
        tensor.byte_strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(tensor),
        CU_TENSOR_MAP_L2_PROMOTION_L2_64B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return finish_map(result, map, tensor);
}
