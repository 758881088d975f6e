/* Calls a custom operator's rules and launches.
 *
 * The planner treats the launch as a reference kernel, so it gives tensors of any strides and
 * leaves out unused outputs. A library is promised dense tensors and all of its outputs. Those that
 * it cannot use where they lie are therefore staged in the step's workspace, after the library's
 * own part. */
#include "compile/custom_operator.h"

#include <inttypes.h>

#include "ops/elements.h"
#include "ops/rules.h"

/* A size that varies reaches a shape rule as a negative code for its input and axis. The codes lie
 * far apart and far from zero, so that arithmetic on one hardly ever gives another. */
#define FIRST_CODE (-((int64_t)1 << 30) - 7)
#define CODE_SPACING 1024

typedef struct custom_call {
    const snug_operator *definition;
    snug_operator_call call;
    snug_attribute attributes[SNUG_OPERATOR_LIMIT];
    snug_tensor inputs[SNUG_OPERATOR_LIMIT];
    snug_tensor outputs[SNUG_OPERATOR_LIMIT];
} custom_call;

static void start_call(custom_call *self, const sn_node *node) {
    const snug_operator *definition = sn_custom_of(node)->definition;
    self->definition = definition;
    self->call = (snug_operator_call){self->attributes, self->inputs, self->outputs,
                                      .user = definition->user};
    for (size_t i = 0; i < definition->attribute_count; i++) {
        const sn_attribute *given = sn_node_attribute(node, definition->attributes[i].name);
        self->attributes[i] =
            given != NULL ? (snug_attribute){given->count > 0 ? given->data : "", given->count}
                          : (snug_attribute){0};
    }
    memset(self->inputs, 0, (size_t)definition->max_inputs * sizeof *self->inputs);
    for (int i = 0; i < definition->output_count; i++) {
        self->outputs[i] = (snug_tensor){.shape.rank = SN_UNKNOWN_RANK};
    }
}

static snug_status call_library(const custom_call *self, snug_operator_function function) {
    const char *refusal = function(&self->call);
    return refusal != NULL ? sn_reject("%.1000s", refusal) : SNUG_OK;
}

/* ---- Rules ---- */

static int64_t code_of(int input, int axis) {
    return FIRST_CODE - (int64_t)(input * SN_MAX_RANK + axis) * CODE_SPACING;
}

static void describe_input(custom_call *self, int input, const sn_type *type) {
    snug_tensor *tensor = &self->inputs[input];
    tensor->dtype = type->dtype;
    tensor->shape.rank = type->rank;
    for (int axis = 0; axis < type->rank; axis++) {
        sn_dim size = type->dims[axis];
        tensor->shape.dims[axis] = sn_dim_known(size) ? size : code_of(input, axis);
    }
}

static snug_status apply_type_rule(custom_call *self) {
    SN_TRY(call_library(self, self->definition->types));
    for (int i = 0; i < self->definition->output_count; i++) {
        if (snug_dtype_size(self->outputs[i].dtype) == 0) {
            return sn_reject("its library gives output %d no dtype", i);
        }
    }
    return SNUG_OK;
}

static snug_status apply_shape_rule(custom_call *self) {
    SN_TRY(call_library(self, self->definition->shapes));
    for (int i = 0; i < self->definition->output_count; i++) {
        int32_t rank = self->outputs[i].shape.rank;
        if (rank < 0 || rank > SN_MAX_RANK) {
            return sn_reject("its library gives output %d the rank %d: expected 0 to %d", i, rank,
                             SN_MAX_RANK);
        }
    }
    return SNUG_OK;
}

static snug_status start_rules(custom_call *self, const sn_infer *infer) {
    start_call(self, infer->node);
    for (int i = 0; i < infer->node->input_count; i++) {
        describe_input(self, i, &infer->inputs[i].type);
    }
    return apply_type_rule(self);
}

static snug_status custom_dtypes(const sn_infer *infer) {
    custom_call self;
    SN_TRY(start_rules(&self, infer));
    for (int i = 0; i < infer->node->output_count; i++) {
        infer->outputs[i].dtype = self.outputs[i].dtype;
    }
    return SNUG_OK;
}

static sn_dim decode_size(const sn_infer *infer, int64_t size) {
    for (int input = 0; size < 0 && input < infer->node->input_count; input++) {
        const sn_type *type = &infer->inputs[input].type;
        for (int axis = 0; axis < type->rank; axis++) {
            if (size == code_of(input, axis)) {
                return type->dims[axis];
            }
        }
    }
    return size < 0 ? sn_dim_unknown(infer->dims) : size;
}

/* Whether an actual size is what the rule promised while the model was loading. */
static bool keeps_promise(const sn_infer *infer, sn_dim promised, int64_t size) {
    const sn_node *node = infer->node;
    bool keeps = !sn_dim_conflict(promised, size);
    for (int input = 0; input < node->input_count; input++) {
        const sn_value *value = node->inputs[input];
        for (int axis = 0; value != NULL && axis < value->type.rank; axis++) {
            keeps &=
                value->type.dims[axis] != promised || infer->inputs[input].type.dims[axis] == size;
        }
    }
    return keeps;
}

/* The passes have relied on the rule's first answer. */
static snug_status check_promises(const sn_infer *infer, int output) {
    const sn_type *promised = &infer->node->outputs[output]->type;
    const sn_type *actual = &infer->outputs[output];
    bool keeps = promised->dtype == actual->dtype &&
                 (promised->rank == SN_UNKNOWN_RANK || promised->rank == actual->rank);
    for (int axis = 0; keeps && axis < promised->rank; axis++) {
        keeps = keeps_promise(infer, promised->dims[axis], actual->dims[axis]);
    }
    return keeps ? SNUG_OK
                 : sn_reject("its library gives output %d as %s %s, which contradicts what it gave "
                             "when the model was loaded",
                             output, snug_dtype_name(actual->dtype), SN_SHAPE_OF(actual));
}

static bool has_varying_size(const sn_infer *infer) {
    bool varies = false;
    for (int i = 0; i < infer->node->input_count; i++) {
        varies |= !sn_type_known(&infer->inputs[i].type);
    }
    return varies;
}

static snug_status check_size(const snug_tensor *tensor) {
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (tensor->shape.dims[axis] < 0) {
            return sn_reject("its library gives an output the size %" PRId64,
                             tensor->shape.dims[axis]);
        }
    }
    const sn_type type = sn_type_from_shape(tensor->dtype, &tensor->shape);
    size_t bytes;
    return sn_type_bytes(&type, &bytes);
}

static size_t own_workspace(const custom_call *self) {
    return self->definition->workspace != NULL ? self->definition->workspace(&self->call) : 0;
}

/* For inputs whose sizes are all known. */
static snug_status check_sizes(const custom_call *self) {
    for (int i = 0; i < self->definition->output_count; i++) {
        SN_TRY(check_size(&self->outputs[i]));
    }
    size_t bytes = own_workspace(self);
    return bytes <= SN_MAX_BYTES
               ? SNUG_OK
               : sn_reject("its library asks for a workspace of %zu bytes", bytes);
}

static snug_status custom_shapes(const sn_infer *infer) {
    custom_call self;
    SN_TRY(start_rules(&self, infer));
    SN_TRY(apply_shape_rule(&self));
    SN_TRY(has_varying_size(infer) ? SNUG_OK : check_sizes(&self));
    for (int i = 0; i < infer->node->output_count; i++) {
        const snug_shape *shape = &self.outputs[i].shape;
        infer->outputs[i].rank = shape->rank;
        for (int axis = 0; axis < shape->rank; axis++) {
            infer->outputs[i].dims[axis] = decode_size(infer, shape->dims[axis]);
        }
        SN_TRY(infer->dims == NULL ? check_promises(infer, i) : SNUG_OK);
    }
    return SNUG_OK;
}

static int custom_rows(const sn_node *node, int axis, int input) {
    if (axis != 0) {
        return SN_ROWS_MIXED;
    }
    if (!sn_inputs_include(sn_custom_of(node)->definition->batched_inputs, input)) {
        return SN_ROWS_SHARED;
    }
    return node->inputs[input]->type.rank > 0 ? 0 : SN_ROWS_MIXED;
}

/* ---- Launching ---- */

/* Gives a tensor the planner's memory if that suits, and otherwise a place in the workspace. */
static void place_tensor(const sn_call *call, const sn_tensor *planned, snug_tensor *tensor,
                         size_t *end) {
    if (tensor->dtype == SNUG_DTYPE_NONE) {
        return;
    }
    const sn_type type = sn_type_from_shape(tensor->dtype, &tensor->shape);
    size_t bytes = (size_t)sn_type_count(&type) * snug_dtype_size(type.dtype);
    tensor->location = SNUG_DEVICE;
    if (planned != NULL && (bytes == 0 || sn_tensor_has_layout(planned, SN_LAYOUT_ROW_MAJOR))) {
        tensor->data = planned->data;
        return;
    }
    *end = sn_round_up(*end, SN_BUFFER_ALIGNMENT);
    tensor->data = call->workspace != NULL ? (char *)call->workspace + *end : NULL;
    *end += bytes;
}

/* The rules have accepted these shapes already. Sets the size of the whole workspace. */
static snug_status bind_call(custom_call *self, const sn_call *call, size_t *workspace_size) {
    const sn_node *node = call->node;
    start_call(self, node);
    for (int i = 0; i < node->input_count; i++) {
        const sn_type type = sn_tensor_type(&call->inputs[i]);
        describe_input(self, i, &type);
    }
    SN_TRY(apply_type_rule(self));
    SN_TRY(apply_shape_rule(self));
    *workspace_size = own_workspace(self);
    self->call.workspace = call->workspace;
    for (int i = 0; i < node->input_count; i++) {
        place_tensor(call, &call->inputs[i], &self->inputs[i], workspace_size);
    }
    for (int i = 0; i < self->definition->output_count; i++) {
        place_tensor(call, sn_call_output(call, i), &self->outputs[i], workspace_size);
    }
    return SNUG_OK;
}

/* If a rule fails here, it fails again before the launch. */
static size_t custom_workspace(const sn_call *call) {
    custom_call self;
    size_t size = 0;
    return bind_call(&self, call, &size) == SNUG_OK ? size : 0;
}

static snug_status copy_if_staged(const sn_call *call, const sn_tensor *planned,
                                  const snug_tensor *tensor, bool is_output) {
    if (planned == NULL || planned->data == tensor->data) {
        return SNUG_OK;
    }
    const sn_type type = sn_tensor_type(planned);
    const sn_tensor staged = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, tensor->data);
    const sn_copy_args args = {is_output ? *planned : staged, is_output ? staged : *planned};
    return SN_LAUNCH(call, copy, &args, sn_tensor_count(planned));
}

static bool computes_on_host(const sn_device *device) {
    return device->is_host || device->backend->host_address != NULL;
}

static snug_status run_on_cpu(const custom_call *self) {
    return self->definition->run_on_cpu != NULL
               ? call_library(self, self->definition->run_on_cpu)
               : sn_fail(SNUG_UNSUPPORTED, "its inputs are all known on the host, and its library "
                                           "has no launch for the CPU");
}

static snug_status run_in_simulation(custom_call self, const sn_frame *frame) {
    const sn_backend *backend = frame->device->backend;
    SN_TRY(backend->wait_stream(frame->device, frame->stream));
    self.call.inputs = self.inputs;
    self.call.outputs = self.outputs;
    self.call.workspace = backend->host_address(self.call.workspace);
    for (int i = 0; i < self.definition->max_inputs; i++) {
        self.inputs[i].data = backend->host_address(self.inputs[i].data);
    }
    for (int i = 0; i < self.definition->output_count; i++) {
        self.outputs[i].data = backend->host_address(self.outputs[i].data);
    }
    return run_on_cpu(&self);
}

/* `frame` is NULL where the planner itself evaluates the node. */
static snug_status launch(custom_call *self, const sn_frame *frame) {
    if (frame == NULL || frame->device->is_host) {
        return run_on_cpu(self);
    }
    if (computes_on_host(frame->device)) {
        return run_in_simulation(*self, frame);
    }
    self->call.stream = frame->stream;
    return call_library(self, self->definition->launch_on_cuda);
}

static snug_status run_custom(const sn_call *call) {
    custom_call self;
    size_t workspace_size;
    SN_TRY(bind_call(&self, call, &workspace_size));
    for (int i = 0; i < call->node->input_count; i++) {
        SN_TRY(copy_if_staged(call, sn_call_input(call, i), &self.inputs[i], false));
    }
    SN_TRY(launch(&self, call->launcher));
    for (int i = 0; i < call->node->output_count; i++) {
        SN_TRY(copy_if_staged(call, sn_call_output(call, i), &self.outputs[i], true));
    }
    return SNUG_OK;
}

void sn_custom_adapt(const snug_operator *definition, sn_op *op) {
    *op = (sn_op){
        .min_inputs = definition->min_inputs,
        .max_inputs = definition->max_inputs,
        .max_outputs = definition->output_count,
        .flags = SN_OP_CUSTOM,
        .precision = SN_PRECISION_BITS,
        .layout = SN_PREFERS_ROW_MAJOR,
        .rows = definition->batched_inputs != 0 ? custom_rows : NULL,
        .rereads = sn_rereads_unbounded,
        .infer_dtypes = custom_dtypes,
        .infer_shapes = custom_shapes,
        .run = run_custom,
        .workspace = custom_workspace,
    };
}

snug_status sn_custom_check_device(const sn_node *node, const sn_device *device) {
    const sn_custom_op *custom = sn_custom_of(node);
    bool on_host = computes_on_host(device);
    if (custom == NULL ||
        (on_host ? custom->definition->run_on_cpu : custom->definition->launch_on_cuda) != NULL) {
        return SNUG_OK;
    }
    return sn_fail(SNUG_UNSUPPORTED, "its library has no launch for %s",
                   on_host ? "the CPU" : "CUDA");
}
