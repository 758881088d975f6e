/* Runs a chain (ops/conv/epilogue_chain.h) on N channels of a pixel, in registers. */
#pragma once

#include "backend/cuda/common/activation.cuh"

__device__ inline float logarithm(float value) {
    return __log2f(value) * 0.6931471805599453F;
}

/* As for activations, the hardware's approximations serve where 16-bit results can ignore their
 * error. */
template <typename T, sn_code Code> __device__ inline float chained(float a, float b, float c) {
    if constexpr (Code == SN_CODE_SELECT) {
        return a != 0 ? b : c;
    } else if constexpr (Code == SN_CODE_EQUAL) {
        return float(a == b);
    } else if constexpr (Code == SN_CODE_LESS) {
        return float(a < b);
    } else if constexpr (Code == SN_CODE_LESS_EQUAL) {
        return float(a <= b);
    } else if constexpr (Code == SN_CODE_DIV) {
        float quotient;
        asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
        return quotient;
    } else if constexpr (Code == SN_CODE_SQRT) {
        float root;
        asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(a));
        return root;
    } else if constexpr (Code == SN_CODE_TANH) {
        return quick_tanh(a);
    } else if constexpr (Code == SN_CODE_EXP) {
        return exponential(a);
    } else if constexpr (Code == SN_CODE_LOG) {
        return logarithm(a);
    } else if constexpr (Code == SN_CODE_SOFTPLUS) {
        /* Adding 1 would round a small term off, so that takes the start of the series. */
        float term = exponential(-fabsf(a));
        return larger(a, 0) + (term < 0.005F ? term - 0.5F * term * term : logarithm(1 + term));
    } else {
        return activated<T, Code>(a, b, c);
    }
}

template <typename T, int N> struct ChainState {
    const Floats<N> residual;
    const float *terms; /* at the first channel */
    int channels;
    Floats<N> &running;
    Floats<N> slots[SN_CHAIN_SLOTS];

    __device__ Floats<N> fetch(int source) const {
        static_assert(SN_CHAIN_SLOTS == 2);
        if (source >= SN_CHAIN_FIRST_TERM) {
            return load<N>(terms + (source - SN_CHAIN_FIRST_TERM) * channels);
        }
        Floats<N> values;
        UNROLLED_FOR(element, N) {
            float kept = source == SN_CHAIN_FIRST_SLOT ? slots[0][element] : slots[1][element];
            float other = source == SN_CHAIN_RESIDUAL ? residual[element] : kept;
            values[element] = source == SN_CHAIN_VALUE ? running[element] : other;
        }
        return values;
    }

    template <sn_code Code, sn_code... Others>
    __device__ void apply(int code, const Floats<N> &a, const Floats<N> &b, const Floats<N> &c) {
        if (code == Code) {
            UNROLLED_FOR(element, N) {
                running[element] = chained<T, Code>(a[element], b[element], c[element]);
            }
        } else if constexpr (sizeof...(Others) > 0) {
            apply<Others...>(code, a, b, c);
        }
    }

    __device__ void take(sn_chain_step step) {
        if (step.keep == SN_CHAIN_FIRST_SLOT) {
            slots[0] = running;
        } else if (step.keep == SN_CHAIN_FIRST_SLOT + 1) {
            slots[1] = running;
        }
        apply<SN_CHAIN_FUNCTIONS, SN_CODE_SELECT, SN_CODE_LESS, SN_CODE_LESS_EQUAL, SN_CODE_EQUAL>(
            step.code, fetch(step.a), fetch(step.b), fetch(step.c));
    }
};

template <typename T, int N>
__device__ inline void run_chain(const sn_chain &chain, Floats<N> &values,
                                 const Floats<N> &residual, const float *terms, int channels) {
    ChainState<T, N> state = {residual, terms, channels, values};
#pragma unroll 1
    for (int i = 0; i < SN_CHAIN_STEPS && chain.steps[i].code != SN_CODE_NONE; i++) {
        state.take(chain.steps[i]);
    }
}
