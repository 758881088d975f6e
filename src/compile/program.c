/* Compiles a model for a device: runs the passes, picks kernels, and packs the weights. */
#include "compile/program.h"

#include <string.h>

#include "compile/custom_operator.h"
#include "passes/passes.h"

/* A constant that crosses a branch's border may be needed on the host on the other side. Up to
 * this size it stays there; a larger one would be read back from the device. */
#define LARGEST_BORDER_CONSTANT 4096

/* Any constant up to this size stays too, so that the planner can evaluate small nodes. */
#define LARGEST_KEPT_CONSTANT 64

#define REPORTS_WHILE_PACKING 20

typedef struct compiler {
    sn_program *program;
    sn_image image;
    sn_progress *progress;
    size_t *packed_uses; /* by value id */
    SN_VECTOR(sn_kernel *) kernels;
} compiler;

snug_precision sn_precision_in_use(const sn_device *device, snug_precision asked) {
    if (asked == SNUG_PRECISION_DEFAULT || asked == SNUG_PRECISION_TF32) {
        return device->has_tf32 ? SNUG_PRECISION_TF32 : SNUG_PRECISION_FP32;
    }
    if (asked == SNUG_PRECISION_BF16 && device->has_bf16_products) {
        return asked;
    }
    asked = sn_precision_is_quantized(asked) ? SNUG_PRECISION_FP16 : asked;
    bool is_lacking = asked == SNUG_PRECISION_BF16 && device->lacks_bf16;
    return device->has_half && !is_lacking ? asked : SNUG_PRECISION_FP32;
}

static bool launches(const sn_node *node) {
    return !node->on_host && (node->op->run != NULL || node->op->emit != NULL);
}

static snug_status prepare_kernel(compiler *self, const sn_node *node) {
    sn_program *program = self->program;
    const sn_kernel_class *const *kind = program->device->backend->kernels;
    while (kind != NULL && *kind != NULL && !(*kind)->accepts(program->device, node)) {
        kind++;
    }
    if (kind == NULL || *kind == NULL) {
        return SNUG_OK;
    }
    sn_kernel *kernel = sn_arena_alloc(&program->arena, 1, sizeof *kernel);
    if (kernel == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(sn_vector_push(&self->kernels, kernel));
    *kernel = (sn_kernel){
        .kind = *kind,
        .device = program->device,
        .node = node,
        .precision = node->fp32_required ? SNUG_PRECISION_FP32 : program->precision,
    };
    program->kernels[node->id] = kernel;
    self->image.preparing = kernel;
    SN_TRY((*kind)->prepare != NULL ? (*kind)->prepare(kernel, &self->image.weights) : SNUG_OK);
    self->image.preparing = NULL;
    return SNUG_OK;
}

/* Frees a constant's data as soon as the image has it for every use, which keeps the peak low. */
static void count_packed_use(compiler *self, sn_value *value, bool at_border) {
    if (value->data->size <= (at_border ? LARGEST_BORDER_CONSTANT : LARGEST_KEPT_CONSTANT)) {
        return;
    }
    if (++self->packed_uses[value->id] == value->uses.count + (size_t)value->output_uses) {
        sn_blob_release(value->data);
        value->data = NULL;
    }
}

static snug_status pack_border_constant(compiler *self, sn_value *value) {
    sn_operand **original = &self->program->originals[value->id];
    SN_TRY(sn_image_add_constant(&self->image, value, (sn_packing){0}, original));
    count_packed_use(self, value, true);
    return SNUG_OK;
}

static snug_status pack_constants(compiler *self, const sn_node *node) {
    sn_program *program = self->program;
    const sn_kernel *kernel = program->kernels[node->id];
    sn_operand **operands =
        sn_arena_alloc(&program->arena, (size_t)node->input_count, sizeof(sn_operand *));
    if (operands == NULL) {
        return sn_fail_host_memory();
    }
    program->constants[node->id] = operands;
    for (int i = 0; i < node->input_count; i++) {
        sn_value *value = node->inputs[i];
        if (value == NULL || sn_op_reads_on_host(node->op, i) || !value->is_constant) {
            continue;
        }
        if (node->op->flags & SN_OP_CONTROL) {
            SN_TRY(pack_border_constant(self, value));
            continue;
        }
        bool chosen = kernel != NULL && i < SN_PACKED_INPUTS;
        sn_packing packing = chosen ? kernel->packing[i] : (sn_packing){0};
        SN_TRY(sn_image_add_constant(&self->image, value, packing, &operands[i]));
        count_packed_use(self, value, false);
    }
    return SNUG_OK;
}

static snug_status compile_graph(compiler *self, const sn_graph *graph);

static snug_status compile_node(compiler *self, const sn_node *node) {
    sn_program *program = self->program;
    if (node->on_host) {
        program->host_nodes++;
        return SNUG_OK;
    }
    if (program->device_nodes++ % (program->model->nodes.count / REPORTS_WHILE_PACKING + 1) == 0) {
        double done = (double)program->device_nodes / (double)program->model->nodes.count;
        SN_TRY(sn_report(self->progress, "packing",
                         SN_AT_PACKING + done * (SN_AT_KERNELS - SN_AT_PACKING)));
    }
    program->data_dependent |= sn_node_waits(node);
    SN_TRY(sn_custom_check_device(node, program->device));
    if (launches(node)) {
        SN_TRY(prepare_kernel(self, node));
    }
    SN_TRY(pack_constants(self, node));
    for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
        if (at->kind == SN_ATTRIBUTE_GRAPH) {
            SN_TRY(compile_graph(self, at->data));
        }
    }
    return SNUG_OK;
}

static snug_status compile_graph(compiler *self, const sn_graph *graph) {
    SN_FOR_EACH_NODE (node, graph) {
        SN_TRY_IN(compile_node(self, node), "%s node \"%s\"", node->op->name, node->name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (graph->outputs.items[i]->is_constant) {
            SN_TRY(pack_border_constant(self, graph->outputs.items[i]));
        }
    }
    return SNUG_OK;
}

static void drop_unused_constants(sn_model *model) {
    for (size_t i = 0; i < model->values.count; i++) {
        sn_value *value = model->values.items[i];
        if (!sn_value_used(value)) {
            sn_blob_release(value->data);
            value->data = NULL;
        }
    }
}

/* A constant that stays on the host must not keep a whole file in memory, or mapped. */
static snug_status detach_constants(sn_model *model) {
    for (size_t i = 0; i < model->values.count; i++) {
        sn_blob *slice = model->values.items[i]->data;
        if (slice != NULL && slice->parent != NULL) {
            sn_blob *copy = NULL;
            SN_TRY(sn_blob_create(slice->size, &copy));
            memcpy(copy->data, slice->data, slice->size);
            model->values.items[i]->data = copy;
            sn_blob_release(slice);
        }
    }
    return SNUG_OK;
}

static snug_status lower(compiler *self) {
    sn_program *program = self->program;
    sn_model *model = program->model;
    const sn_backend *backend = program->device->backend;
    program->kernels = sn_arena_alloc(&program->arena, model->nodes.count, sizeof(sn_kernel *));
    program->constants = sn_arena_alloc(&program->arena, model->nodes.count, sizeof(sn_operand **));
    program->originals = sn_arena_alloc(&program->arena, model->values.count, sizeof(sn_operand *));
    self->packed_uses = sn_alloc(model->values.count, sizeof(size_t));
    if (!program->kernels || !program->constants || !program->originals || !self->packed_uses) {
        return sn_fail_host_memory();
    }
    drop_unused_constants(model);
    SN_TRY(compile_graph(self, model->main));
    SN_TRY(detach_constants(model));
    SN_TRY(sn_report(self->progress, "compiling", SN_AT_KERNELS));
    if (backend->finish_kernels == NULL) {
        return SNUG_OK;
    }
    return backend->finish_kernels(program->device, self->kernels.items, self->kernels.count);
}

snug_status sn_program_optimise(sn_program *program, const sn_program_options *options) {
    const sn_pass_options pass_options = {
        .precision = program->precision,
        .has_half = program->device->has_half,
        .lacks_bf16 = program->device->lacks_bf16,
        .has_int8 = program->device->has_int8,
        .has_fp8 = program->device->has_fp8,
        .fuse = !options->no_fusion,
        .saves_launches = !program->device->is_host,
#ifdef SN_VERIFY_EACH_PASS
        .verify = true,
#endif
        .fp32_nodes = options->fp32_nodes,
        .fp32_node_count = options->fp32_node_count,
        .calibration = options->calibration,
        .calibration_mode = options->calibration_mode,
    };
    SN_TRY(sn_run_passes(program->model, &pass_options));
    return sn_dims_status(program->model->dims);
}

snug_status sn_program_lower(sn_program *program, const sn_prepacked *prepacked,
                             sn_progress *progress) {
    if (program->rows_independent) {
        SN_TRY(sn_check_vouched_rows(program->model));
    } else {
        SN_TRY(sn_prove_rows(program->model, &program->arena, &program->batch_obstacle));
        program->rows_independent = program->batch_obstacle == NULL;
    }

    compiler self = {
        .program = program, .image = sn_image_start(&program->arena), .progress = progress};
    self.image.prepacked = prepacked;
    snug_status status = lower(&self);
    sn_image_finish(&self.image);
    program->image = self.image.bytes;
    program->image_size = self.image.size;
    program->blocks = self.image.blocks;
    program->image_capacity = self.image.capacity;
    sn_free(self.packed_uses);
    sn_vector_release(&self.kernels);
    return status;
}

snug_status sn_program_create(sn_device *device, sn_model *model, const sn_program_options *options,
                              sn_program **program) {
    *program = sn_alloc(1, sizeof **program);
    if (*program == NULL) {
        sn_model_release(model);
        return sn_fail_host_memory();
    }
    **program = (sn_program){
        .device = device,
        .model = model,
        .precision = sn_precision_in_use(device, options->precision),
        .loop_limit = options->loop_limit > 0 ? options->loop_limit : SNUG_DEFAULT_LOOP_LIMIT,
        .rows_independent = options->independent_rows,
        .merges_steps = !options->no_fusion && device->backend->merge_steps != NULL,
        .imported_nodes = model->nodes.count,
    };
    return SNUG_OK;
}

void sn_program_relocate(sn_program *program) {
    for (size_t i = 0; i < program->blocks.count; i++) {
        const sn_image_block *block = &program->blocks.items[i];
        *block->reference = block->offset;
        if (block->kernel != NULL) {
            block->kernel->weights_end =
                SN_MAX(block->kernel->weights_end, block->offset + block->size);
        }
    }
}

void sn_program_drop_image(sn_program *program) {
    sn_vector_release(&program->blocks);
    sn_image_free_bytes(program->image, program->image_capacity);
    program->image = NULL;
}

void sn_program_release(sn_program *program) {
    if (program == NULL) {
        return;
    }
    for (size_t i = 0; program->kernels != NULL && i < program->model->nodes.count; i++) {
        sn_kernel *kernel = program->kernels[i];
        if (kernel != NULL && kernel->kind->release != NULL) {
            kernel->kind->release(kernel);
        }
    }
    sn_program_drop_image(program);
    sn_arena_release(&program->arena);
    sn_model_release(program->model);
    sn_free(program);
}
