/* Launching steps, and the three kernels that every device has. */
#include "ops/elements.h"
#include "ops/evaluate.h"
#include "plan/template.h"

/* A call with more tensors than this, which only a long concatenation has, takes heap memory. */
#define STACK_TENSORS 16

static snug_status launch_on_frame(const sn_call *call, int element, const void *arguments,
                                   size_t size, int64_t count) {
    const sn_frame *frame = call->launcher;
    if (count == 0) {
        return SNUG_OK;
    }
    const sn_copy_args *copy = arguments;
    if (element == SN_ELEMENT_copy && copy->output.dtype == copy->input.dtype) {
        return frame->device->backend->copy_tensor(frame->device, frame->stream, &copy->output,
                                                   &copy->input);
    }
    return frame->device->backend->launch_elements(frame->device, frame->stream, element, arguments,
                                                   size, count);
}

snug_status sn_call_step(const sn_step *step, const sn_frame *frame,
                         snug_status (*use)(const sn_call *call, void *user), void *user) {
    sn_tensor on_stack[STACK_TENSORS];
    size_t count = (size_t)step->input_count + (size_t)step->output_count;
    sn_tensor *tensors = count <= STACK_TENSORS ? on_stack : sn_alloc(count, sizeof *tensors);
    if (tensors == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        const sn_operand *operand = &step->inputs[i];
        bool bound = frame != NULL && operand->tensor.dtype != SNUG_DTYPE_NONE;
        tensors[i] = bound ? sn_bind(frame, operand) : operand->tensor;
    }
    sn_call call = {.node = step->node, .inputs = tensors, .outputs = tensors + step->input_count};
    if (frame != NULL) {
        call.workspace = step->workspace_size > 0 ? sn_workspace(frame, step) : NULL;
        call.fault = frame->fault;
        call.launch = launch_on_frame;
        call.launcher = frame;
    }
    snug_status status = use(&call, user);
    if (tensors != on_stack) {
        sn_free(tensors);
    }
    return status;
}

static snug_status ask_workspace(const sn_call *call, void *size) {
    *(size_t *)size = call->node->op->workspace(call);
    return SNUG_OK;
}

static snug_status execute(const sn_call *call, void *unused) {
    (void)unused;
    return sn_call_execute(call);
}

static snug_status plan_reference(sn_step *step) {
    bool asks = step->node->op->workspace != NULL;
    return asks ? sn_call_step(step, NULL, ask_workspace, &step->workspace_size) : SNUG_OK;
}

static snug_status launch_reference(const sn_step *step, const sn_frame *frame) {
    return sn_call_step(step, frame, execute, NULL);
}

static snug_status launch_copy(const sn_step *step, const sn_frame *frame) {
    const sn_tensor to = sn_bind(frame, &step->outputs[0]);
    const sn_tensor from = sn_bind(frame, &step->inputs[0]);
    return frame->device->backend->copy_tensor(frame->device, frame->stream, &to, &from);
}

static snug_status launch_literal(const sn_step *step, const sn_frame *frame) {
    const sn_tensor *from = &step->inputs[0].tensor;
    size_t size = (size_t)sn_tensor_count(from) * snug_dtype_size(from->dtype);
    const sn_call call = {.launch = launch_on_frame, .launcher = frame};
    sn_literal_args args = {0};
    for (size_t done = 0; done < size; done += sizeof args.bytes) {
        size_t count = SN_MIN(size - done, sizeof args.bytes);
        args.output = (uint8_t *)sn_address(frame, &step->outputs[0]) + done;
        memcpy(args.bytes, (const char *)from->data + done, count);
        SN_TRY(SN_LAUNCH(&call, literal, &args, (int64_t)count));
    }
    return SNUG_OK;
}

static const sn_kernel_class reference_class = {
    .name = "elements",
    .plan = plan_reference,
    .launch = launch_reference,
};
static const sn_kernel_class copy_class = {.name = "copy", .launch = launch_copy};
static const sn_kernel_class literal_class = {.name = "literal", .launch = launch_literal};

const sn_kernel sn_reference_kernel = {.kind = &reference_class};
const sn_kernel sn_copy_kernel = {.kind = &copy_class};
const sn_kernel sn_literal_kernel = {.kind = &literal_class};

static bool has_private_input(const sn_program *program, const sn_node *node) {
    const sn_kernel *kernel = program->kernels[node->id];
    for (int i = 0; kernel != NULL && i < SN_MIN(node->input_count, SN_PACKED_INPUTS); i++) {
        if (kernel->packing[i].is_private && node->inputs[i] && node->inputs[i]->is_constant) {
            return true;
        }
    }
    return false;
}

snug_status sn_plan_kernel(const sn_program *program, sn_step *step, sn_arena *arena) {
    const sn_kernel_class *kind = step->kernel->kind;
    if (kind->step_state_size > 0) {
        step->state = sn_arena_alloc(arena, 1, kind->step_state_size);
        SN_TRY(step->state != NULL ? SNUG_OK : sn_fail_host_memory());
    }
    snug_status status = kind->plan != NULL ? kind->plan(step) : SNUG_OK;
    if (status != SNUG_UNSUPPORTED || has_private_input(program, step->node)) {
        return status;
    }
    if (kind->release_step != NULL) {
        kind->release_step(step);
    }
    step->kernel = &sn_reference_kernel;
    step->overwritten_input = -1;
    step->workspace_size = 0;
    step->variant = NULL;
    step->state = NULL;
    return plan_reference(step);
}

snug_status sn_step_launch(const sn_step *step, const sn_frame *frame) {
    SN_TRY_IN(step->kernel->kind->launch(step, frame), "%s node \"%s\"", sn_step_op_name(step),
              sn_step_node_name(step));
    return SNUG_OK;
}

bool sn_step_touches_ports(const sn_step *step) {
    for (int i = 0; i < step->input_count + step->output_count; i++) {
        if (step->inputs[i].space >= SN_SPACE_FIRST_PORT) {
            return true;
        }
    }
    return false;
}

/* A step that the planner added keeps the name of the value that it moves as its state. */
const char *sn_step_node_name(const sn_step *step) {
    if (step->node == NULL) {
        return step->state;
    }
    return step->node->name[0] != '\0' ? step->node->name : step->node->outputs[0]->name;
}

const char *sn_step_op_name(const sn_step *step) {
    return step->node != NULL ? step->node->op->name : "Copy";
}

const char *sn_step_kernel_name(const sn_step *step) {
    return step->variant != NULL ? step->variant : step->kernel->kind->name;
}
