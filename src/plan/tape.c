/* Records calls of rules, and replays them at other sizes. */
#include "plan/tape.h"

/* A call that is on the tape, for finding it again. */
typedef struct recorded_call {
    size_t entry;
    size_t first_input;
    uint32_t twin;
    sn_meta *outputs;
} recorded_call;

void *sn_rule_memory(sn_rule_call *call, size_t size) {
    sn_evaluation *evaluation = call->evaluation;
    bool fits = evaluation->temporary.capacity > size ||
                sn_vector_reserve(&evaluation->temporary, size + 1) == SNUG_OK;
    return fits ? evaluation->temporary.items : NULL;
}

void sn_evaluation_clear(sn_evaluation *evaluation) {
    sn_vector_release(&evaluation->metas);
    sn_vector_release(&evaluation->temporary);
    sn_arena_reset(&evaluation->arena);
}

/* Completes a meta and gives it the next id, for which there must be room. */
static void enter_meta(sn_evaluation *evaluation, sn_meta *meta) {
    meta->bytes = sn_tensor_bytes(&meta->tensor);
    meta->id = (int32_t)evaluation->metas.count;
    evaluation->metas.items[evaluation->metas.count++] = meta;
}

static uint8_t kind_of(const sn_meta *meta) {
    return (uint8_t)(2 * meta->tensor.rank + (meta->bytes == 0));
}

static snug_status allocate_metas(sn_evaluation *evaluation, size_t count, sn_meta **metas) {
    SN_TRY(sn_vector_reserve(&evaluation->metas, evaluation->metas.count + count));
    *metas = sn_arena_alloc(&evaluation->arena, count, sizeof **metas);
    return *metas != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status run(sn_rule_call *call) {
    if (call->output_count > 0) {
        SN_TRY(allocate_metas(call->evaluation, (size_t)call->output_count, &call->outputs));
    }
    SN_TRY(call->rule(call));
    for (int i = 0; i < call->output_count; i++) {
        enter_meta(call->evaluation, &call->outputs[i]);
    }
    return SNUG_OK;
}

static uint32_t twin_of(const sn_rule_call *call) {
    if (call->node == NULL) {
        return UINT32_MAX;
    }
    const sn_planned_node *facts = &call->evaluation->planner->nodes[call->node->id];
    return call->reads_kernel ? facts->kernel_twin : facts->twin;
}

static uint64_t hash_of_call(const sn_rule_call *call) {
    uint64_t hash = sn_hash_step((uintptr_t)call->rule, (uint64_t)twin_of(call) << 32);
    hash = sn_hash_step(hash, (uint64_t)call->argument);
    for (int i = 0; i < call->input_count; i++) {
        hash = sn_hash_step(hash, (uint32_t)call->inputs[i]->id);
    }
    return hash;
}

static bool repeats(const sn_tape *tape, const recorded_call *earlier, const sn_rule_call *call) {
    const sn_tape_entry *entry = &tape->entries.items[earlier->entry];
    bool same = entry->rule == call->rule && earlier->twin == twin_of(call) &&
                entry->argument == call->argument && entry->input_count == call->input_count &&
                entry->output_count == call->output_count;
    for (int i = 0; same && i < call->input_count; i++) {
        same = tape->inputs.items[earlier->first_input + (size_t)i] == call->inputs[i]->id;
    }
    return same;
}

static snug_status record(sn_recorder *recorder, const sn_rule_call *call, uint64_t hash) {
    sn_tape *tape = &recorder->tape;
    recorded_call *recorded = sn_arena_alloc(&call->evaluation->arena, 1, sizeof *recorded);
    if (recorded == NULL) {
        return sn_fail_host_memory();
    }
    *recorded =
        (recorded_call){tape->entries.count, tape->inputs.count, twin_of(call), call->outputs};
    SN_TRY(sn_vector_push(&tape->entries,
                          (sn_tape_entry){call->rule, call->node, call->argument, call->decision,
                                          call->input_count, call->output_count}));
    for (int i = 0; i < call->input_count; i++) {
        SN_TRY(sn_vector_push(&tape->inputs, call->inputs[i]->id));
    }
    for (int i = 0; i < call->output_count; i++) {
        SN_TRY(sn_vector_push(&tape->kinds, kind_of(&call->outputs[i])));
    }
    tape->most_inputs = SN_MAX(tape->most_inputs, (size_t)call->input_count);
    return sn_table_put(&recorder->calls, hash, recorded);
}

snug_status sn_derive(sn_recorder *recorder, sn_rule_call *call) {
    call->evaluation = recorder->evaluation;
    if (recorder->is_stopped) {
        return run(call);
    }
    uint64_t hash = hash_of_call(call);
    const recorded_call *earlier = sn_table_get(&recorder->calls, hash);
    if (earlier != NULL && repeats(&recorder->tape, earlier, call)) {
        call->outputs = earlier->outputs;
        call->decision = recorder->tape.entries.items[earlier->entry].decision;
        return SNUG_OK;
    }
    SN_TRY(run(call));
    /* Without the memory to record it, the trace still gives this request its plan. */
    recorder->is_stopped = record(recorder, call, hash) != SNUG_OK;
    return SNUG_OK;
}

int64_t sn_decide(sn_recorder *recorder, sn_rule rule, int64_t argument, const sn_meta *first,
                  const sn_meta *second) {
    sn_rule_call call = {
        .rule = rule,
        .argument = argument,
        .inputs = (const sn_meta *[]){first, second},
        .input_count = second != NULL ? 2 : 1,
    };
    bool is_constant = first->id < 0 && (second == NULL || second->id < 0);
    snug_status status = is_constant ? rule(&call) : sn_derive(recorder, &call);
    return status == SNUG_OK ? call.decision : 0;
}

static bool are_equal(const sn_meta *a, const sn_meta *b) {
    bool equal = a->tensor.dtype == b->tensor.dtype && a->tensor.rank == b->tensor.rank &&
                 a->offset == b->offset;
    for (int axis = 0; equal && axis < a->tensor.rank; axis++) {
        equal = a->tensor.dims[axis] == b->tensor.dims[axis] &&
                a->tensor.strides[axis] == b->tensor.strides[axis];
    }
    return equal;
}

static snug_status equal_rule(sn_rule_call *call) {
    call->decision = are_equal(call->inputs[0], call->inputs[1]);
    return SNUG_OK;
}

const sn_meta *sn_unify(sn_recorder *recorder, const sn_value *value, const sn_meta *meta) {
    const sn_tensor *tensor = &meta->tensor;
    if (recorder->is_stopped || value->type.rank != tensor->rank) {
        return meta;
    }
    uint64_t hash = sn_hash_step(meta->offset, (uint64_t)tensor->dtype << 32);
    for (int axis = 0; axis < tensor->rank; axis++) {
        hash = sn_hash_step(hash, (uint64_t)value->type.dims[axis]);
        hash = sn_hash_step(hash, (uint64_t)tensor->strides[axis]);
    }
    const sn_meta *earlier = sn_table_get(&recorder->metas, hash);
    if (earlier == NULL) {
        recorder->is_stopped = sn_table_put(&recorder->metas, hash, (void *)meta) != SNUG_OK;
        return meta;
    }
    bool unifies = earlier != meta && are_equal(earlier, meta) &&
                   sn_decide(recorder, equal_rule, 0, earlier, meta);
    return unifies ? earlier : meta;
}

void sn_tape_stop(sn_recorder *recorder) {
    recorder->is_stopped = true;
}

snug_status sn_add_meta(sn_recorder *recorder, const sn_tensor *tensor, size_t offset,
                        const sn_meta **meta) {
    sn_tape_stop(recorder);
    sn_meta *added = NULL;
    SN_TRY(allocate_metas(recorder->evaluation, 1, &added));
    added->tensor = *tensor;
    added->offset = offset;
    enter_meta(recorder->evaluation, added);
    *meta = added;
    return SNUG_OK;
}

bool sn_tape_replay(const sn_tape *tape, sn_evaluation *evaluation) {
    sn_meta *outputs = NULL;
    const sn_meta **inputs =
        sn_arena_alloc(&evaluation->arena, tape->most_inputs, sizeof(sn_meta *));
    if (inputs == NULL || allocate_metas(evaluation, tape->kinds.count, &outputs) != SNUG_OK) {
        return false;
    }
    const int32_t *next_input = tape->inputs.items;
    for (size_t index = 0; index < tape->entries.count; index++) {
        const sn_tape_entry *entry = &tape->entries.items[index];
        for (int i = 0; i < entry->input_count; i++) {
            inputs[i] = sn_meta_at(evaluation, *next_input++);
        }
        sn_rule_call call = {
            .node = entry->node,
            .argument = entry->argument,
            .inputs = inputs,
            .input_count = entry->input_count,
            .output_count = entry->output_count,
            .evaluation = evaluation,
            .outputs = outputs,
        };
        if (entry->rule(&call) != SNUG_OK || call.decision != entry->decision) {
            return false;
        }
        for (int i = 0; i < entry->output_count; i++, outputs++) {
            enter_meta(evaluation, outputs);
            if (kind_of(outputs) != tape->kinds.items[outputs->id]) {
                return false;
            }
        }
    }
    return true;
}

size_t sn_tape_bytes(const sn_tape *tape) {
    return tape->entries.capacity * sizeof(sn_tape_entry) +
           tape->inputs.capacity * sizeof(int32_t) + tape->kinds.capacity;
}

void sn_tape_release(sn_tape *tape) {
    sn_vector_release(&tape->entries);
    sn_vector_release(&tape->inputs);
    sn_vector_release(&tape->kinds);
}

void sn_recorder_release(sn_recorder *recorder) {
    sn_tape_release(&recorder->tape);
    sn_table_release(&recorder->calls);
    sn_table_release(&recorder->metas);
}
