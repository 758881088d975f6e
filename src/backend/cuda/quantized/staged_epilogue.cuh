/* The persistent kernels' epilogue, from a warp's sums in registers to a slot in shared memory.
 * Branches cost more here than arithmetic, so each of the usual forms has code of its own. */
#pragma once

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/quantized/codes.cuh"
#include "backend/cuda/quantized/staged_tile.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Where a warp's sums belong. */
struct StagedPlace {
    int slot; /* in shared memory */
    int row, column;
    const Affine *terms; /* of the tile's columns */
};

constexpr uint32_t any_form = ~0U;

/* 32 rows of a warp's 16 columns. In each fragment of 8 rows, a thread has two neighbouring rows of
 * one column, and then those of the next. A pair is the two columns of one row. */
template <bool IsFp8, int Columns, uint32_t Form> struct WarpResults {
    static constexpr int fragments = 4;
    static constexpr int pairs = 2 * fragments;

    const FoldedEpilogue &epilogue;
    const StagedPlace &place;
    int part; /* of the warp's rows */
    uint32_t lane = threadIdx.x % warp_threads;
    Floats<2 * pairs> values; /* pair after pair */

    __device__ bool has(uint32_t stages) const {
        return ((Form == any_form ? epilogue.form : Form) & stages) != 0;
    }

    __device__ sn_code activation() const {
        return Form == any_form ? epilogue.activation.code : sn_code(Form >> activation_shift);
    }

    /* Of an element in the warp's first 32 rows. */
    template <int Size> __device__ char *locate(uint32_t row, uint32_t column) const {
        constexpr int width = staged_width(Columns, Size);
        uint32_t byte = (place.column + column) * Size;
        uint32_t plain = (byte / width * tile_rows + place.row + row) * width + byte % width;
        return shared_memory<char>() + place.slot + (plain ^ plain / box_bytes % (width / 16) * 16);
    }

    /* The row of codes whose address this thread gives, when the warp moves four matrices. */
    __device__ char *own_codes() const {
        return locate<1>(lane, 0) + part * 32 * staged_width(Columns, 1);
    }

    __device__ __half2 &halves_at(int pair, int offset = 0) const {
        char *first = locate<2>(lane % 4 * 2 + pair % 2, lane / 4 * 2);
        return *reinterpret_cast<__half2 *>(first + offset +
                                            (part * 32 + pair / 2 * 8) * box_bytes);
    }

    template <typename Function> __device__ void apply(Function function) {
        UNROLLED_FOR(element, 2 * pairs) {
            values[element] = function(values[element]);
        }
    }

    template <typename Sum> __device__ void scale(const Sum (*sums)[4], const Affine (&terms)[2]) {
        UNROLLED_FOR(element, 2 * pairs) {
            Sum sum = sums[part * fragments + element / 4][element % 2 * 2 + element / 2 % 2];
            values[element] = terms[element % 2](IsFp8 ? float(sum) : float(int(sum)));
        }
    }

    template <typename Read> __device__ void add_pairs(Read read) {
        UNROLLED_FOR(pair, pairs) {
            float2 addend = __half22float2(read(pair));
            values[2 * pair] = fmaf(addend.x, epilogue.residual_gain, values[2 * pair]);
            values[2 * pair + 1] = fmaf(addend.y, epilogue.residual_gain, values[2 * pair + 1]);
        }
    }

    static __device__ __half2 widen_codes(uint32_t word, int half) {
        if constexpr (IsFp8) {
            return __nv_cvt_fp8x2_to_halfraw2(uint16_t(word >> 16 * half), __NV_E4M3);
        }
        uint32_t bits = __byte_perm(word, half_origin_bits, 0x4140 + 0x0202 * half);
        __half2 halves;
        memcpy(&halves, &bits, sizeof bits);
        return halves;
    }

    __device__ void add_residual() {
        int offset = has(adds_halves) != has(writes_halves) ? epilogue.residual_offset : 0;
        if (has(adds_halves)) {
            add_pairs([&](int pair) { return halves_at(pair, offset); });
        } else if (has(adds_bytes)) {
            uint32_t words[fragments];
            load_matrices<true>(words, own_codes() + offset);
            uint32_t flip = has(adds_signed) ? 0x80808080U : 0;
            add_pairs([&](int pair) { return widen_codes(words[pair / 2] ^ flip, pair % 2); });
        }
    }

    /* A gated activation's values are halved already, which spares it a multiplication. */
    __device__ void activate() {
        if (activation() == SN_CODE_SILU) {
            apply([](float half) { return fmaf(half, quick_tanh(half), half); });
        } else if (activation() == SN_CODE_GELU) {
            apply([](float half) {
                float square = fminf(half * half, 9); /* the fit of common/activation.cuh */
                float slope = (0.296150457F - 0.0113168837F * square) * square + 1.5949868F;
                return fmaf(half, quick_tanh(half * slope), half);
            });
        } else if (activation() == SN_CODE_GELU_TANH) {
            apply([](float half) {
                float slope = 0.285419265F * half * half + 1.59576912F;
                return fmaf(half, quick_tanh(half * slope), half);
            });
        } else {
            activate_among<__half, PLAIN_BYTE_ACTIVATIONS>(values, epilogue.activation);
        }
        apply(epilogue.after_activation);
    }

    /* Rounds and saturates a pair, and puts it below `upper`. The assembler makes one instruction
     * of the three. */
    template <sn_code_format Format> __device__ uint32_t encode(int pair, uint32_t upper) const {
        float2 both = {values[2 * pair], values[2 * pair + 1]};
        uint32_t codes = 0;
        if constexpr (Format == SN_FORMAT_FP8) {
            codes = upper << 16 | __nv_cvt_float2_to_fp8x2(both, __NV_SATFINITE, __NV_E4M3);
        } else if constexpr (Format == SN_FORMAT_INT8) {
            asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;"
                : "=r"(codes)
                : "r"(__float2int_rn(both.y)), "r"(__float2int_rn(both.x)), "r"(upper));
        } else {
            asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;"
                : "=r"(codes)
                : "r"(__float2int_rn(both.y)), "r"(__float2int_rn(both.x)), "r"(upper));
        }
        return codes;
    }

    template <sn_code_format Format> __device__ void write_codes() {
        uint32_t words[fragments];
        UNROLLED_FOR(fragment, fragments) {
            words[fragment] = encode<Format>(2 * fragment, encode<Format>(2 * fragment + 1, 0));
        }
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         shared_address(own_codes())),
                     "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
    }

    __device__ void write() {
        if (has(writes_halves)) {
            UNROLLED_FOR(pair, pairs) {
                halves_at(pair) = __floats2half2_rn(values[2 * pair], values[2 * pair + 1]);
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
            float origin = rounder + epilogue.inner_zero;
            apply([&](float value) {
                return epilogue.after_inner(fmaf(__saturatef(value), UINT8_MAX, rounder) - origin);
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
                return fminf(fmaxf(value, epilogue.lowest_code), epilogue.highest_code);
            });
        }
        write();
    }
};

/* Takes the epilogue's form if that is among the given ones, and else the code for any form. */
template <uint32_t Form = any_form, uint32_t... Others, typename Sum, int Fragments>
__device__ __forceinline__ void finish_among(const FoldedEpilogue &epilogue,
                                             const Sum (&sums)[Fragments][4],
                                             const StagedPlace &place, const Affine (&terms)[2]) {
    using Results = WarpResults<std::is_same_v<Sum, float>, 8 * Fragments, Form>;
    if (Form == any_form || epilogue.form == Form) {
        UNROLLED_FOR(part, Fragments / Results::fragments) {
            Results results = {epilogue, place, part};
            results.scale(sums, terms);
            results.finish();
        }
    } else if constexpr (Form != any_form) {
        finish_among<Others...>(epilogue, sums, place, terms);
    }
}

/* A warp has as many rows as its tile has columns. */
template <sn_code_format Format, bool IsB2b = false, int Fragments>
__device__ __forceinline__ void finish_sums(const FoldedEpilogue &epilogue,
                                            const ByteSum<Format> (&sums)[Fragments][4],
                                            const StagedPlace &place) {
    constexpr uint32_t silu = activates<SN_CODE_SILU>;
    constexpr uint32_t gelu = activates<SN_CODE_GELU>;
    constexpr bool is_signed = Format == SN_FORMAT_INT8;
    constexpr uint32_t plain = is_signed * writes_signed;
    constexpr uint32_t adds = plain | adds_bytes | is_signed * adds_signed;
    /* A Relu is free only where the zero point is the lowest code, as it is in uint8. */
    constexpr uint32_t relu = is_signed * clamps_codes;
    const float4 both = reinterpret_cast<const float4 *>(
        place.terms + place.column)[threadIdx.x % warp_threads / 4];
    const Affine terms[] = {{both.x, both.y}, {both.z, both.w}};
    if constexpr (IsB2b) {
        finish_among<adds | relu, plain | relu, adds | rounds_inside, writes_signed>(epilogue, sums,
                                                                                     place, terms);
    } else if constexpr (Format == SN_FORMAT_FP8) {
        finish_among<writes_halves, writes_halves | adds_halves, gelu, silu>(epilogue, sums, place,
                                                                             terms);
    } else {
        finish_among<adds | relu, plain | relu, plain | silu, adds | silu | adds_late,
                     adds | rounds_inside, writes_halves>(epilogue, sums, place, terms);
    }
}

#endif
