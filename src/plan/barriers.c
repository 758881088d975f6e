/* Barriers: nodes that need statistics of all of a picture's rows, which are merged over bands.
 *
 * A reduction runs its own kernel on each band, and the results are folded together in doubles. A
 * norm or a squeeze-excite has the moments of its planes measured. Its region rule turns those into
 * a rescaling of each plane, which then works on each row alone. */
#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "plan/tiling.h"

/* Parts of a band are measured side by side. */
#define PIXELS_PER_PART 256
#define MOST_PARTS 128

/* The operands of a step that merges a band into the totals. */
enum {
    BAND,
    TOTALS,
    PROGRESS, /* on the host */
    MERGE_INPUTS
};

/* The elements of PROGRESS, in rows. */
enum {
    ROWS_BEFORE,
    ROWS_OF_BAND,
    ROWS_IN_ALL,
    PROGRESS_LENGTH
};

/* ---- The kernels ---- */

static sn_tensor image_of(sn_tensor batch, int64_t image) {
    batch.data = (char *)batch.data + image * batch.strides[0] * sn_element_size(batch.dtype);
    batch.dims[0] = 1;
    return batch;
}

static sn_plane_parts parts_of(const sn_tensor *band, void *workspace) {
    int64_t pixels = band->dims[2] * band->dims[3];
    int64_t count = SN_MAX(SN_MIN(pixels / PIXELS_PER_PART, MOST_PARTS), 1);
    return (sn_plane_parts){workspace, count, band->dims[1], pixels};
}

static snug_status plan_measure(sn_step *step) {
    const sn_plane_parts parts = parts_of(&step->inputs[BAND].tensor, NULL);
    step->workspace_size = (size_t)(2 * parts.count * parts.channels) * sizeof(float);
    return SNUG_OK;
}

static snug_status measure(const sn_call *call, void *unused) {
    (void)unused;
    const sn_tensor *band = &call->inputs[BAND];
    const int64_t *progress = call->inputs[PROGRESS].data;
    const sn_plane_parts parts = parts_of(band, call->workspace);
    for (int64_t image = 0; image < band->dims[0]; image++) {
        const sn_measure_planes_args planes = {parts, image_of(*band, image)};
        SN_TRY(SN_LAUNCH(call, measure_planes, &planes, parts.count * parts.channels));
        const sn_merge_planes_args merge = {
            .moments = image_of(call->inputs[TOTALS], image).data,
            .parts = parts,
            .share = 1 / (double)(progress[ROWS_IN_ALL] * band->dims[3]),
            .is_first = progress[ROWS_BEFORE] == 0,
        };
        SN_TRY(SN_LAUNCH(call, merge_planes, &merge, parts.channels));
    }
    return SNUG_OK;
}

static snug_status fold(const sn_call *call, void *unused) {
    (void)unused;
    const int64_t *progress = call->inputs[PROGRESS].data;
    const sn_fold_band_args args = {
        .output = call->outputs[1],
        .band = call->inputs[BAND],
        .totals = call->inputs[TOTALS].data,
        .kind = sn_node_reduce_kind(call->node),
        .share = (double)progress[ROWS_OF_BAND] / (double)progress[ROWS_IN_ALL],
        .is_first = progress[ROWS_BEFORE] == 0,
    };
    return SN_LAUNCH(call, fold_band, &args, sn_tensor_count(&args.output));
}

static snug_status ask_workspace(const sn_call *call, void *size) {
    const sn_region_rule *rule = call->node->op->region;
    *(size_t *)size = rule->workspace != NULL ? rule->workspace(call) : 0;
    return SNUG_OK;
}

static snug_status plan_rescalings(sn_step *step) {
    return sn_call_step(step, NULL, ask_workspace, &step->workspace_size);
}

static snug_status find_rescalings(const sn_call *call, void *unused) {
    (void)unused;
    return call->node->op->region->find_rescalings(call);
}

static snug_status rescale(const sn_call *call, void *unused) {
    (void)unused;
    const sn_tensor *band = &call->inputs[0];
    bool activates = call->node->op->region->activates;
    for (int64_t image = 0; image < band->dims[0]; image++) {
        const sn_rescale_planes_args args = {
            .output = image_of(call->outputs[0], image),
            .image = image_of(*band, image),
            .rescaling = image_of(call->inputs[1], image).data,
            .activation = activates ? sn_node_activation(call->node) : (sn_activation){0},
        };
        SN_TRY(SN_LAUNCH(call, rescale_planes, &args, band->dims[2] * band->dims[3]));
    }
    return SNUG_OK;
}

#define KERNEL(function, kernel_name, planner, overwritable_inputs)                                \
    static snug_status launch_##function(const sn_step *step, const sn_frame *frame) {             \
        return sn_call_step(step, frame, function, NULL);                                          \
    }                                                                                              \
    static const sn_kernel_class function##_class = {                                              \
        .name = (kernel_name), .plan = (planner), .launch = launch_##function};                    \
    static const sn_kernel function##_kernel = {.kind = &function##_class,                         \
                                                .overwritable = (overwritable_inputs)}

KERNEL(measure, "measure band", plan_measure, 0);
KERNEL(fold, "fold band", NULL, 0);
KERNEL(find_rescalings, "find rescalings", plan_rescalings, 0);
KERNEL(rescale, "rescale band", NULL, SN_INPUT(0));

/* ---- Drafting ---- */

static bool folds_rows(const sn_deferred_node *self, int axis) {
    const sn_node *node = self->node;
    sn_reduce_kind kind = sn_node_reduce_kind(node);
    if (kind != SN_REDUCE_MEAN && kind != SN_REDUCE_SUM && kind != SN_REDUCE_MAX &&
        kind != SN_REDUCE_MIN && kind != SN_REDUCE_L1 && kind != SN_REDUCE_SUM_SQUARE) {
        return false;
    }
    const sn_slot *listed = node->input_count > 1 ? self->inputs[1].slot : NULL;
    unsigned axes = sn_node_reduce_axes(node, self->inputs[0].slot->meta->tensor.rank,
                                        listed != NULL ? &listed->host->tensor : NULL);
    return (axes >> axis & 1) != 0;
}

bool sn_find_barrier(const sn_tracer *tracer, sn_deferred_node *self) {
    const sn_node *node = self->node;
    const sn_slot *picture = node->input_count > 0 ? self->inputs[0].slot : NULL;
    if (picture == NULL || picture->meta->bytes <= tracer->tiling.band_bytes ||
        picture->meta->tensor.rank != SN_PICTURE_RANK ||
        !sn_dtype_is_real(picture->meta->tensor.dtype)) {
        return false;
    }
    for (int i = 1; i < node->input_count; i++) {
        const sn_slot *other = self->inputs[i].slot;
        if (other != NULL && (other->banded != NULL || sn_slot_is_streamed(other))) {
            return false;
        }
    }
    int axis = picture->banded != NULL ? picture->banded->producer->axis : SN_ROW_AXIS;
    const sn_region_rule *rule = node->op->region;
    bool is_whole = picture->banded == NULL && !sn_slot_is_streamed(picture);
    bool rescales = rule != NULL && rule->find_rescalings != NULL && axis == SN_ROW_AXIS;
    if (!rescales && (is_whole || !folds_rows(self, axis))) {
        return false;
    }
    self->role = rescales ? SN_MEASURES : SN_REDUCES;
    self->axis = axis;
    self->height = self->input_height = picture->meta->tensor.dims[axis];
    self->map = (sn_row_map){.input_step = 1, .output_step = 1};
    for (int i = 0; i < node->input_count; i++) {
        self->inputs[i].axis = i == 0 ? axis : SN_NO_INDEX;
    }
    return true;
}

static snug_status add_dense(sn_tracer *tracer, const sn_node *node, const sn_type *type,
                             sn_slot **slot) {
    const sn_tensor tensor = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, NULL);
    const sn_meta *meta = NULL;
    SN_TRY(sn_add_meta(tracer->recorder, &tensor, 0, &meta));
    return sn_add_scratch(tracer, node->outputs[0]->name, meta, slot);
}

snug_status sn_begin_measuring(sn_tracer *tracer, sn_deferred_node *self, const sn_meta *shapes) {
    const int64_t *dims = shapes[0].tensor.dims;
    sn_type result = sn_tensor_type(&shapes[0].tensor);
    sn_type totals = result;
    totals.dtype = SNUG_FLOAT64;
    if (self->role == SN_MEASURES) {
        totals = (sn_type){.dtype = SNUG_FLOAT64, .rank = 3, .dims = {dims[0], dims[1], 2}};
        result = (sn_type){
            .dtype = SNUG_FLOAT32, .rank = 3, .dims = {dims[0], SN_RESCALING_ROWS, dims[1]}};
    }
    SN_TRY(add_dense(tracer, self->node, &totals, &self->totals));
    return add_dense(tracer, self->node, &result, &self->result);
}

static snug_status draft(sn_tracer *tracer, const sn_node *node, const sn_kernel *kernel,
                         int input_count, int output_count, sn_slot *const *slots) {
    const sn_template_step step = {
        .kernel = kernel, .node = node, .input_count = input_count, .output_count = output_count};
    return sn_draft_step(tracer, &step, slots);
}

static snug_status add_progress(sn_tracer *tracer, const sn_deferred_node *self, sn_slot **slot) {
    const int64_t rows[PROGRESS_LENGTH] = {self->done, self->wanted - self->done, self->height};
    void *elements = sn_arena_copy(tracer->arena, rows, 1, sizeof rows);
    if (elements == NULL) {
        return sn_fail_host_memory();
    }
    const sn_type type = {.dtype = SNUG_INT64, .rank = 1, .dims = {PROGRESS_LENGTH}};
    const sn_tensor tensor = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, elements);
    sn_slot progress = {0};
    SN_TRY(sn_add_meta(tracer->recorder, &tensor, 0, &progress.meta));
    progress.host = progress.meta;
    return sn_add_slot(tracer, &progress, slot);
}

static snug_status draft_rescale(sn_tracer *tracer, const sn_deferred_node *self, sn_slot *band,
                                 const sn_meta *shape) {
    const sn_value *value = self->node->outputs[0];
    const sn_type type = sn_tensor_type(&shape->tensor);
    const sn_tensor tensor = sn_tensor_dense_like(&type, &band->meta->tensor, NULL);
    const sn_meta *meta = NULL;
    sn_slot *output = NULL;
    SN_TRY(sn_add_meta(tracer->recorder, &tensor, 0, &meta));
    SN_TRY(sn_add_scratch(tracer, value->name, meta, &output));
    SN_TRY(sn_bind_value(tracer, value, output));
    return draft(tracer, self->node, &rescale_kernel, 2, 1,
                 (sn_slot *[]){band, self->result, output});
}

snug_status sn_lower_barrier(sn_tracer *tracer, const sn_deferred_node *self, sn_slot **slots,
                             const sn_meta *shapes) {
    const sn_node *node = self->node;
    SN_TRY(sn_need_on_device(tracer, slots[0]));
    if (self->role == SN_RESCALES) {
        return draft_rescale(tracer, self, slots[0], shapes);
    }
    sn_slot *operands[] = {slots[0], self->totals, NULL, self->totals, self->result};
    SN_TRY(add_progress(tracer, self, &operands[PROGRESS]));
    if (self->role == SN_MEASURES) {
        return draft(tracer, node, &measure_kernel, MERGE_INPUTS, 1, operands);
    }
    SN_TRY(sn_lower_node(tracer, node, slots, shapes));
    SN_TRY(sn_find_slot(tracer, node->outputs[0], &operands[BAND]));
    return draft(tracer, node, &fold_kernel, MERGE_INPUTS, 2, operands);
}

snug_status sn_end_measuring(sn_tracer *tracer, sn_deferred_node *self) {
    const sn_node *node = self->node;
    if (self->role == SN_REDUCES) {
        return sn_bind_value(tracer, node->outputs[0], self->result);
    }
    sn_slot **slots =
        sn_arena_alloc(tracer->arena, (size_t)node->input_count + 1, sizeof(sn_slot *));
    if (slots == NULL) {
        return sn_fail_host_memory();
    }
    slots[0] = self->totals;
    for (int i = 1; i < node->input_count; i++) {
        slots[i] = self->inputs[i].slot;
        SN_TRY(sn_need_on_device(tracer, slots[i]));
    }
    slots[node->input_count] = self->result;
    self->role = SN_RESCALES;
    return draft(tracer, node, &find_rescalings_kernel, node->input_count, 1, slots);
}
