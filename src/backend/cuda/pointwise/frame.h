/* The text that every generated kernel shares: how a thread finds, reads and writes its lanes. */
#pragma once

#include "backend/cuda/pointwise/source.h"

#define SN_QUOTE(...) #__VA_ARGS__ "\n"
#define SN_QUOTE_EXPANDED(...) SN_QUOTE(__VA_ARGS__)

static const char sn_pointwise_macros[] = "#define F(name) name\n"
                                          "#define ROLLED _Pragma(\"unroll 1\")\n"
                                          "#define UNROLLED _Pragma(\"unroll\")\n";

/* See launch.cuh. */
static const char sn_pointwise_await[] =
    "void await_inputs() {\n"
    "#if __CUDA_ARCH__ >= 900\n"
    "    asm volatile(\"griddepcontrol.wait;\" ::: \"memory\");\n"
    "    asm volatile(\"griddepcontrol.launch_dependents;\");\n"
    "#endif\n"
    "}\n";

/* clang-format off */
static const char sn_pointwise_numbers[] = SN_QUOTE(
    typedef signed char int8_t;
    typedef short int16_t;
    typedef int int32_t;
    typedef long long int64_t;
    typedef unsigned char uint8_t;
    typedef unsigned short uint16_t;
    typedef unsigned uint32_t;
    typedef unsigned long long uint64_t;

    float from_half(uint16_t bits) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }

    uint16_t to_half(float value) {
        uint16_t bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }

    float from_bfloat(uint16_t bits) {
        return __uint_as_float(uint32_t(bits) << 16);
    }

    uint16_t to_bfloat(float value) {
        /* To the nearest even, by hand, since Turing has no instruction for it. */
        uint32_t bits = __float_as_uint(value);
        return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }

    /* The hardware's conversion saturates. */
    template <typename Real> int64_t to_integer(Real value) {
        return value != value ? 0 : int64_t(value);
    }
);

static const char sn_pointwise_lanes[] = SN_QUOTE(
    /* Lanes stay packed in words until they are used, so that loads do not wait for each other. */
    template <typename Bits> struct Lanes {
        static constexpr int size = sizeof(Bits);
        static constexpr int bytes = LANES * size;
        struct alignas(bytes < 16 ? bytes : 16) Words {
            uint32_t at[bytes / 4];
        } words = {};

        Bits get(int lane) const {
            if constexpr (size == 8) {
                return words.at[2 * lane] | Bits(words.at[2 * lane + 1]) << 32;
            } else {
                return Bits(words.at[lane * size / 4] >> lane * size % 4 * 8);
            }
        }

        void set(int lane, Bits bits) {
            words.at[lane * size / 4] |= uint32_t(bits) << lane * size % 4 * 8;
            if constexpr (size == 8) {
                words.at[2 * lane + 1] = uint32_t(bits >> 32);
            }
        }

        /* Lanes past the end repeat the first, so they raise no fault of their own. */
        void load(const sn_pointwise_operand &operand, int64_t offset, int valid) {
            const Bits *from = static_cast<const Bits *>(operand.data) + offset;
            if (operand.is_vector && valid == LANES) {
                words = *reinterpret_cast<const Words *>(from);
            } else if (operand.lane_stride == 0) {
                Bits bits = *from;
                UNROLLED for (int lane = 0; lane < LANES; lane++) {
                    set(lane, bits);
                }
            } else {
                UNROLLED for (int lane = 0; lane < LANES; lane++) {
                    set(lane, from[lane < valid ? lane * operand.lane_stride : 0]);
                }
            }
        }

        void store(const sn_pointwise_operand &operand, int64_t offset, int valid) const {
            Bits *to = static_cast<Bits *>(operand.data) + offset;
            if (operand.is_vector && valid == LANES) {
                *reinterpret_cast<Words *>(to) = words;
                return;
            }
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                if (lane < valid) {
                    to[lane * operand.lane_stride] = get(lane);
                }
            }
        }
    };

    /* Sets the offsets of this thread's first lane, and returns how many of its lanes exist. */
    int locate(const sn_pointwise_args &args, int64_t (&offsets)[OPERANDS]) {
        uint32_t item = blockIdx.x * blockDim.x + threadIdx.x;
        if (item >= args.items) {
            return 0;
        }
        uint32_t group = 0;
        ROLLED for (int axis = 0; axis < args.rank; axis++) {
            const sn_divisor &size = args.sizes[axis];
            uint32_t rest = (__umulhi(item, size.multiplier) + item) >> size.shift;
            uint32_t coordinate = item - rest * size.value;
            item = rest;
            group = axis == args.lane_axis ? coordinate : group;
            UNROLLED for (int operand = 0; operand < OPERANDS; operand++) {
                offsets[operand] += coordinate * args.operands[operand].strides[axis];
            }
        }
        int64_t left = args.length - int64_t(group) * LANES;
        return left < LANES ? int(left) : LANES;
    }
);

/* The kernel's body begins so. */
static const char sn_pointwise_opening[] = SN_QUOTE(
    int64_t offsets[OPERANDS] = {};
    int valid = locate(args, offsets);
    await_inputs();
    if (valid == 0) {
        return;
    }
);
/* clang-format on */

#pragma push_macro("SN_POINTWISE_OPERANDS")
#undef SN_POINTWISE_OPERANDS
#define SN_POINTWISE_OPERANDS OPERANDS
static const char sn_pointwise_types[] = SN_QUOTE_EXPANDED(SN_DIVISOR_TYPE SN_POINTWISE_TYPES);
#pragma pop_macro("SN_POINTWISE_OPERANDS")
