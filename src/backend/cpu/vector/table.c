/* The table of one instruction set's routines. */
#include "backend/cpu/vector/vector_types.h"

#define QUOTE(name) #name
#define EXPAND_AND_QUOTE(name) QUOTE(name)

const sn_routines SN_FOR_ISA(sn_routines) = {
    .name = EXPAND_AND_QUOTE(SN_ISA),
    .lanes = SN_LANES,
    .panel_columns = SN_LANES * SN_PANEL_VECTORS,
    .has_fma = SN_LANES >= 8,
    .multiply = SN_FOR_ISA(sn_multiply),
    .depthwise = SN_FOR_ISA(sn_depthwise),
    .activate = SN_FOR_ISA(sn_activate),
    .winograd_input = SN_FOR_ISA(sn_winograd_input),
    .winograd_weights = SN_FOR_ISA(sn_winograd_weights),
    .winograd_output = SN_FOR_ISA(sn_winograd_output),
    .real_loops = SN_FOR_ISA(sn_real_loops),
    .integer_loops = SN_FOR_ISA(sn_integer_loops),
    .boolean_loops = SN_FOR_ISA(sn_boolean_loops),
    .widener = SN_FOR_ISA(sn_widener),
    .narrower = SN_FOR_ISA(sn_narrower),
    .byte_cast = SN_FOR_ISA(sn_byte_cast),
    .coding_loops = SN_FOR_ISA(sn_coding_loops),
    .softmax = SN_FOR_ISA(sn_softmax),
    .log_softmax = SN_FOR_ISA(sn_log_softmax),
    .moments = SN_FOR_ISA(sn_row_moments),
    .normalize = SN_FOR_ISA(sn_normalize),
    .scale_pixels = SN_FOR_ISA(sn_scale_pixels),
    .reduce_row = SN_FOR_ISA(sn_reduce_row),
    .reduce_patch = SN_FOR_ISA(sn_reduce_patch),
    .blend = SN_FOR_ISA(sn_blend),
};
