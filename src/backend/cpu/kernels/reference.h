/* Lets a fast kernel start from the arguments of the reference kernel that it replaces, so that an
 * operator's attributes and addressing are read in one place. */
#pragma once

#include "backend/cpu/kernels.h"
#include "ops/elements.h"

/* Runs the step's operator without launching anything, and copies out the arguments of its last
 * launch of `element`. Without a frame, the addresses in them are stand-ins. */
SNUG_MUST_CHECK snug_status sn_cpu_reference_arguments(const sn_step *step, const sn_frame *frame,
                                                       int element, void *arguments, size_t size);

/* Does the work of one launch of a reference kernel, or returns false to leave it to that. */
typedef bool (*sn_cpu_substitute)(const sn_device *device, int element, const void *arguments,
                                  int64_t count);

/* `plan` and `launch` for a kernel that runs its operator's own launches, but for some. */
SNUG_MUST_CHECK snug_status sn_cpu_plan_substituted(sn_step *step);
SNUG_MUST_CHECK snug_status sn_cpu_launch_substituted(const sn_step *step, const sn_frame *frame,
                                                      sn_cpu_substitute substitute);

/* sn_pad_args args; SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, pad, &args)); */
#define SN_REFERENCE_ARGUMENTS(step, frame, name, arguments)                                       \
    sn_cpu_reference_arguments(step, frame, SN_ELEMENT_##name, (sn_##name##_args *){arguments},    \
                               sizeof(sn_##name##_args))
