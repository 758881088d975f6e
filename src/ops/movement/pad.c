/* Pad, and the operators that are forms of it: Tile wraps around, CenterCropPad adds zeros. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/region.h"
#include "ops/walk.h"

enum {
    PADS = 1,
    FILL,
    AXES,
};

/* In the order of sn_pad_mode. */
static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};

/* Launches with the axes in the output's memory order. */
static snug_status launch_pad(const sn_call *call, const sn_pad_args *logical) {
    int order[SN_MAX_RANK];
    sn_tensor_axis_order(&logical->output, order);
    sn_pad_args args = *logical;
    args.output = sn_tensor_permute(&logical->output, order);
    args.input = sn_tensor_permute(&logical->input, order);
    for (int axis = 0; axis < args.output.rank; axis++) {
        args.before[axis] = logical->before[order[axis]];
    }
    return SN_LAUNCH(call, pad, &args, sn_tensor_count(&args.output));
}

typedef struct {
    sn_dim before[SN_MAX_RANK];
    sn_dim after[SN_MAX_RANK];
} margins;

static snug_status read_margins(const sn_list *pads, const sn_list *listed_axes, int rank,
                                margins *result) {
    int count = listed_axes->present ? listed_axes->count : rank;
    if (pads->count != 2 * count) {
        return sn_reject("'pads' has %d entries, expected %d", pads->count, 2 * count);
    }
    int axes[SN_MAX_RANK];
    SN_TRY(sn_list_axes(listed_axes, count, rank, axes));
    for (int i = 0; i < pads->count; i++) {
        sn_dim pad = pads->items[i];
        if (sn_dim_known(pad) && (pad > (int64_t)SN_MAX_BYTES || pad < -(int64_t)SN_MAX_BYTES)) {
            return sn_reject("a pad of %" PRId64 " is too large", pad);
        }
    }
    *result = (margins){0};
    for (int i = 0; i < count; i++) {
        result->before[axes[i]] = pads->items[i];
        result->after[axes[i]] = pads->items[count + i];
    }
    return SNUG_OK;
}

/* Negative pads crop first. Modes other than constant then draw on what is left. */
static int64_t size_kept(int64_t size, int64_t before, int64_t after) {
    return size + SN_MIN(before, 0) + SN_MIN(after, 0);
}

static snug_status check_axis(sn_pad_mode mode, int axis, sn_dim size, sn_dim before,
                              sn_dim after) {
    if (!sn_dim_known(size) || !sn_dim_known(before) || !sn_dim_known(after)) {
        return SNUG_OK;
    }
    int64_t padded = sn_dim_add(NULL, size, before + after);
    bool starved = mode != SN_PAD_CONSTANT && padded > 0 && size_kept(size, before, after) <= 0;
    if (padded < 0 || starved) {
        return sn_reject("pads of %" PRId64 " and %" PRId64 " leave axis %d of size %" PRId64 " %s",
                         before, after, axis, size,
                         starved ? "with no element to repeat" : "with a negative size");
    }
    return SNUG_OK;
}

static snug_status pad_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_alike(infer, 0, FILL));
    return sn_dtypes_of_first(infer);
}

static snug_status pad_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int mode = 0;
    sn_list pads;
    sn_list axes;
    SN_TRY(sn_read_word(infer->node, "mode", modes, &mode));
    SN_TRY(sn_check_count(infer, FILL, 1, "constant_value"));
    SN_TRY(sn_infer_list(infer, PADS, &pads));
    SN_TRY(sn_infer_list(infer, AXES, &axes));
    if (pads.count < 0 || (axes.present && !axes.known)) {
        sn_infer_rank_only(infer, 0, input->rank);
        return SNUG_OK;
    }
    margins added;
    SN_TRY(read_margins(&pads, &axes, input->rank, &added));
    infer->outputs[0].rank = input->rank;
    for (int axis = 0; axis < input->rank; axis++) {
        SN_TRY(check_axis((sn_pad_mode)mode, axis, input->dims[axis], added.before[axis],
                          added.after[axis]));
        sn_dim both = sn_dim_add(infer->dims, added.before[axis], added.after[axis]);
        infer->outputs[0].dims[axis] = sn_dim_add(infer->dims, input->dims[axis], both);
    }
    return SNUG_OK;
}

static snug_status pad_run(const sn_call *call) {
    sn_pad_args args = {.output = call->outputs[0], .input = call->inputs[0]};
    args.mode = (sn_pad_mode)sn_node_word(call->node, "mode", modes);
    args.fill = sn_input_or_absent(call, FILL);
    sn_list pads = sn_call_list(call, PADS);
    sn_list axes = sn_call_list(call, AXES);
    margins added;
    SN_TRY(read_margins(&pads, &axes, args.input.rank, &added));
    for (int axis = 0; axis < args.input.rank; axis++) {
        int64_t before = added.before[axis];
        if (args.mode != SN_PAD_CONSTANT) {
            int64_t kept = size_kept(args.input.dims[axis], before, added.after[axis]);
            args.input = sn_tensor_window(&args.input, axis, SN_MAX(-before, 0), kept);
            before = SN_MAX(before, 0);
        }
        args.before[axis] = before;
    }
    return launch_pad(call, &args);
}

static int pad_rows(const sn_node *node, int axis, int input) {
    if (input > 0) {
        return SN_ROWS_SHARED;
    }
    sn_list pads;
    sn_list axes;
    margins added;
    bool known = sn_node_list(node, PADS, &pads) && sn_node_list(node, AXES, &axes) && axes.known &&
                 read_margins(&pads, &axes, node->inputs[0]->type.rank, &added) == SNUG_OK;
    return known && added.before[axis] == 0 && added.after[axis] == 0 ? axis : SN_ROWS_MIXED;
}

/* The margins are wide enough for a reflection at either end. */
static bool map_pad(const sn_node *node, const sn_tensor *inputs, sn_row_map *map) {
    const sn_call call = {.node = node, .inputs = inputs};
    sn_list pads = sn_call_list(&call, PADS);
    sn_list axes = sn_call_list(&call, AXES);
    margins added;
    if (read_margins(&pads, &axes, SN_PICTURE_RANK, &added) != SNUG_OK) {
        return false;
    }
    int64_t top = added.before[SN_ROW_AXIS];
    int64_t bottom = added.after[SN_ROW_AXIS];
    *map =
        (sn_row_map){.input_step = 1, .output_step = 1, .before = top + 2 * bottom, .after = top};
    return top >= 0 && bottom >= 0 && sn_node_word(node, "mode", modes) != SN_PAD_WRAP;
}

const sn_op sn_pad_op = {
    .name = "Pad",
    .attributes = "mode:s",
    .min_inputs = 2,
    .max_inputs = 4,
    .max_outputs = 1,
    .flags = SN_OP_MOVES,
    .host_inputs = SN_INPUT(PADS) | SN_INPUT(AXES),
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = pad_rows,
    .region = &(const sn_region_rule){.map_rows = map_pad},
    .infer_dtypes = pad_dtypes,
    .infer_shapes = pad_shapes,
    .run = pad_run,
};

static snug_status tile_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    sn_type repeats = {0};
    SN_TRY(sn_read_shape(infer, 1, &repeats));
    if (repeats.rank == SN_UNKNOWN_RANK) {
        sn_infer_rank_only(infer, 0, input->rank);
        return SNUG_OK;
    }
    if (repeats.rank != input->rank) {
        return sn_reject("'repeats' has %d entries for an input of rank %d", repeats.rank,
                         input->rank);
    }
    infer->outputs[0].rank = input->rank;
    for (int axis = 0; axis < input->rank; axis++) {
        infer->outputs[0].dims[axis] =
            sn_dim_mul(infer->dims, input->dims[axis], repeats.dims[axis]);
    }
    return SNUG_OK;
}

static snug_status tile_run(const sn_call *call) {
    sn_pad_args args = {.output = call->outputs[0], .input = call->inputs[0], .mode = SN_PAD_WRAP};
    return launch_pad(call, &args);
}

/* An axis that keeps its size is not repeated, and one of size 1 is repeated as by Expand. */
static int tile_rows(const sn_node *node, int axis, int input) {
    (void)node;
    return input == 0 ? axis : SN_ROWS_SHAPE;
}

const sn_op sn_tile_op = {
    .name = "Tile",
    .attributes = "",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_MOVES_DIMS,
    .host_inputs = SN_INPUT(1),
    .rows = tile_rows,
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = tile_shapes,
    .run = tile_run,
};

static snug_status center_crop_pad_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    sn_type sizes = {0};
    SN_TRY(sn_read_shape(infer, 1, &sizes));
    if (sizes.rank == SN_UNKNOWN_RANK) {
        sn_infer_rank_only(infer, 0, input->rank);
        return SNUG_OK;
    }
    size_t axis_count = 0;
    const int64_t *given = sn_node_ints(infer->node, "axes", &axis_count);
    size_t expected = axis_count > 0 ? axis_count : (size_t)input->rank;
    if ((size_t)sizes.rank != expected) {
        return sn_reject("'shape' has %d entries, expected %zu", sizes.rank, expected);
    }
    sn_list listed = {.count = (int)axis_count, .present = axis_count > 0, .known = true};
    for (int i = 0; i < listed.count; i++) {
        listed.items[i] = sn_dim_number(given[i]);
    }
    int axes[SN_MAX_RANK];
    SN_TRY(sn_list_axes(&listed, sizes.rank, input->rank, axes));
    sn_copy_shape(&infer->outputs[0], input);
    for (int i = 0; i < sizes.rank; i++) {
        infer->outputs[0].dims[axes[i]] = sizes.dims[i];
    }
    return SNUG_OK;
}

static snug_status center_crop_pad_run(const sn_call *call) {
    sn_pad_args args = {.output = call->outputs[0], .input = call->inputs[0]};
    for (int axis = 0; axis < args.input.rank; axis++) {
        /* Rounding towards zero gives the odd element to the far side, cropped or padded. */
        args.before[axis] = (args.output.dims[axis] - args.input.dims[axis]) / 2;
    }
    return launch_pad(call, &args);
}

const sn_op sn_center_crop_pad_op = {
    .name = "CenterCropPad",
    .attributes = "axes:I",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = center_crop_pad_shapes,
    .run = center_crop_pad_run,
};
