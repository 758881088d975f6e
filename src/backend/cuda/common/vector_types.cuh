/* A few neighbouring reals, moved in one access and computed on as floats. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "backend/cuda/common/launch.cuh"

/* The elements of T in 16 bytes. */
template <typename T> constexpr int vector_width = 16 / sizeof(T);

template <typename T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
    T elements[N];
};

template <int N> struct Floats {
    float elements[N];

    __device__ float &operator[](int element) {
        return elements[element];
    }

    __device__ float operator[](int element) const {
        return elements[element];
    }
};

#define UNROLLED_FOR(element, count)                                                               \
    _Pragma("unroll") for (int element = 0; element < (count); element++)

template <int N> __device__ inline Floats<N> filled(float value) {
    Floats<N> values;
    UNROLLED_FOR(element, N) {
        values[element] = value;
    }
    return values;
}

/* Moving plain words keeps the compiler from splitting an access by element. */
template <int Bytes> struct WordsOf { using type = Vector<uint32_t, Bytes / 4>; };
template <> struct WordsOf<2> { using type = uint16_t; };
template <typename T, int N> using Words = typename WordsOf<N * sizeof(T)>::type;

template <int N, typename T> __device__ inline Words<T, N> load_words(const T *from) {
    return *reinterpret_cast<const Words<T, N> *>(from);
}

template <typename T, int N> __device__ inline Floats<N> widen(const Words<T, N> &words) {
    Vector<T, N> vector;
    memcpy(&vector, &words, sizeof vector);
    Floats<N> values;
    UNROLLED_FOR(element, N) {
        values[element] = float(vector.elements[element]);
    }
    return values;
}

template <typename T, int N> __device__ inline Words<T, N> repeated(float value) {
    Vector<T, N> vector;
    UNROLLED_FOR(element, N) {
        vector.elements[element] = T(value);
    }
    Words<T, N> words;
    memcpy(&words, &vector, sizeof words);
    return words;
}

template <int N, typename T> __device__ inline Floats<N> load(const T *from) {
    return widen<T, N>(load_words<N>(from));
}

/* Reads a weight that is kept either in float32 or in T. */
template <int N, typename T>
__device__ inline Floats<N> load_weight(const void *weights, bool is_float, int64_t at) {
    return is_float ? load<N>(static_cast<const float *>(weights) + at)
                    : load<N>(static_cast<const T *>(weights) + at);
}

/* Two of a 16-bit T, which make a word. */
template <typename T>
using PairOf = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <typename T> __device__ PairOf<T> as_pair(uint32_t word) {
    PairOf<T> pair;
    memcpy(&pair, &word, sizeof word);
    return pair;
}

template <typename Pair> __device__ uint32_t as_word(Pair pair) {
    uint32_t word;
    memcpy(&word, &pair, sizeof word);
    return word;
}

/* Two floats rounded to a 16-bit T, the first in the low half. */
template <typename T> __device__ inline uint32_t narrow_pair(float low, float high) {
    uint32_t word;
    if constexpr (std::is_same_v<T, __half>) {
        __half2 pair = __floats2half2_rn(low, high);
        memcpy(&word, &pair, sizeof word);
    } else {
        __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
        memcpy(&word, &pair, sizeof word);
    }
    return word;
}

template <int N, typename T> __device__ inline void store(T *to, const Floats<N> &values) {
    if constexpr (N == 1) {
        *to = T(values[0]);
    } else {
        Words<T, N> words;
        UNROLLED_FOR(word, int(sizeof words / 4)) {
            if constexpr (sizeof(T) == 4) {
                words.elements[word] = __float_as_uint(values[word]);
            } else {
                words.elements[word] = narrow_pair<T>(values[2 * word], values[2 * word + 1]);
            }
        }
        *reinterpret_cast<Words<T, N> *>(to) = words;
    }
}

/* Calls `body` with a value of the C++ type of float32, float16 or bfloat16. */
template <typename Body> snug_status with_real(snug_dtype dtype, Body body) {
    switch (dtype) {
    case SNUG_FLOAT32:
        return body(float());
    case SNUG_FLOAT16:
        return body(__half());
    case SNUG_BFLOAT16:
        return body(__nv_bfloat16());
    default:
        return sn_fail(SNUG_INTERNAL_ERROR, "this GPU kernel does not take dtype %d", int(dtype));
    }
}

/* The same, with the number of lanes as a constant: 16 bytes of them if `wide`, else one. */
template <typename Body> snug_status with_vector_width(snug_dtype dtype, bool wide, Body body) {
    return with_real(dtype, [&](auto real) {
        return wide ? body(real, std::integral_constant<int, vector_width<decltype(real)>>())
                    : body(real, std::integral_constant<int, 1>());
    });
}

inline bool is_aligned(const void *address) {
    return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

/* True if the tensor is absent, or is made of aligned packs of `vector_size` elements along `axis`.
 */
inline bool has_vectors(const sn_tensor &tensor, int axis, int vector_size) {
    if (tensor.dtype == SNUG_DTYPE_NONE) {
        return true;
    }
    uint64_t bits = reinterpret_cast<uintptr_t>(tensor.data) / snug_dtype_size(tensor.dtype);
    for (int other = 0; other < tensor.rank; other++) {
        bits |= other != axis && tensor.dims[other] > 1 ? uint64_t(tensor.strides[other]) : 0;
    }
    return tensor.strides[axis] == 1 && (bits | uint64_t(tensor.dims[axis])) % vector_size == 0;
}

/* The same for packs of 16 bytes. */
inline bool is_wide(const sn_tensor &tensor, int axis) {
    return tensor.dtype == SNUG_DTYPE_NONE ||
           has_vectors(tensor, axis, int(16 / snug_dtype_size(tensor.dtype)));
}

/* A NaN wins. */
__device__ inline float larger(float a, float b) {
#if __CUDA_ARCH__ >= 800
    float result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
#else
    return a > b || isnan(a) ? a : b;
#endif
}

/* The same for each half of two pairs of a 16-bit T. */
template <typename T> __device__ inline uint32_t larger_pair(uint32_t first, uint32_t second) {
    return as_word(__hmax2_nan(as_pair<T>(first), as_pair<T>(second)));
}

/* These three take an instruction or two, and are good to about 22 bits. */

__device__ inline float power_of_two(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

__device__ inline float exponential(float value) {
    return power_of_two(value * 1.4426950408889634F);
}

__device__ inline float reciprocal(float value) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}
