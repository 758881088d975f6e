/* The activations of an epilogue, for results that are then rounded to some type. */
#pragma once

#include "backend/cuda/common/vector_types.cuh"
#include "ops/conv/epilogue_tail.h"

#define F(name) name##f
#define DEFINITION(code, arity, expression)                                                        \
    if constexpr (Code == SN_CODE_##code) {                                                        \
        return expression;                                                                         \
    }

template <sn_code Code> __device__ inline float as_defined(float a, float b, float c) {
    using T = float;
    SN_REAL_FUNCTIONS(DEFINITION)
    return a;
}

#undef DEFINITION
#undef F

__device__ inline float quick_tanh(float value) {
    float tangent;
    asm("tanh.approx.f32 %0, %1;" : "=f"(tangent) : "f"(value));
    return tangent;
}

/* a * sigmoid(2 * half_argument), with one special function where the sigmoid has two. The error
 * is about 1e-5 of `a`, which only 16-bit results can ignore. */
__device__ inline float gated_by_tanh(float a, float half_argument) {
    return fmaf(0.5F * a, quick_tanh(half_argument), 0.5F * a);
}

/* Exact division or erf would cost more than the memory traffic around them. */
template <typename Result, sn_code Code>
__device__ inline float activated(float a, float b, float c) {
    if constexpr (Code == SN_CODE_SIGMOID) {
        return reciprocal(1 + exponential(-a));
    } else if constexpr (Code == SN_CODE_RELU) {
        return larger(a, 0);
    } else if constexpr (Code == SN_CODE_SILU && sizeof(Result) == 2) {
        return gated_by_tanh(a, 0.5F * a);
    } else if constexpr (Code == SN_CODE_SILU) {
        return a * reciprocal(1 + exponential(-a));
    } else if constexpr (Code == SN_CODE_HARD_SWISH) {
        return a <= -3 ? 0 : a * __saturatef(a * (1.0F / 6) + 0.5F);
    } else if constexpr (Code == SN_CODE_GELU_TANH && sizeof(Result) == 2) {
        return gated_by_tanh(a, a * (0.7978845608F + 0.0356774081F * a * a));
    } else if constexpr (Code == SN_CODE_GELU_TANH) {
        return a * reciprocal(1 + exponential(a * (-1.5957691216F - 0.0713548163F * a * a)));
    } else if constexpr (Code == SN_CODE_GELU && sizeof(Result) == 2) {
        /* A fit of the normal distribution by a sigmoid. The result is within 3e-5. */
        float square = fminf(a * a, 36);
        float slope = (-0.000353652616F * square + 0.0370188072F) * square + 0.797493401F;
        return gated_by_tanh(a, a * slope);
    } else {
        return as_defined<Code>(a, b, c);
    }
}

/* Applies the activation if it is among the codes, and tells whether it was. */
template <typename Result, sn_code Code, sn_code... Others, int N>
__device__ inline bool activate_among(Floats<N> &values, sn_activation activation) {
    if (activation.code == Code) {
        UNROLLED_FOR(element, N) {
            values[element] = activated<Result, Code>(values[element], activation.b, activation.c);
        }
        return true;
    }
    if constexpr (sizeof...(Others) > 0) {
        return activate_among<Result, Others...>(values, activation);
    }
    return false;
}

template <typename Result, int N>
__device__ inline void activate(Floats<N> &values, sn_activation activation) {
    activate_among<Result, SN_CODE_NONE, SN_CODE_RELU, SN_CODE_SILU, SN_CODE_GELU, SN_CODE_CLIP,
                   SN_CODE_HARD_SWISH, SN_CODE_SIGMOID, SN_CODE_HARD_SIGMOID, SN_CODE_LEAKY_RELU,
                   SN_CODE_GELU_TANH, SN_CODE_TANH>(values, activation);
}

template <typename Result>
__device__ __noinline__ float activate_one(float value, sn_activation activation) {
    Floats<1> values = {{value}};
    activate<Result>(values, activation);
    return values[0];
}

/* For unrolled code, which would grow too much with the rare activations in line. */
template <typename Result, int N>
__device__ inline void activate_compactly(Floats<N> &values, sn_activation activation) {
    if (!activate_among<Result, SN_CODE_NONE, SN_CODE_RELU, SN_CODE_SILU, SN_CODE_CLIP,
                        SN_CODE_HARD_SWISH>(values, activation)) {
        UNROLLED_FOR(element, N) {
            values[element] = activate_one<Result>(values[element], activation);
        }
    }
}

/* These two are the tail of an epilogue. */

template <int N>
__device__ inline void scale_and_shift(Floats<N> &values, const Floats<N> &scales,
                                       const Floats<N> &shifts) {
    UNROLLED_FOR(element, N) {
        values[element] = fmaf(values[element], scales[element], shifts[element]);
    }
}

template <int N>
__device__ inline void join_late(Floats<N> &values, const Floats<N> &residual,
                                 sn_residual_use use) {
    if (use != SN_RESIDUAL_EARLY) {
        UNROLLED_FOR(element, N) {
            values[element] = use == SN_RESIDUAL_LATE ? values[element] + residual[element]
                                                      : values[element] * residual[element];
        }
    }
}
