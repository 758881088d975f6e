/* From a template and its metas to a plan: kernels are planned, buffers placed, and operands given
 * their offsets. This is all that a request at a new size pays for, besides the tape. */
#include "plan/merging.h"
#include "plan/placement.h"
#include "plan/placement_in_tiers.h"

/* Nearly every plan reaches its lower bound long before this is spent. */
#define THOROUGH_WORK (SN_WORK_PER_SECOND / 16)

/* For the rare plan that is then still more than a hundredth above it. */
#define LOOSE_PLAN_WORK (SN_WORK_PER_SECOND / 4)

typedef struct instantiation {
    const sn_template *template;
    const sn_evaluation *evaluation;
    sn_segment *segment;
    sn_operand *operands; /* of all steps */
    size_t *starts;       /* by buffer: its offset in the outermost one around it */
    double *costs;        /* by step */
    bool *is_merged;      /* by step */
    int32_t *positions;   /* by the template's step, and one more: where it is in the plan */

    int32_t *homes;   /* by the template's block: the one whose memory it takes over, or itself */
    size_t *places;   /* by home: its index in `blocks`, once those are listed */
    sn_block *blocks; /* to place: the homes, then the workspaces */
    size_t block_count;
} instantiation;

static const sn_meta *meta_at(const instantiation *self, int32_t id) {
    return sn_meta_at(self->evaluation, id);
}

static snug_status start(instantiation *self, sn_arena *temporary) {
    const sn_template *template = self->template;
    sn_segment *segment = self->segment;
    size_t steps = template->step_count;
    self->operands = sn_arena_alloc(&segment->arena, template->operand_count, sizeof(sn_operand));
    segment->plan.steps = sn_arena_alloc(&segment->arena, steps, sizeof(sn_step));
    segment->owns_state = sn_arena_alloc(&segment->arena, steps, sizeof(bool));
    self->starts = sn_arena_alloc(temporary, template->buffer_count, sizeof(size_t));
    self->costs = sn_arena_alloc(temporary, steps, sizeof(double));
    self->is_merged = sn_arena_alloc(temporary, steps, sizeof(bool));
    self->positions = sn_arena_alloc(temporary, steps + 1, sizeof(int32_t));
    self->homes = sn_arena_alloc(temporary, template->block_count, sizeof(int32_t));
    self->places = sn_arena_alloc(temporary, template->block_count, sizeof(size_t));
    self->blocks = sn_arena_alloc(temporary, template->block_count + steps, sizeof(sn_block));
    if (!self->operands || !segment->plan.steps || !segment->owns_state || !self->starts ||
        !self->costs || !self->is_merged || !self->positions || !self->homes || !self->places ||
        !self->blocks) {
        return sn_fail_host_memory();
    }
    for (size_t i = template->buffer_count; i-- > 0;) {
        const sn_template_buffer *buffer = &template->buffers[i];
        if (buffer->parent != SN_NO_INDEX) {
            self->starts[i] = self->starts[buffer->parent] + meta_at(self, buffer->window)->offset;
        }
    }
    for (size_t i = 0; i < template->block_count; i++) {
        const sn_template_block *block = &template->blocks[i];
        const sn_meta *extent = meta_at(self, block->extent);
        self->homes[i] = (int32_t)i;
        self->blocks[i] = (sn_block){extent->bytes, extent->offset, block->first_step,
                                     block->last_step, block->carried};
    }
    return SNUG_OK;
}

/* Gives the plan its own copy of a host tensor's elements. */
static snug_status keep_elements(instantiation *self, const sn_meta *meta, sn_tensor *tensor) {
    tensor->data = sn_arena_copy(&self->segment->arena, meta->tensor.data, meta->bytes, 1);
    return tensor->data != NULL ? SNUG_OK : sn_fail_host_memory();
}

/* Sets all but the offset of the operand's block, on which a kernel's `plan` may not rely. */
static snug_status describe_operand(instantiation *self, const sn_template_operand *model,
                                    sn_operand *operand) {
    if (model->meta == SN_ABSENT_META) {
        return SNUG_OK;
    }
    const sn_meta *meta = meta_at(self, model->meta);
    operand->tensor = meta->tensor;
    if (model->buffer == SN_NO_INDEX) {
        operand->space = SN_SPACE_HOST;
        return keep_elements(self, meta, &operand->tensor);
    }
    operand->tensor.data = NULL;
    operand->space = self->template->buffers[model->buffer].space;
    operand->offset = model->base + meta->offset + self->starts[model->buffer];
    size_t bits = operand->offset |
                  (operand->space < SN_SPACE_FIRST_PORT ? SN_BUFFER_ALIGNMENT : SN_PORT_ALIGNMENT);
    operand->alignment = (int32_t)(bits & -bits);
    return SNUG_OK;
}

static bool lie_in_like_places(const sn_step *a, const sn_step *b) {
    bool alike = true;
    for (int i = 0; i < a->input_count + a->output_count; i++) {
        alike &= a->inputs[i].space == b->inputs[i].space &&
                 a->inputs[i].alignment == b->inputs[i].alignment;
    }
    return alike;
}

/* Plans the template's step `index`, which is the latest of the plan. */
static snug_status plan_or_share(instantiation *self, size_t index) {
    sn_segment *segment = self->segment;
    const sn_program *program = segment->planner->program;
    size_t position = (size_t)self->positions[index];
    size_t twin_position = (size_t)self->positions[self->template->steps[index].twin];
    sn_step *step = &segment->plan.steps[position];
    const sn_step *twin = &segment->plan.steps[twin_position];
    if (twin != step && !self->is_merged[twin_position] && lie_in_like_places(twin, step)) {
        step->kernel = twin->kernel == &sn_reference_kernel ? twin->kernel : step->kernel;
        step->overwritten_input = twin->overwritten_input;
        step->calls_library = twin->calls_library;
        step->workspace_size = twin->workspace_size;
        step->variant = twin->variant;
        step->state = twin->state;
        self->costs[position] = self->costs[twin_position];
        return SNUG_OK;
    }
    segment->owns_state[position] = true;
    SN_TRY_IN(sn_plan_kernel(program, step, &segment->arena), "%s node \"%s\"",
              sn_step_op_name(step), sn_step_node_name(step));
    self->costs[position] = sn_step_cost(step, program->device);
    return SNUG_OK;
}

/* Lets a step's output take over the input that it has chosen, if any. */
static void overwrite(instantiation *self, const sn_step *step) {
    if (step->overwritten_input < 0) {
        return;
    }
    const sn_template_operand *models = self->template->operands + (step->inputs - self->operands);
    const sn_template_buffer *buffers = self->template->buffers;
    int32_t home = self->homes[buffers[models[step->overwritten_input].buffer].block];
    int32_t guest = buffers[models[step->input_count].buffer].block;
    self->homes[guest] = home;
    self->blocks[home].last = SN_MAX(self->blocks[home].last, self->blocks[guest].last);
}

/* Fills in a step for each of the template's, though the plan does not count them yet. */
static snug_status describe_steps(instantiation *self) {
    for (size_t i = 0; i < self->template->operand_count; i++) {
        SN_TRY(describe_operand(self, &self->template->operands[i], &self->operands[i]));
    }
    sn_operand *operands = self->operands;
    for (size_t index = 0; index < self->template->step_count; index++) {
        const sn_template_step *model = &self->template->steps[index];
        self->segment->plan.steps[index] = (sn_step){
            .kernel = model->kernel,
            .node = model->node,
            .inputs = operands,
            .outputs = operands + model->input_count,
            .input_count = model->input_count,
            .output_count = model->output_count,
            .overwritten_input = model->overwritable_input,
            .state = (void *)model->name,
        };
        operands += model->input_count + model->output_count;
    }
    return SNUG_OK;
}

/* The parts are the template's steps from `first` on. */
static void account_for_parts(instantiation *self, size_t first, const sn_merged *merged) {
    int32_t position = self->positions[first];
    self->is_merged[position] = true;
    for (int i = 0; i < merged->merge.count; i++) {
        const sn_merge_part *part = &merged->parts[i];
        self->positions[first + (size_t)i] = position;
        self->costs[position] += sn_step_cost(&part->step, merged->kernel.device);
        overwrite(self, &part->step);
        if (merged->merge.skipped >> i & 1) {
            self->blocks[sn_part_output_buffer(part)].size = 0;
        }
    }
}

/* Steps move towards the start of the plan as those before them merge. */
static snug_status plan_steps(instantiation *self, sn_arena *temporary) {
    sn_segment *segment = self->segment;
    const sn_program *program = segment->planner->program;
    sn_plan *plan = &segment->plan;
    size_t count = self->template->step_count;
    sn_merge_part *parts = NULL;
    if (program->merges_steps) {
        SN_TRY(sn_describe_parts(self->template, plan->steps, temporary, &parts));
    }
    for (size_t index = 0; index < count;) {
        size_t position = plan->step_count++;
        sn_step *step = &plan->steps[position];
        self->positions[index] = (int32_t)position;
        sn_merged *merged = NULL;
        if (parts != NULL) {
            *step = parts[index].step;
            SN_TRY(sn_merge_parts(program->device, &parts[index], count - index, &segment->arena,
                                  step, &merged));
        }
        if (merged != NULL) {
            account_for_parts(self, index, merged);
        } else {
            SN_TRY(plan_or_share(self, index));
            overwrite(self, step);
        }
        plan->cost += self->costs[position];
        index += merged != NULL ? (size_t)merged->merge.count : 1;
    }
    self->positions[count] = (int32_t)plan->step_count;
    return SNUG_OK;
}

static snug_status list_block(instantiation *self, snug_plan_buffer *report, const char *name,
                              sn_block block, size_t *total) {
    if (block.size > SN_MAX_BYTES || (*total += block.size) > SIZE_MAX / 4) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "\"%s\" is too large to place", name);
    }
    block.size = sn_round_up(block.size, SN_BUFFER_ALIGNMENT);
    report[self->block_count] = (snug_plan_buffer){name, 0, block.size, block.first, block.last};
    self->blocks[self->block_count++] = block;
    return SNUG_OK;
}

static snug_status list_blocks(instantiation *self, snug_plan_buffer *report) {
    const sn_plan *plan = &self->segment->plan;
    size_t total = 0;
    for (size_t i = 0; i < self->template->block_count; i++) {
        sn_block block = self->blocks[i];
        if (self->homes[i] == (int32_t)i && block.size > 0) {
            block.first = self->positions[block.first];
            block.last = self->positions[block.last];
            self->places[i] = self->block_count;
            SN_TRY(list_block(self, report, self->template->blocks[i].name, block, &total));
        }
    }
    for (size_t i = 0; i < plan->step_count; i++) {
        const sn_block workspace = {
            .size = plan->steps[i].workspace_size, .first = (int32_t)i, .last = (int32_t)i};
        if (workspace.size > 0) {
            SN_TRY(list_block(self, report, "workspace", workspace, &total));
        }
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

static snug_status place_blocks(instantiation *self, sn_effort effort) {
    sn_plan *plan = &self->segment->plan;
    size_t most = self->template->block_count;
    for (size_t i = 0; i < plan->step_count; i++) {
        most += plan->steps[i].workspace_size > 0;
    }
    snug_plan_buffer *report = sn_arena_alloc(&self->segment->arena, most, sizeof *report);
    SN_TRY(report != NULL ? list_blocks(self, report) : sn_fail_host_memory());
    sn_block *blocks = self->blocks;
    size_t count = self->block_count;
    SN_TRY(plan->is_tiled ? sn_place_in_tiers(blocks, count) : sn_place_quickly(blocks, count));
    SN_TRY(sn_blocks_live(blocks, count, &plan->live_size));
    if (effort == SN_EFFORT_THOROUGH) {
        SN_TRY(tighten(blocks, count, plan->live_size));
    }
    SN_TRY(sn_blocks_check(blocks, count));
    for (size_t i = 0; i < count; i++) {
        report[i].offset = blocks[i].offset;
    }
    plan->scratch_size = sn_blocks_extent(blocks, count);
    plan->buffers = report;
    plan->buffer_count = count;
    return SNUG_OK;
}

/* Where the outermost buffer around this one starts in its space. */
static size_t block_offset(const instantiation *self, int32_t buffer) {
    int32_t block = buffer != SN_NO_INDEX ? self->template->buffers[buffer].block : SN_NO_INDEX;
    return block != SN_NO_INDEX ? self->blocks[self->places[self->homes[block]]].offset : 0;
}

static void assign_offsets(instantiation *self) {
    for (size_t i = 0; i < self->template->operand_count; i++) {
        self->operands[i].offset += block_offset(self, self->template->operands[i].buffer);
    }
    const sn_plan *plan = &self->segment->plan;
    const sn_block *workspace = self->blocks + self->block_count;
    for (size_t i = plan->step_count; i-- > 0;) {
        if (plan->steps[i].workspace_size > 0) {
            plan->steps[i].workspace_offset = (--workspace)->offset;
        }
    }
}

static snug_status finish_merged_steps(instantiation *self) {
    sn_segment *segment = self->segment;
    for (size_t i = 0; i < segment->plan.step_count; i++) {
        if (self->is_merged[i]) {
            SN_TRY(sn_list_merged_operands(&segment->plan.steps[i], &segment->arena));
        }
    }
    return SNUG_OK;
}

static snug_status describe_tensors(instantiation *self) {
    const sn_template *template = self->template;
    sn_plan *plan = &self->segment->plan;
    sn_plan_tensor *tensors =
        sn_arena_alloc(&self->segment->arena, template->tensor_count + 1, sizeof *tensors);
    if (tensors == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < template->tensor_count; i++) {
        const sn_template_operand *model = &template->tensors[i];
        const sn_template_buffer *buffer = &template->buffers[model->buffer];
        const sn_meta *meta = meta_at(self, model->meta);
        tensors[i] = (sn_plan_tensor){
            .type = sn_tensor_type(&meta->tensor),
            .space = buffer->space,
            .offset = model->base + meta->offset + self->starts[model->buffer] +
                      block_offset(self, model->buffer),
            .size = buffer->is_used ? meta->bytes : 0,
            .is_streamed = buffer->is_streamed,
        };
    }
    plan->inputs = template->is_first ? tensors : NULL;
    if (template->saved.cursor_count == 0) {
        plan->outputs = tensors + template->input_count;
        return SNUG_OK;
    }
    /* A segment that only keeps a long loop's plan small has one read of no bytes. */
    plan->reads = tensors + template->input_count;
    plan->read_count = SN_MAX(template->tensor_count - template->input_count, 1);
    return SNUG_OK;
}

/* `read_offsets` says where each read will be among the bytes that are fetched. */
static snug_status save_slot(instantiation *self, size_t index, const size_t *read_offsets,
                             sn_meta *metas) {
    const sn_saved_slot *slot = &self->template->saved.slots[index];
    const sn_template_operand *sources = &self->template->saved_metas[2 * index];
    if (slot->buffer != SN_NO_INDEX) {
        metas[0] = *meta_at(self, sources[0].meta);
        metas[0].tensor.data = NULL;
        metas[0].offset += self->starts[sources[0].buffer];
    }
    if (slot->is_on_host) {
        metas[1] = *meta_at(self, sources[1].meta);
        return keep_elements(self, &metas[1], &metas[1].tensor);
    }
    if (slot->read != SN_NO_INDEX) {
        const sn_plan_tensor *read = &self->segment->plan.reads[slot->read];
        metas[1].tensor = sn_tensor_dense(&read->type, SN_LAYOUT_ROW_MAJOR, NULL);
        metas[1].offset = read_offsets[slot->read];
        metas[1].bytes = read->size;
    }
    return SNUG_OK;
}

static snug_status save_metas(instantiation *self, sn_arena *temporary) {
    const sn_saved_state *saved = &self->template->saved;
    sn_plan *plan = &self->segment->plan;
    size_t count = 2 * saved->slot_count + saved->buffer_count;
    sn_meta *metas = sn_arena_alloc(&self->segment->arena, count, sizeof *metas);
    size_t *read_offsets = sn_arena_alloc(temporary, plan->read_count, sizeof(size_t));
    if (metas == NULL || read_offsets == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < plan->read_count; i++) {
        read_offsets[i] = plan->read_size;
        plan->read_size += plan->reads[i].size;
    }
    for (size_t i = 0; i < saved->slot_count; i++) {
        SN_TRY(save_slot(self, i, read_offsets, &metas[2 * i]));
    }
    for (size_t i = 2 * saved->slot_count; i < count; i++) {
        const sn_template_operand *source = &self->template->saved_metas[i];
        metas[i] = *meta_at(self, source->meta);
        metas[i].tensor.data = NULL;
        metas[i].offset = block_offset(self, source->buffer);
    }
    self->segment->saved_metas = metas;
    return SNUG_OK;
}

snug_status sn_instantiate(const sn_template *template, sn_evaluation *evaluation, sn_effort effort,
                           sn_segment *segment) {
    instantiation self = {.template = template, .evaluation = evaluation, .segment = segment};
    segment->plan.structure = template->structure;
    segment->plan.is_tiled = template->is_tiled;
    segment->plan.is_capped = template->is_capped;
    segment->plan.can_fault = template->can_fault;
    SN_TRY(start(&self, &evaluation->arena));
    SN_TRY(describe_steps(&self));
    SN_TRY(plan_steps(&self, &evaluation->arena));
    SN_TRY(place_blocks(&self, effort));
    assign_offsets(&self);
    SN_TRY(finish_merged_steps(&self));
    SN_TRY(describe_tensors(&self));
    return segment->plan.read_count > 0 ? save_metas(&self, &evaluation->arena) : SNUG_OK;
}
