/* Where Resize takes each output element from. In the common subset of C and CUDA.
 *
 * Coordinates are computed in float, operation by operation as ONNX Runtime does, because a last
 * bit decides which pixel is the nearest. */
#pragma once

#include "ops/element.h"

typedef enum sn_resize_mode {
    SN_RESIZE_NEAREST,
    SN_RESIZE_LINEAR,
    SN_RESIZE_CUBIC,
} sn_resize_mode;

typedef enum sn_resize_transform {
    SN_RESIZE_HALF_PIXEL,
    SN_RESIZE_HALF_PIXEL_SYMMETRIC,
    SN_RESIZE_PYTORCH_HALF_PIXEL,
    SN_RESIZE_ALIGN_CORNERS,
    SN_RESIZE_ASYMMETRIC,
    SN_RESIZE_TF_HALF_PIXEL_FOR_NN,
    SN_RESIZE_TF_CROP_AND_RESIZE, /* a source outside the input gives `extrapolation` */
} sn_resize_transform;

typedef enum sn_resize_rounding {
    SN_RESIZE_ROUND_PREFER_FLOOR,
    SN_RESIZE_ROUND_PREFER_CEIL,
    SN_RESIZE_FLOOR,
    SN_RESIZE_CEIL,
} sn_resize_rounding;

typedef struct sn_resize_axis {
    int64_t input;
    int64_t output;
    float scale;
    float roi_start;
    float roi_end;
    bool resized; /* if not, output index i is input index i */
    sn_resize_transform transform;
    sn_resize_rounding rounding;
} sn_resize_axis;

typedef struct sn_resizing {
    sn_resize_mode mode;
    bool antialias; /* set only if it matters: the mode interpolates and some axis shrinks */
    bool exclude_outside;
    bool crops; /* the transform is SN_RESIZE_TF_CROP_AND_RESIZE */
    float cubic_coefficient;
    float extrapolation;
    sn_resize_axis axes[SN_MAX_RANK];
} sn_resizing;

#ifdef __cplusplus
extern "C" {
#endif

struct sn_node;

/* For a Resize whose shape rule has accepted these inputs. `inputs` has node->input_count
 * entries; those after the first are on the host, or absent. */
sn_resizing sn_node_resizing(const struct sn_node *node, const sn_tensor *inputs);

#ifdef __cplusplus
}
#endif

/* A product that the GPU's compiler may not fuse with a following sum. */
SN_ELEMENT float sn_rounded_product(float a, float b) {
#ifdef __CUDA_ARCH__
    return __fmul_rn(a, b);
#else
    return a * b;
#endif
}

SN_ELEMENT float sn_resize_crop_source(const sn_resize_axis *axis, float at) {
    float last = (float)axis->input - 1;
    if (axis->output <= 1) {
        return 0.5f * (axis->roi_start + axis->roi_end) * last;
    }
    return sn_rounded_product(axis->roi_start, last) +
           at * (axis->roi_end - axis->roi_start) * last / ((float)axis->output - 1);
}

/* The input coordinate of an output index. It may lie outside the input. */
SN_ELEMENT float sn_resize_source(const sn_resize_axis *axis, int64_t index) {
    float at = (float)index;
    float input = (float)axis->input;
    float output = (float)axis->output;
    if (!axis->resized) {
        return at;
    }
    switch (axis->transform) {
    case SN_RESIZE_ASYMMETRIC:
        return at / axis->scale;
    case SN_RESIZE_ALIGN_CORNERS:
        return axis->output > 1 ? at * (input - 1) / (output - 1) : 0;
    case SN_RESIZE_PYTORCH_HALF_PIXEL:
        return axis->output > 1 ? (at + 0.5f) / axis->scale - 0.5f : 0;
    case SN_RESIZE_TF_HALF_PIXEL_FOR_NN:
        return (at + 0.5f) / axis->scale;
    case SN_RESIZE_HALF_PIXEL_SYMMETRIC: {
        float offset = sn_rounded_product(input / 2, 1 - output / (axis->scale * input));
        return (float)(offset + (at + 0.5) / axis->scale - 0.5);
    }
    case SN_RESIZE_TF_CROP_AND_RESIZE:
        return sn_resize_crop_source(axis, at);
    default:
        return (at + 0.5f) / axis->scale - 0.5f;
    }
}

/* A whole coordinate, brought inside the input. */
SN_ELEMENT int64_t sn_resize_clamp(const sn_resize_axis *axis, float whole) {
    if (!(whole > 0)) {
        return 0;
    }
    return whole < (float)(axis->input - 1) ? (int64_t)whole : axis->input - 1;
}

/* The input index that the nearest mode reads. */
SN_ELEMENT int64_t sn_resize_nearest(const sn_resize_axis *axis, int64_t index) {
    if (!axis->resized) {
        return index;
    }
    float source = sn_resize_source(axis, index);
    float below = floorf(source);
    switch (axis->rounding) {
    case SN_RESIZE_FLOOR:
        return sn_resize_clamp(axis, below);
    case SN_RESIZE_CEIL:
        return sn_resize_clamp(axis, ceilf(source));
    case SN_RESIZE_ROUND_PREFER_CEIL:
        return sn_resize_clamp(axis, source - below >= 0.5f ? below + 1 : below);
    default:
        return sn_resize_clamp(axis, source - below > 0.5f ? below + 1 : below);
    }
}

/* The linear mode without antialiasing gives (1 - weight) * input[low] + weight * input[high]. */
typedef struct sn_resize_pair {
    int64_t low;
    int64_t high;
    float weight;
} sn_resize_pair;

SN_ELEMENT sn_resize_pair sn_resize_linear(const sn_resize_axis *axis, int64_t index) {
    float source = fminf(fmaxf(sn_resize_source(axis, index), 0), (float)(axis->input - 1));
    float below = floorf(source);
    sn_resize_pair pair;
    pair.low = sn_resize_clamp(axis, below);
    pair.high = pair.low + 1 < axis->input ? pair.low + 1 : pair.low;
    pair.weight = source - below;
    return pair;
}
