/* The persistent kernel's epilogue, from a warp's sums in registers to its boxes in shared memory.
 * Branches cost more here than arithmetic, so each of the usual forms has code of its own. */
#pragma once

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/quantized/codes.cuh"
#include "backend/cuda/quantized/persistent_job.cuh"

/* One instruction, good to about 16 bits. */
__device__ inline float quick_tanh(float value) {
    float result;
    asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

constexpr uint32_t any_form = ~0U;

/* A warp's 16 rows by at most 64 columns. A thread has two columns of two rows in each fragment. */
template <bool IsFp8, int Fragments, uint32_t Form> struct WarpResults {
    static constexpr int pairs = 2 * Fragments;

    const PersistentByteJob &job;
    int boxes; /* where the warp's lie in shared memory; the result replaces the residual */
    int first_fragment;
    int lane = int(threadIdx.x) % warp_threads;
    Floats<2 * pairs> values;

    __device__ bool has(uint32_t stages) const {
        return ((Form == any_form ? job.form : Form) & stages) != 0;
    }

    __device__ sn_code activation() const {
        return Form == any_form ? job.activation.code : sn_code(Form >> activation_shift);
    }

    /* Of two neighbours, whose rows are swizzled. */
    template <typename Pair> __device__ Pair &place(int pair, int offset = 0) const {
        int byte = (first_fragment + pair / 2) * 4 * int(sizeof(Pair));
        int own = boxes + lane / 4 * (box_bytes + 16) + lane % 4 * int(sizeof(Pair));
        int rest = byte / box_bytes * int(sizeof(StagedBox)) + pair % 2 * 8 * box_bytes + byte % 16;
        return *reinterpret_cast<Pair *>(shared_memory<char>() + (own ^ (byte & 0x70)) + rest +
                                         offset);
    }

    template <typename Function> __device__ void apply(Function function) {
        UNROLLED_FOR(element, 2 * pairs) {
            values[element] = function(values[element]);
        }
    }

    template <typename Sum> __device__ void scale(const Sum (*sums)[4], const ColumnPair *terms) {
        UNROLLED_FOR(fragment, Fragments) {
            ColumnPair both = terms[(first_fragment + fragment) * 4 + lane % 4];
            UNROLLED_FOR(at, 4) {
                Sum sum = sums[first_fragment + fragment][at];
                float real = IsFp8 ? float(sum) : float(int(sum));
                values[4 * fragment + at] =
                    at % 2 == 0 ? fmaf(real, both.x, both.z) : fmaf(real, both.y, both.w);
            }
        }
    }

    template <typename Read> __device__ void add_pairs(Read read) {
        UNROLLED_FOR(pair, pairs) {
            float2 addend = __half22float2(read(pair));
            values[2 * pair] = fmaf(addend.x, job.residual_gain, values[2 * pair]);
            values[2 * pair + 1] = fmaf(addend.y, job.residual_gain, values[2 * pair + 1]);
        }
    }

    static __device__ __half2 widen_codes(uint32_t codes) {
        if constexpr (IsFp8) {
            return __nv_cvt_fp8x2_to_halfraw2(uint16_t(codes), __NV_E4M3);
        }
        uint32_t bits = __byte_perm(codes, half_origin_bits, 0x4140);
        __half2 halves;
        memcpy(&halves, &bits, sizeof bits);
        return halves;
    }

    __device__ void add_residual() {
        if (has(adds_halves)) {
            add_pairs([&](int pair) { return place<__half2>(pair); });
        } else if (has(adds_bytes)) {
            int offset = has(writes_halves) ? job.residual_offset : 0;
            uint32_t flip = has(adds_signed) ? 0x8080 : 0;
            add_pairs([&](int pair) { return widen_codes(place<uint16_t>(pair, offset) ^ flip); });
        }
    }

    /* A gated activation is h + h * tanh(...), where h is half of its argument. The values are
     * halved already. Gelu is the fit of common/activation.cuh. */
    __device__ void activate() {
        auto gate = [&](auto argument) {
            apply([&](float half) { return fmaf(half, quick_tanh(argument(half)), half); });
        };
        if (activation() == SN_CODE_SILU) {
            gate([](float half) { return half; });
        } else if (activation() == SN_CODE_GELU) {
            gate([](float half) {
                float square = fminf(half * half, 9);
                return half * ((0.296150457F - 0.0113168837F * square) * square + 1.5949868F);
            });
        } else if (activation() == SN_CODE_GELU_TANH) {
            gate([](float half) { return half * (0.285419265F * half * half + 1.59576912F); });
        } else {
            activate_among<__half, PLAIN_BYTE_ACTIVATIONS>(values, job.activation);
        }
        apply(job.after_activation);
    }

    /* Rounds and saturates. The assembler makes one instruction of the three. */
    template <sn_code_format Format> __device__ void write_codes() {
        UNROLLED_FOR(pair, pairs) {
            float2 both = {values[2 * pair], values[2 * pair + 1]};
            uint32_t codes = 0;
            if constexpr (Format == SN_FORMAT_FP8) {
                codes = __nv_cvt_float2_to_fp8x2(both, __NV_SATFINITE, __NV_E4M3);
            } else if constexpr (Format == SN_FORMAT_INT8) {
                asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;"
                    : "=r"(codes)
                    : "r"(__float2int_rn(both.y)), "r"(__float2int_rn(both.x)));
            } else {
                asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;"
                    : "=r"(codes)
                    : "r"(__float2int_rn(both.y)), "r"(__float2int_rn(both.x)));
            }
            place<uint16_t>(pair) = uint16_t(codes);
        }
    }

    __device__ void write() {
        if (has(writes_halves)) {
            UNROLLED_FOR(pair, pairs) {
                place<__half2>(pair) = __floats2half2_rn(values[2 * pair], values[2 * pair + 1]);
            }
        } else if constexpr (IsFp8) {
            write_codes<SN_FORMAT_FP8>();
        } else if (has(writes_signed)) {
            write_codes<SN_FORMAT_INT8>();
        } else {
            write_codes<SN_FORMAT_UINT8>();
        }
    }

    __device__ void finish() {
        if (!IsFp8 && has(rounds_inside)) {
            float origin = rounder + float(job.inner_grid.zero);
            apply([&](float value) {
                return job.after_inner(fmaf(__saturatef(value), UINT8_MAX, rounder) - origin);
            });
        }
        if (!has(adds_late)) {
            add_residual();
        }
        if (activation() != SN_CODE_NONE) {
            activate();
            if (has(adds_late)) {
                add_residual();
            }
        }
        if (!IsFp8 && has(clamps_codes)) {
            apply([&](float value) {
                return fminf(fmaxf(value, job.lowest_code), job.highest_code);
            });
        }
        if (Form == any_form) {
            __syncwarp(); /* the residual may be of another size than the result */
        }
        write();
    }
};

/* Takes the job's form if that is among the given ones, and else the code for any form. */
template <uint32_t Form = any_form, uint32_t... Others, typename Sum, int Fragments>
__device__ inline void finish_among(const PersistentByteJob &job, const Sum (&sums)[Fragments][4],
                                    const ColumnPair *terms, int boxes) {
    constexpr int at_once = SN_MIN(Fragments, 8);
    if (Form == any_form || job.form == Form) {
        UNROLLED_FOR(part, Fragments / at_once) {
            WarpResults<std::is_same_v<Sum, float>, at_once, Form> results = {job, boxes,
                                                                              part * at_once};
            results.scale(sums, terms);
            results.finish();
        }
    } else if constexpr (Form != any_form) {
        finish_among<Others...>(job, sums, terms, boxes);
    }
}

template <sn_code_format Format, int Fragments>
__device__ inline void finish_rows(const PersistentByteJob &job,
                                   const ByteSum<Format> (&sums)[Fragments][4],
                                   const ColumnPair *terms, int boxes) {
    constexpr uint32_t silu = activates<SN_CODE_SILU>;
    constexpr uint32_t gelu = activates<SN_CODE_GELU>;
    constexpr bool is_signed = Format == SN_FORMAT_INT8;
    constexpr uint32_t plain = is_signed * writes_signed;
    constexpr uint32_t adds = plain | adds_bytes | is_signed * adds_signed;
    /* A Relu is free only where the zero point is the lowest code, as it is in uint8. */
    constexpr uint32_t relu = is_signed * clamps_codes;
    if constexpr (Format == SN_FORMAT_FP8) {
        finish_among<writes_halves, writes_halves | adds_halves, gelu, silu>(job, sums, terms,
                                                                             boxes);
    } else {
        finish_among<adds | relu, plain | relu, plain | silu, adds | silu | adds_late,
                     adds | rounds_inside, writes_halves>(job, sums, terms, boxes);
    }
}
