/* What calibration has found of a float model, and the pass that acts on it. The runtime builds the
 * model several times with this pass in different modes (runtime/engine/calibration.c). */
#pragma once

#include "ir/op.h"

typedef struct sn_calibration {
    snug_precision precision; /* INT8 or FP8 */
    size_t request_count;
    double distance;
    snug_calibrated_layer *layers;
    size_t layer_count;
} sn_calibration;

typedef enum sn_calibration_mode {
    /* The table's layers become layers on bytes, if the device has the kernels. */
    SN_CALIBRATION_APPLY,
    /* The same, but a device without them rounds as they would. */
    SN_CALIBRATION_SIMULATE,
    /* Needs no layers in the table. Each layer that could be quantised adds its input to the
     * model's outputs, and then perhaps its result. Their names are a prefix and the layer's.
     * The model's own real inputs follow those. */
    SN_CALIBRATION_OBSERVE,
    /* The model gains a last input, an int32 scalar. It is the place in the table of the one layer
     * whose input is rounded. */
    SN_CALIBRATION_PROBE,
} sn_calibration_mode;

#define SN_OBSERVED_INPUT "snug:input of:"
#define SN_OBSERVED_RESULT "snug:result of:"
#define SN_OBSERVED_PORT "snug:port:"
#define SN_PROBED_LAYER "snug:probed layer"

static inline bool sn_precision_is_quantized(snug_precision precision) {
    return precision == SNUG_PRECISION_INT8 || precision == SNUG_PRECISION_FP8;
}

/* For an imported model: true if the file itself quantises activations. */
bool sn_model_is_quantized(const sn_model *model);
