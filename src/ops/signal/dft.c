/* DFT and STFT. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/walk.h"

static snug_status check_parts(const sn_infer *infer, bool must_be_real) {
    const sn_type *input = &infer->inputs[0].type;
    sn_dim parts = input->dims[input->rank - 1];
    if (sn_dim_known(parts) && parts != 1 && (parts != 2 || must_be_real)) {
        return sn_reject("the input has shape %s, expected a last size of %s", SN_SHAPE_OF(input),
                         must_be_real ? "1 for a one-sided result" : "1 or 2");
    }
    return SNUG_OK;
}

static sn_dim half_spectrum(const sn_infer *infer, sn_dim length) {
    return sn_dim_add(infer->dims, sn_dim_floor_div(infer->dims, length, 2), 1);
}

static snug_status check_length(sn_dim length) {
    bool valid = !sn_dim_known(length) || (length > 0 && length <= (int64_t)SN_MAX_BYTES);
    return valid ? SNUG_OK : sn_reject("cannot transform %" PRId64 " samples", length);
}

static snug_status launch_dft(const sn_call *call, const sn_fourier_args *args) {
    const sn_tensor *output = &args->output;
    return SN_LAUNCH(call, fourier, args, sn_tensor_count(output) / output->dims[output->rank - 1]);
}

enum {
    LENGTH = 1,
    AXIS
};

static bool is_set(const sn_node *node, const char *name) {
    return sn_node_int(node, name, 0) != 0;
}

static snug_status dft_dtypes(const sn_infer *infer) {
    return sn_dtypes_real_but(infer, SN_INPUT(LENGTH) | SN_INPUT(AXIS));
}

static snug_status dft_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    bool one_sided = is_set(infer->node, "onesided");
    bool hermitian = one_sided && is_set(infer->node, "inverse");
    sn_dim given = -2;
    int axis = 0;
    SN_TRY(sn_check_least_rank(infer, 0, 2));
    SN_TRY(check_parts(infer, one_sided && !hermitian));
    SN_TRY(sn_read_size(infer, AXIS, "axis", -input->rank, &given));
    if (!sn_dim_known(given)) {
        sn_infer_rank_only(infer, 0, input->rank);
        return SNUG_OK;
    }
    SN_TRY(sn_resolve_axis(given, input->rank, &axis));
    if (axis == input->rank - 1) {
        return sn_reject("the last axis holds the parts of a number, so cannot be transformed");
    }
    sn_dim length = input->dims[axis];
    length = hermitian ? sn_dim_mul(infer->dims, sn_dim_sub(infer->dims, length, 1), 2) : length;
    SN_TRY(sn_read_size(infer, LENGTH, "dft_length", 1, &length));
    SN_TRY(check_length(length));
    sn_type *output = &infer->outputs[0];
    sn_copy_shape(output, input);
    output->dims[axis] = one_sided && !hermitian ? half_spectrum(infer, length) : length;
    output->dims[output->rank - 1] = hermitian ? 1 : 2;
    return SNUG_OK;
}

static snug_status run_dft(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    int axis = (int)(sn_call_int(call, AXIS, -2) + input->rank) % input->rank;
    int order[SN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    order[axis] = input->rank - 2;
    order[input->rank - 2] = axis;
    sn_fourier_args args = {
        .output = sn_tensor_permute(&call->outputs[0], order),
        .input = sn_tensor_permute(input, order),
        .length = sn_call_int(call, LENGTH, input->dims[axis]),
        .inverse = is_set(call->node, "inverse"),
    };
    args.hermitian = args.inverse && is_set(call->node, "onesided");
    args.length = args.hermitian ? call->outputs[0].dims[axis] : args.length;
    return launch_dft(call, &args);
}

const sn_op sn_dft_op = {
    .name = "DFT",
    .attributes = "inverse:i onesided:i",
    .min_inputs = 1,
    .max_inputs = 3,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(LENGTH) | SN_INPUT(AXIS),
    .rereads = sn_rereads_unbounded,
    .infer_dtypes = dft_dtypes,
    .infer_shapes = dft_shapes,
    .run = run_dft,
};

enum {
    FRAME_STEP = 1,
    WINDOW,
    FRAME_LENGTH
};

static snug_status stft_dtypes(const sn_infer *infer) {
    return sn_dtypes_real_but(infer, SN_INPUT(FRAME_STEP) | SN_INPUT(FRAME_LENGTH));
}

static snug_status stft_shapes(const sn_infer *infer) {
    const sn_dim *signal = infer->inputs[0].type.dims;
    const sn_fact *window = sn_infer_input(infer, WINDOW);
    bool one_sided = sn_node_int(infer->node, "onesided", 1) != 0;
    SN_TRY(sn_expect_rank(infer, 0, "signal", 3));
    SN_TRY(sn_expect_rank(infer, WINDOW, "window", 1));
    SN_TRY(check_parts(infer, one_sided));
    sn_dim step = 1;
    sn_dim length = window != NULL ? window->type.dims[0] : signal[1];
    SN_TRY(sn_read_size(infer, FRAME_STEP, "frame_step", 1, &step));
    SN_TRY(sn_read_size(infer, FRAME_LENGTH, "frame_length", 1, &length));
    SN_TRY(check_length(length));
    SN_TRY(SN_EXPECT(infer, WINDOW, "window", length));
    sn_dim spare = sn_dim_sub(infer->dims, signal[1], length);
    if (sn_dim_known(spare) && spare < 0) {
        return sn_reject("the signal %s is shorter than a frame", sn_shape_text(3, signal).chars);
    }
    sn_dim frames = sn_dim_add(infer->dims, sn_dim_floor_div(infer->dims, spare, step), 1);
    SN_SHAPE(infer, 0, signal[0], frames, one_sided ? half_spectrum(infer, length) : length, 2);
    return SNUG_OK;
}

static snug_status run_stft(const sn_call *call) {
    const sn_tensor *signal = &call->inputs[0];
    const int64_t *strides = signal->strides;
    sn_fourier_args args = {.output = call->outputs[0], .window = sn_input_or_absent(call, WINDOW)};
    int64_t step = SN_MIN(sn_call_int(call, FRAME_STEP, 1), signal->dims[1]);
    args.length = sn_call_int(call, FRAME_LENGTH,
                              sn_is_present(&args.window) ? args.window.dims[0] : signal->dims[1]);
    args.input = (sn_tensor){
        .data = signal->data,
        .dtype = signal->dtype,
        .rank = 4,
        .dims = {signal->dims[0], args.output.dims[1], args.length, signal->dims[2]},
        .strides = {strides[0], step * strides[1], strides[1], strides[2]},
    };
    return launch_dft(call, &args);
}

const sn_op sn_stft_op = {
    .name = "STFT",
    .attributes = "onesided:i",
    .min_inputs = 2,
    .max_inputs = 4,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(FRAME_STEP) | SN_INPUT(FRAME_LENGTH),
    .infer_dtypes = stft_dtypes,
    .infer_shapes = stft_shapes,
    .run = run_stft,
};
