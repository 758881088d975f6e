/* Offers a plan's steps to the back end, and makes one step of those that it takes together. */
#include "plan/merging.h"

/* Weights and host values, which no step writes. */
#define UNWRITTEN_BUFFER INT32_MIN

static int32_t buffer_of(const sn_template *template, const sn_template_operand *operand) {
    if (operand->meta == SN_ABSENT_META || operand->buffer == SN_NO_INDEX) {
        return UNWRITTEN_BUFFER;
    }
    const sn_template_buffer *buffer = &template->buffers[operand->buffer];
    if (buffer->block != SN_NO_INDEX) {
        return buffer->block;
    }
    return buffer->space >= SN_SPACE_FIRST_PORT ? -buffer->space : UNWRITTEN_BUFFER;
}

static int32_t lifetime_of(const sn_template *template, const sn_template_operand *output,
                           int32_t step) {
    int32_t index = buffer_of(template, output);
    if (index < 0 || template->buffers[output->buffer].parent != SN_NO_INDEX) {
        return INT32_MAX;
    }
    const sn_template_block *block = &template->blocks[index];
    return block->first_step == step && !block->carried ? block->last_step - step : INT32_MAX;
}

snug_status sn_describe_parts(const sn_template *template, const sn_step *steps, sn_arena *arena,
                              sn_merge_part **parts) {
    int32_t *buffers = sn_arena_alloc(arena, template->operand_count, sizeof *buffers);
    *parts = sn_arena_alloc(arena, template->step_count, sizeof **parts);
    if (buffers == NULL || *parts == NULL) {
        return sn_fail_host_memory();
    }
    const sn_template_operand *operands = template->operands;
    for (size_t i = 0; i < template->operand_count; i++) {
        buffers[i] = buffer_of(template, &operands[i]);
    }
    for (size_t i = 0; i < template->step_count; i++) {
        const sn_step *step = &steps[i];
        int32_t lifetime = step->output_count == 1
                               ? lifetime_of(template, &operands[step->input_count], (int32_t)i)
                               : INT32_MAX;
        (*parts)[i] = (sn_merge_part){*step, buffers, lifetime};
        operands += step->input_count + step->output_count;
        buffers += step->input_count + step->output_count;
    }
    return SNUG_OK;
}

/* True if an input of one part lies in a buffer that an earlier part writes. */
static bool is_link(const sn_merge_part *parts, int reader, int input) {
    for (int writer = 0; writer < reader; writer++) {
        if (parts[reader].buffers[input] == sn_part_output_buffer(&parts[writer])) {
            return true;
        }
    }
    return false;
}

/* The parts may depend on each other in more ways than the back end looked for. */
static bool is_sound(const sn_merge_part *parts, const sn_merge *merge) {
    int links = 0;
    for (int i = 0; i < merge->count; i++) {
        if ((merge->skipped >> i & 1) && parts[i].lifetime >= merge->count - i) {
            return false;
        }
        for (int input = 0; input < parts[i].step.input_count; input++) {
            links += is_link(parts, i, input);
        }
    }
    return links == merge->links;
}

static snug_status keep_parts(const sn_merge_part *parts, sn_arena *arena, sn_merged *merged) {
    for (int i = 0; i < merged->merge.count; i++) {
        const sn_step *step = &parts[i].step;
        sn_merge_part *kept = &merged->parts[i];
        *kept = parts[i];
        kept->buffers =
            sn_arena_copy(arena, parts[i].buffers, (size_t)step->input_count + 1, sizeof(int32_t));
        SN_TRY(kept->buffers != NULL ? SNUG_OK : sn_fail_host_memory());
        kept->step.overwritten_input =
            merged->merge.in_place >> i & 1 ? step->overwritten_input : -1;
        merged->kernel.weights_end = SN_MAX(merged->kernel.weights_end, step->kernel->weights_end);
    }
    return SNUG_OK;
}

snug_status sn_merge_parts(sn_device *device, const sn_merge_part *parts, size_t count,
                           sn_arena *arena, sn_step *step, sn_merged **result) {
    sn_merge merge = {0};
    *result = NULL;
    if (!device->backend->merge_steps(parts, count, &merge) || !is_sound(parts, &merge)) {
        return SNUG_OK;
    }
    sn_merged *merged =
        sn_arena_alloc(arena, 1, sizeof *merged + (size_t)merge.count * sizeof *parts);
    if (merged == NULL) {
        return sn_fail_host_memory();
    }
    merged->merge = merge;
    merged->kernel = (sn_kernel){.kind = merge.kind, .device = device, .node = parts->step.node};
    SN_TRY(keep_parts(parts, arena, merged));
    *step = (sn_step){.kernel = &merged->kernel,
                      .node = parts->step.node,
                      .overwritten_input = -1,
                      .workspace_size = merge.workspace_size,
                      .state = merged};
    *result = merged;
    return SNUG_OK;
}

snug_status sn_list_merged_operands(sn_step *step, sn_arena *arena) {
    const sn_merged *merged = step->state;
    const sn_merge_part *parts = merged->parts;
    size_t most = 0;
    for (int i = 0; i < merged->merge.count; i++) {
        most += (size_t)parts[i].step.input_count + 1;
    }
    step->inputs = sn_arena_alloc(arena, most, sizeof *step->inputs);
    if (step->inputs == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < merged->merge.count; i++) {
        for (int input = 0; input < parts[i].step.input_count; input++) {
            if (sn_step_has_input(&parts[i].step, input) && !is_link(parts, i, input)) {
                step->inputs[step->input_count++] = parts[i].step.inputs[input];
            }
        }
    }
    step->outputs = step->inputs + step->input_count;
    for (int i = merged->merge.count; i-- > 0;) {
        if (!(merged->merge.skipped >> i & 1)) {
            step->outputs[step->output_count++] = parts[i].step.outputs[0];
        }
    }
    return SNUG_OK;
}
