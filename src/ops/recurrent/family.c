/* Recurrence: the part of RNN, GRU and LSTM that goes step by step. Import multiplies the input by
 * W beforehand, in one matrix product for all steps. */
#include <strings.h>

#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/registry.h"
#include "ops/walk.h"

enum {
    PROJECTED,
    WEIGHTS,
    BIAS,
    LENGTHS,
    FIRST_HIDDEN,
    FIRST_CELL,
    PEEPHOLES,
    INPUT_COUNT
};
enum {
    FORWARD,
    REVERSE,
    BIDIRECTIONAL
};

static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};

static const struct {
    const char *name;
    int parameters; /* how many of alpha and beta it takes */
    sn_squash defaults;
} squashes[] = {
    {"Sigmoid", 0, {SN_SQUASH_SIGMOID, 0, 0}},
    {"Tanh", 0, {SN_SQUASH_TANH, 0, 0}},
    {"Relu", 0, {SN_SQUASH_RELU, 0, 0}},
    {"Affine", 2, {SN_SQUASH_AFFINE, 1, 0}},
    {"LeakyRelu", 1, {SN_SQUASH_LEAKY_RELU, 0.01f, 0}},
    {"ThresholdedRelu", 1, {SN_SQUASH_THRESHOLDED_RELU, 1, 0}},
    {"ScaledTanh", 2, {SN_SQUASH_SCALED_TANH, 1, 1}},
    {"HardSigmoid", 2, {SN_SQUASH_HARD_SIGMOID, 0.2f, 0.5f}},
    {"Elu", 1, {SN_SQUASH_ELU, 1, 0}},
    {"Softsign", 0, {SN_SQUASH_SOFTSIGN, 0, 0}},
    {"Softplus", 0, {SN_SQUASH_SOFTPLUS, 0, 0}},
};

/* Activations take their parameters from the two lists in turn. */
typedef struct squash_reader {
    const char *names;
    const float *alphas, *betas;
    size_t alpha_count, beta_count;
} squash_reader;

static snug_status read_squash(squash_reader *reader, sn_squash *squash) {
    const char *name = reader->names;
    size_t length = strcspn(name, ",");
    reader->names += length + (name[length] == ',');
    for (size_t i = 0; i < SN_COUNT_OF(squashes); i++) {
        if (strlen(squashes[i].name) != length ||
            strncasecmp(squashes[i].name, name, length) != 0) {
            continue;
        }
        *squash = squashes[i].defaults;
        if (squashes[i].parameters > 0 && reader->alpha_count > 0) {
            squash->alpha = *reader->alphas++;
            reader->alpha_count--;
        }
        if (squashes[i].parameters > 1 && reader->beta_count > 0) {
            squash->beta = *reader->betas++;
            reader->beta_count--;
        }
        return SNUG_OK;
    }
    return length == 0 ? sn_reject("'activations' has too few entries")
                       : sn_reject("'%.*s' is not an activation", (int)SN_MIN(length, 200), name);
}

static sn_cell cell_of(const sn_node *node) {
    return (sn_cell)sn_node_int(node, "gates", SN_CELL_RNN);
}

static int direction_count(const sn_node *node) {
    return sn_node_word(node, "direction", directions) == BIDIRECTIONAL ? 2 : 1;
}

static snug_status read_squashes(const sn_node *node, sn_squash result[2][3]) {
    sn_cell cell = cell_of(node);
    int count = cell == SN_CELL_LSTM ? 3 : cell == SN_CELL_GRU ? 2 : 1;
    const char *defaults = cell == SN_CELL_LSTM  ? "Sigmoid,Tanh,Tanh,Sigmoid,Tanh,Tanh"
                           : cell == SN_CELL_GRU ? "Sigmoid,Tanh,Sigmoid,Tanh"
                                                 : "Tanh,Tanh";
    squash_reader reader = {.names = sn_node_string(node, "activations", "")};
    reader.names = reader.names[0] != '\0' ? reader.names : defaults;
    reader.alphas = sn_node_floats(node, "activation_alpha", &reader.alpha_count);
    reader.betas = sn_node_floats(node, "activation_beta", &reader.beta_count);
    for (int i = 0; i < direction_count(node) * count; i++) {
        SN_TRY(read_squash(&reader, &result[i / count][i % count]));
    }
    return SNUG_OK;
}

static snug_status recurrence_dtypes(const sn_infer *infer) {
    sn_squash unused[2][3];
    int direction = 0;
    SN_TRY(sn_read_word(infer->node, "direction", directions, &direction));
    SN_TRY(read_squashes(infer->node, unused));
    if (!(sn_node_float(infer->node, "clip", 1) > 0)) {
        return sn_reject("'clip' must be positive");
    }
    SN_TRY(sn_check_integers(infer, LENGTHS, "sequence_lens"));
    return sn_dtypes_real_but(infer, SN_INPUT(LENGTHS));
}

static bool batch_first(const sn_node *node) {
    return sn_node_int(node, "layout", 0) != 0;
}

static snug_status recurrence_shapes(const sn_infer *infer) {
    const sn_node *node = infer->node;
    SN_TRY(sn_expect_rank(infer, PROJECTED, "X times W", 3));
    SN_TRY(sn_expect_rank(infer, WEIGHTS, "R", 3));
    const sn_dim *input = infer->inputs[PROJECTED].type.dims;
    bool swapped = batch_first(node);
    sn_dim time = input[swapped ? 1 : 0];
    sn_dim batch = input[swapped ? 0 : 1];
    sn_dim ways = direction_count(node);
    sn_dim units = infer->inputs[WEIGHTS].type.dims[2];
    if (sn_node_attribute(node, "hidden_size") != NULL) {
        units = sn_dim_number(sn_node_int(node, "hidden_size", 0));
    }
    sn_dim rows = sn_dim_mul(infer->dims, units, cell_of(node));
    SN_TRY(SN_EXPECT(infer, WEIGHTS, "R", ways, rows, units));
    SN_TRY(SN_EXPECT(infer, PROJECTED, "X times W", input[0], input[1],
                     sn_dim_mul(infer->dims, ways, rows)));
    SN_TRY(SN_EXPECT(infer, BIAS, "B", ways, sn_dim_mul(infer->dims, rows, 2)));
    SN_TRY(SN_EXPECT(infer, LENGTHS, "sequence_lens", batch));
    SN_TRY(SN_EXPECT(infer, PEEPHOLES, "P", ways, sn_dim_mul(infer->dims, units, 3)));
    const sn_dim state[] = {swapped ? batch : ways, swapped ? ways : batch, units};
    SN_TRY(sn_expect_dims(infer, FIRST_HIDDEN, "initial_h", 3, state));
    SN_TRY(sn_expect_dims(infer, FIRST_CELL, "initial_c", 3, state));
    if (swapped) {
        SN_SHAPE(infer, 0, batch, time, ways, units);
    } else {
        SN_SHAPE(infer, 0, time, ways, batch, units);
    }
    sn_set_dims(infer, 1, 3, state);
    sn_set_dims(infer, 2, 3, state);
    return SNUG_OK;
}

static sn_tensor time_first(const sn_node *node, sn_tensor tensor) {
    static const int orders[2][SN_MAX_RANK] = {{1, 0, 2}, {1, 2, 0, 3}};
    return batch_first(node) ? sn_tensor_permute(&tensor, orders[tensor.rank == 4]) : tensor;
}

static int64_t unit_count(const sn_call *call) {
    sn_tensor output = time_first(call->node, call->outputs[0]);
    return output.dims[1] * output.dims[2] * output.dims[3];
}

static size_t recurrence_workspace(const sn_call *call) {
    return sn_workspace_bytes(unit_count(call), 3 * sizeof(double));
}

static snug_status launch_phase(const sn_call *call, sn_recurrence_args *args, sn_phase phase) {
    args->phase = phase;
    return SN_LAUNCH(call, recurrence, args, unit_count(call));
}

static snug_status run_recurrence(const sn_call *call) {
    const sn_node *node = call->node;
    double *states = call->workspace;
    sn_recurrence_args args = {
        .projected = time_first(node, call->inputs[PROJECTED]),
        .weights = call->inputs[WEIGHTS],
        .bias = sn_input_or_absent(call, BIAS),
        .lengths = sn_input_or_absent(call, LENGTHS),
        .peepholes = sn_input_or_absent(call, PEEPHOLES),
        .first_hidden = time_first(node, sn_input_or_absent(call, FIRST_HIDDEN)),
        .first_cell = time_first(node, sn_input_or_absent(call, FIRST_CELL)),
        .last_hidden = time_first(node, sn_output_or_absent(call, 1)),
        .last_cell = time_first(node, sn_output_or_absent(call, 2)),
        .output = time_first(node, call->outputs[0]),
        .hidden = states,
        .next_hidden = states + unit_count(call),
        .cell = states + 2 * unit_count(call),
        .fault = call->fault,
        .kind = cell_of(node),
        .clip = sn_node_float(node, "clip", INFINITY),
        .reverse = sn_node_word(node, "direction", directions) == REVERSE,
        .couples_gates = sn_node_int(node, "input_forget", 0) != 0,
        .linear_before_reset = sn_node_int(node, "linear_before_reset", 0) != 0,
    };
    SN_TRY(read_squashes(node, args.squashes));
    SN_TRY(launch_phase(call, &args, SN_PHASE_BEGIN));
    for (; args.step < args.projected.dims[0]; args.step++) {
        if (args.kind == SN_CELL_GRU && !args.linear_before_reset) {
            SN_TRY(launch_phase(call, &args, SN_PHASE_RESET));
        }
        SN_TRY(launch_phase(call, &args, SN_PHASE_STEP));
        double *written = args.next_hidden;
        args.next_hidden = args.hidden;
        args.hidden = written;
    }
    return launch_phase(call, &args, SN_PHASE_END);
}

static const sn_op recurrence = {
    .name = "Recurrence",
    .attributes = "gates:i activations:s activation_alpha:F activation_beta:F clip:f direction:s "
                  "hidden_size:i input_forget:i layout:i linear_before_reset:i",
    .min_inputs = 2,
    .max_inputs = INPUT_COUNT,
    .max_outputs = 3,
    .flags = SN_OP_INTERNAL | SN_OP_CAN_FAULT,
    .infer_dtypes = recurrence_dtypes,
    .infer_shapes = recurrence_shapes,
    .run = run_recurrence,
    .workspace = recurrence_workspace,
};

const sn_op *const sn_recurrent_ops[] = {&recurrence, NULL};
