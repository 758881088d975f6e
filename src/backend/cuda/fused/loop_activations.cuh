/* Activations in the forms that suit the inner loops of merged steps. */
#pragma once

#include "backend/cuda/common/activation.cuh"

/* The activations that a kernel has in line. */
template <sn_code... Codes> struct Activations {
    static bool include(sn_activation activation) {
        return ((activation.code == Codes) || ...);
    }

    /* False if the activation is not among them. */
    template <typename T, int N>
    __device__ static bool apply(Floats<N> &values, sn_activation activation) {
        return activate_among<T, Codes...>(values, activation);
    }
};

/* Most activations as one formula, so that a loop needs no branch for them: a line in the value,
 * times a step in another line. The step is a sigmoid, or else a ramp from 0 to 1. */
struct SteppedActivation {
    bool exists = true; /* false for an activation that has no such form */
    bool is_smooth = false;
    float slope = 1;
    float offset = 0;
    float step_slope = 0;
    float step_offset = 1;

    static SteppedActivation of(sn_activation activation) {
        switch (activation.code) {
        case SN_CODE_NONE:
            return {};
        case SN_CODE_RELU:
            return {true, false, 1, 0, 1e30F, 0};
        case SN_CODE_CLIP:
            return {activation.b == 0 && activation.c > 1e-4F && activation.c < 1e4F,
                    false,
                    0,
                    activation.c,
                    1 / activation.c,
                    0};
        case SN_CODE_HARD_SWISH:
            return {true, false, 1, 0, 1.0F / 6, 0.5F};
        case SN_CODE_HARD_SIGMOID:
            return {true, false, 0, 1, activation.b, activation.c};
        case SN_CODE_SIGMOID:
            return {true, true, 0, 1, 1, 0};
        case SN_CODE_SILU:
            return {true, true, 1, 0, 1, 0};
        default:
            return {false};
        }
    }

    bool is_ramp() const {
        return exists && !is_smooth;
    }

    __device__ float ramped(float value) const {
        return fmaf(value, slope, offset) * __saturatef(fmaf(value, step_slope, step_offset));
    }

    __device__ float operator()(float value) const {
        return is_smooth ? gated_by_tanh(fmaf(value, slope, offset), 0.5F * value) : ramped(value);
    }
};
