/* The planner's side of merged steps (backend/merge.h). */
#pragma once

#include "plan/template.h"

/* A part for each of a template's steps, whose operands are described. */
SNUG_MUST_CHECK snug_status sn_describe_parts(const sn_template *template, const sn_step *steps,
                                              sn_arena *arena, sn_merge_part **parts);

/* The template's block in which the output lies; negative if it is not in scratch. */
static inline int32_t sn_part_output_buffer(const sn_merge_part *part) {
    return part->buffers[part->step.input_count];
}

/* If the back end takes the first few of `count` parts together, makes `step` of them, as yet
 * without operands, and gives its state. Otherwise gives NULL. */
SNUG_MUST_CHECK snug_status sn_merge_parts(sn_device *device, const sn_merge_part *parts,
                                           size_t count, sn_arena *arena, sn_step *step,
                                           sn_merged **result);

/* Gives a merged step its operands, once those of its parts are placed. */
SNUG_MUST_CHECK snug_status sn_list_merged_operands(sn_step *step, sn_arena *arena);
