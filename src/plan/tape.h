/* The tape: everything that a trace computed from sizes, in a form that can run again.
 *
 * The tracer does no arithmetic on sizes itself. It calls rules, which are pure functions from
 * metas to new metas and a decision, and the tape records each distinct call. Replaying the calls
 * at other sizes gives new metas. If every decision comes out as it was recorded, the tracer would
 * have taken the same path, so all that it drafted still holds. The decisions are thus the guards.
 *
 * A meta's dtype and rank, and whether it is empty, are always guarded. The tracer may read those
 * three directly, and anything else only after sn_tape_stop. */
#pragma once

#include "base/table.h"
#include "plan/planner.h"

/* The sizes of one segment of one request. */
typedef struct sn_evaluation {
    const sn_planner *planner;
    sn_tiling tiling;

    /* What rules may read besides their inputs. */
    const snug_shape *inputs; /* in a first segment */
    const int64_t *sizes;     /* the symbolic dimensions' values */
    const sn_meta *resumed;   /* in a later segment: what the previous one saved */
    const char *reads;        /* and the bytes that were fetched for it */

    SN_VECTOR(const sn_meta *) metas; /* by id */
    sn_arena arena;                   /* for the metas and their elements */
    SN_VECTOR(char) temporary;
} sn_evaluation;

typedef struct sn_rule_call sn_rule_call;

/* Sets each output's tensor and offset, which start as zeros, and the decision. */
typedef snug_status (*sn_rule)(sn_rule_call *call);

struct sn_rule_call {
    sn_rule rule;
    const sn_node *node; /* may be NULL */
    bool reads_kernel;   /* the result depends on the node's kernel too */
    int64_t argument;
    const sn_meta *const *inputs;
    int input_count;
    int output_count;

    sn_evaluation *evaluation;
    sn_meta *outputs;
    int64_t decision;
};

typedef struct sn_tape_entry {
    sn_rule rule;
    const sn_node *node;
    int64_t argument;
    int64_t decision;
    int32_t input_count;
    int32_t output_count;
} sn_tape_entry;

/* Zero is an empty tape. Each entry takes the next of `inputs`, and gives the next ids. */
typedef struct sn_tape {
    SN_VECTOR(sn_tape_entry) entries;
    SN_VECTOR(int32_t) inputs; /* ids of metas */
    SN_VECTOR(uint8_t) kinds;  /* by id: the meta's rank, and whether it is empty */
    size_t most_inputs;        /* of one entry */
} sn_tape;

typedef struct sn_recorder {
    sn_evaluation *evaluation;
    sn_tape tape;
    bool is_stopped;
    sn_table calls; /* earlier ones, by a hash of all that decides their results */
    sn_table metas; /* for sn_unify */
} sn_recorder;

static inline const sn_meta *sn_meta_at(const sn_evaluation *evaluation, int32_t id) {
    return id >= 0 ? evaluation->metas.items[id] : evaluation->planner->constants.items[-1 - id];
}

static inline size_t sn_tensor_bytes(const sn_tensor *tensor) {
    size_t bytes = snug_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) {
        bytes *= (size_t)tensor->dims[axis];
    }
    return bytes;
}

/* Uninitialised memory that lasts until the rule returns, or NULL. */
void *sn_rule_memory(sn_rule_call *call, size_t size);

/* Forgets the metas. The arena keeps its memory. */
void sn_evaluation_clear(sn_evaluation *evaluation);

/* Runs and records a call, or takes its outputs and decision from an equal earlier one. */
SNUG_MUST_CHECK snug_status sn_derive(sn_recorder *recorder, sn_rule_call *call);

/* The decision of a rule that has no outputs and cannot fail. `second` may be NULL. */
int64_t sn_decide(sn_recorder *recorder, sn_rule rule, int64_t argument, const sn_meta *first,
                  const sn_meta *second);

/* Replaces the meta of a value on the device by an equal earlier one, under a guard that they stay
 * equal. Later calls then find that they have been made before. Only values with the same symbolic
 * shape are unified, so that sizes which are equal by chance do not narrow the tape. */
const sn_meta *sn_unify(sn_recorder *recorder, const sn_value *value, const sn_meta *meta);

/* Gives up on replaying this trace. Rules still run. */
void sn_tape_stop(sn_recorder *recorder);

/* A meta that no rule derived. This stops the tape. */
SNUG_MUST_CHECK snug_status sn_add_meta(sn_recorder *recorder, const sn_tensor *tensor,
                                        size_t offset, const sn_meta **meta);

/* Fills an empty evaluation. False if a guard or a rule fails; a new trace then finds out why. */
bool sn_tape_replay(const sn_tape *tape, sn_evaluation *evaluation);

size_t sn_tape_bytes(const sn_tape *tape);
void sn_tape_release(sn_tape *tape);
void sn_recorder_release(sn_recorder *recorder);
