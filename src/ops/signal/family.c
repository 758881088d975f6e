/* The signal operators. The windows and the mel filters are here, the transforms in dft.c. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/registry.h"

extern const sn_op sn_dft_op;
extern const sn_op sn_stft_op;

static snug_status generated_dtypes(const sn_infer *infer) {
    return sn_read_dtype(infer->node, "output_datatype", SNUG_FLOAT32, &infer->outputs[0].dtype);
}

static snug_status window_shapes(const sn_infer *infer) {
    sn_dim size = 0;
    SN_TRY(sn_read_size(infer, 0, "size", 0, &size));
    SN_SHAPE(infer, 0, size);
    return SNUG_OK;
}

static snug_status run_window(const sn_call *call) {
    const sn_node *node = call->node;
    int64_t size = call->outputs[0].dims[0];
    sn_cosine_window_args args = {.output = call->outputs[0], .terms = {0.5, -0.5, 0}};
    if (sn_node_is(node, "HammingWindow")) {
        args.terms[0] = sn_node_float(node, "alpha", 0.54f);
        args.terms[1] = -sn_node_float(node, "beta", 0.46f);
    } else if (sn_node_is(node, "BlackmanWindow")) {
        args.terms[0] = 0.42;
        args.terms[2] = 0.08;
    }
    args.period = (double)(sn_node_int(node, "periodic", 1) != 0 ? size : size - 1);
    return SN_LAUNCH(call, cosine_window, &args, size);
}

#define WINDOW(op_name, own_attributes)                                                            \
    &(const sn_op) {                                                                               \
        .name = op_name, .attributes = "output_datatype:i periodic:i" own_attributes,              \
        .min_inputs = 1, .max_inputs = 1, .max_outputs = 1, .host_inputs = SN_INPUT(0),            \
        .infer_dtypes = generated_dtypes, .infer_shapes = window_shapes, .run = run_window,        \
    }

enum {
    BANDS,
    DFT_LENGTH,
    SAMPLE_RATE,
    LOWER_EDGE,
    UPPER_EDGE,
    MEL_INPUTS
};

static snug_status mel_shapes(const sn_infer *infer) {
    sn_dim bands = 0;
    sn_dim length = 0;
    sn_dim rate = 0;
    SN_TRY(sn_read_size(infer, BANDS, "num_mel_bins", 0, &bands));
    SN_TRY(sn_read_size(infer, DFT_LENGTH, "dft_length", 1, &length));
    SN_TRY(sn_read_size(infer, SAMPLE_RATE, "sample_rate", 1, &rate));
    SN_TRY(sn_check_count(infer, LOWER_EDGE, 1, "lower_edge_hertz"));
    SN_TRY(sn_check_count(infer, UPPER_EDGE, 1, "upper_edge_hertz"));
    SN_SHAPE(infer, 0, sn_dim_add(infer->dims, sn_dim_floor_div(infer->dims, length, 2), 1), bands);
    return SNUG_OK;
}

static double number_of(const sn_call *call, int input) {
    return sn_load_real(&call->inputs[input], 0);
}

static snug_status run_mel(const sn_call *call) {
    double lowest = log1p(number_of(call, LOWER_EDGE) / 700);
    double highest = log1p(number_of(call, UPPER_EDGE) / 700);
    sn_mel_args args = {
        .output = call->outputs[0],
        .lowest = lowest,
        .step = (highest - lowest) / (number_of(call, BANDS) + 2),
        .bins_per_hertz = (number_of(call, DFT_LENGTH) + 1) / number_of(call, SAMPLE_RATE),
    };
    return SN_LAUNCH(call, mel, &args, sn_tensor_count(&args.output));
}

static const sn_op mel_weight_matrix = {
    .name = "MelWeightMatrix",
    .attributes = "output_datatype:i",
    .min_inputs = MEL_INPUTS,
    .max_inputs = MEL_INPUTS,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(MEL_INPUTS) - 1,
    .infer_dtypes = generated_dtypes,
    .infer_shapes = mel_shapes,
    .run = run_mel,
};

const sn_op *const sn_signal_ops[] = {
    WINDOW("BlackmanWindow", ""),
    WINDOW("HammingWindow", " alpha:f beta:f"),
    WINDOW("HannWindow", ""),
    &mel_weight_matrix,
    &sn_dft_op,
    &sn_stft_op,
    NULL,
};
