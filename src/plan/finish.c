/* From drafts to a plan: kernels are planned, buffers placed, and operands given offsets. */
#include "plan/placement.h"
#include "plan/tracer.h"

/* Nearly every plan reaches its lower bound long before this is spent. */
#define THOROUGH_WORK (SN_WORK_PER_SECOND / 16)

/* For the rare plan that is then still more than a hundredth above it. */
#define LOOSE_PLAN_WORK (SN_WORK_PER_SECOND / 4)

static int operand_count(const sn_step *step) {
    return step->input_count + step->output_count;
}

/* Sets what a kernel may rely on before there are offsets: each operand's space and alignment. */
static void describe_places(sn_draft *draft) {
    for (int i = 0; i < operand_count(&draft->step); i++) {
        sn_operand *operand = &draft->step.inputs[i];
        if (draft->buffers[i] != NULL) {
            size_t bits = operand->offset;
            operand->space = sn_root_buffer(draft->buffers[i], &bits)->space;
            bits |= operand->space < SN_SPACE_FIRST_PORT ? SN_BUFFER_ALIGNMENT : SN_PORT_ALIGNMENT;
            operand->alignment = (int32_t)(bits & -bits);
        }
    }
}

static bool has_private_input(const sn_tracer *tracer, const sn_node *node) {
    const sn_kernel *kernel = tracer->program->kernels[node->id];
    for (int i = 0; kernel != NULL && i < SN_MIN(node->input_count, SN_PACKED_INPUTS); i++) {
        if (kernel->packing[i].is_private && node->inputs[i] && node->inputs[i]->is_constant) {
            return true;
        }
    }
    return false;
}

static snug_status plan_kernel(const sn_tracer *tracer, sn_step *step) {
    const sn_kernel_class *kind = step->kernel->kind;
    snug_status status = kind->plan != NULL ? kind->plan(step) : SNUG_OK;
    if (status != SNUG_UNSUPPORTED || has_private_input(tracer, step->node)) {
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
    return sn_reference_kernel.kind->plan(step);
}

static snug_status plan_step(sn_tracer *tracer, int32_t index) {
    sn_draft *draft = &tracer->drafts.items[index];
    sn_step *step = &tracer->segment->plan.steps[index];
    describe_places(draft);
    *step = draft->step;
    step->overwritten_input = sn_overwritable_input(draft, index);
    tracer->segment->planned_steps++;
    SN_TRY_IN(plan_kernel(tracer, step), "%s node \"%s\"", sn_step_op_name(step),
              sn_step_node_name(step));
    if (step->overwritten_input >= 0) {
        size_t offset = 0;
        sn_buffer *root = sn_root_buffer(draft->buffers[step->overwritten_input], &offset);
        sn_merge_buffers(draft->buffers[step->input_count], root, 0);
    }
    if (step->workspace_size > 0) {
        const sn_buffer workspace = {
            .name = "workspace",
            .space = SN_SPACE_SCRATCH,
            .size = step->workspace_size,
        };
        SN_TRY(sn_add_buffer(tracer, &workspace, &draft->workspace));
        draft->workspace->first_step = index;
        draft->workspace->last_step = index;
    }
    return SNUG_OK;
}

static bool takes_scratch(const sn_buffer *buffer) {
    return buffer->space == SN_SPACE_SCRATCH && buffer->parent == NULL && buffer->size > 0 &&
           buffer->last_step >= 0;
}

static snug_status list_blocks(const sn_tracer *tracer, sn_block *blocks, size_t *count) {
    size_t total = 0;
    for (size_t i = 0; i < tracer->buffers.count; i++) {
        const sn_buffer *buffer = tracer->buffers.items[i];
        if (!takes_scratch(buffer)) {
            continue;
        }
        if (buffer->size > SN_MAX_BYTES || (total += buffer->size) > SIZE_MAX / 4) {
            return sn_fail(SNUG_OUT_OF_MEMORY, "\"%s\" is too large to place", buffer->name);
        }
        blocks[(*count)++] = (sn_block){
            .size = sn_round_up(buffer->size, SN_BUFFER_ALIGNMENT),
            .offset = buffer->offset,
            .first = buffer->first_step,
            .last = buffer->last_step,
            .fixed = buffer->carried,
        };
    }
    return SNUG_OK;
}

/* Blocks that an earlier segment fixed may put `live` out of reach, so they get no second try. */
static snug_status tighten(sn_block *blocks, size_t count, size_t live) {
    SN_TRY(sn_place_tightly(blocks, count, THOROUGH_WORK));
    bool deserves_more = sn_blocks_extent(blocks, count) > live + live / 100;
    for (size_t i = 0; i < count; i++) {
        deserves_more &= !blocks[i].fixed;
    }
    return deserves_more ? sn_place_tightly(blocks, count, LOOSE_PLAN_WORK) : SNUG_OK;
}

static snug_status place_buffers(sn_tracer *tracer, sn_effort effort) {
    sn_plan *plan = &tracer->segment->plan;
    sn_block *blocks = sn_arena_alloc(&tracer->arena, tracer->buffers.count, sizeof *blocks);
    if (blocks == NULL) {
        return sn_fail_host_memory();
    }
    size_t count = 0;
    SN_TRY(list_blocks(tracer, blocks, &count));
    SN_TRY(sn_place_quickly(blocks, count));
    SN_TRY(sn_blocks_live(blocks, count, &plan->live_size));
    if (effort == SN_EFFORT_THOROUGH) {
        SN_TRY(tighten(blocks, count, plan->live_size));
    }
    SN_TRY(sn_blocks_check(blocks, count));
    plan->scratch_size = sn_blocks_extent(blocks, count);

    snug_plan_buffer *report = sn_arena_alloc(&tracer->segment->arena, count, sizeof *report);
    if (report == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < tracer->buffers.count; i++) {
        sn_buffer *buffer = tracer->buffers.items[i];
        if (takes_scratch(buffer)) {
            const sn_block *block = &blocks[plan->buffer_count];
            buffer->offset = block->offset;
            report[plan->buffer_count++] = (snug_plan_buffer){
                buffer->name, block->offset, block->size, block->first, block->last,
            };
        }
    }
    plan->buffers = report;
    return SNUG_OK;
}

/* Adds to *offset where the buffer starts, and returns its outermost buffer. */
static const sn_buffer *add_address(sn_buffer *buffer, size_t *offset) {
    const sn_buffer *root = sn_root_buffer(buffer, offset);
    *offset += root->offset;
    return root;
}

static void assign_addresses(sn_tracer *tracer) {
    for (size_t index = 0; index < tracer->drafts.count; index++) {
        const sn_draft *draft = &tracer->drafts.items[index];
        sn_step *step = &tracer->segment->plan.steps[index];
        for (int i = 0; i < operand_count(step); i++) {
            if (draft->buffers[i] != NULL) {
                add_address(draft->buffers[i], &step->inputs[i].offset);
            }
        }
        step->workspace_offset = draft->workspace != NULL ? draft->workspace->offset : 0;
    }
    for (size_t i = 0; i < tracer->exposures.count; i++) {
        const sn_slot *slot = tracer->exposures.items[i].slot;
        sn_plan_tensor *region = tracer->exposures.items[i].region;
        region->offset = slot->offset;
        const sn_buffer *root = add_address(slot->buffer, &region->offset);
        region->space = root->space;
        region->size = root->last_step >= 0 ? region->size : 0;
    }
}

snug_status sn_finish_steps(sn_tracer *tracer, sn_effort effort) {
    sn_plan *plan = &tracer->segment->plan;
    plan->step_count = tracer->drafts.count;
    plan->steps = sn_arena_alloc(&tracer->segment->arena, plan->step_count, sizeof(sn_step));
    if (plan->steps == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < plan->step_count; i++) {
        SN_TRY(plan_step(tracer, (int32_t)i));
        const sn_step *step = &plan->steps[i];
        const uint64_t chain[] = {plan->structure, step->node != NULL ? step->node->id + 1 : 0};
        plan->structure = sn_hash(chain, sizeof chain);
        plan->cost += sn_step_cost(step, tracer->program->device);
    }
    SN_TRY(place_buffers(tracer, effort));
    assign_addresses(tracer);
    return SNUG_OK;
}
