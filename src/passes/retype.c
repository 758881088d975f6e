/* Changes the real types in which nodes compute, and adds conversions where types meet.
 *
 * A Pointwise reads any of float32, float16 and bfloat16 and writes any, so it needs no conversion,
 * and takes in those next to it when chains are merged. Any other node has its inputs converted and
 * its result follows. Weights stay as they are, for their kernels to pack. */
#include "passes/mixed_precision.h"

#include <string.h>

#include "ops/conv/stem.h"
#include "ops/elementwise/pointwise.h"
#include "ops/evaluate.h"
#include "passes/pipeline.h"

typedef struct history {
    snug_dtype declared;
    sn_value *converted; /* its latest conversion */
} history;

typedef struct converter {
    snug_dtype narrow; /* or SNUG_DTYPE_NONE, to widen */
    const sn_pass_options *options;
    history *values; /* by id, for the values from before this pass */
} converter;

/* The type in which a node handles what the file declares as `declared`. */
static snug_dtype working_dtype(const converter *self, const sn_node *node, snug_dtype declared) {
    if (node->on_host || (node->op->flags & SN_OP_CONTROL) ||
        node->op->precision == SN_PRECISION_BITS) {
        return declared;
    }
    if (declared == SNUG_BFLOAT16 && self->options->lacks_bf16) {
        return SNUG_FLOAT32;
    }
    if (self->narrow == SNUG_DTYPE_NONE) {
        return sn_dtype_is_half(declared) && !self->options->has_half ? SNUG_FLOAT32 : declared;
    }
    return declared == SNUG_FLOAT32 && !node->full_precision ? self->narrow : declared;
}

/* Makes the formula's result `dtype`. A conversion that the file asks for still rounds. */
static void end_in(sn_formula *formula, snug_dtype dtype) {
    sn_instruction *last = &formula->instructions[formula->count - 1];
    bool rounds = last->code == SN_CODE_CAST && last->dtype != SNUG_FLOAT32;
    bool has_room = formula->count < SN_FORMULA_MAX_INSTRUCTIONS;
    if ((last->code == SN_CODE_INPUT || rounds) && has_room) {
        sn_formula_apply(formula, SN_CODE_CAST, dtype, formula->count - 1, 0, 0);
    } else {
        last->dtype = (uint8_t)dtype;
    }
}

static snug_status add_conversion(sn_node *before, sn_value *value, snug_dtype dtype,
                                  sn_value **converted) {
    sn_type type = value->type;
    type.dtype = dtype;
    if (value->is_constant) {
        SN_TRY(sn_graph_copy_constant(value->graph, value->name, &type, NULL, converted));
        const sn_tensor to = sn_constant_tensor(*converted);
        const sn_tensor from = sn_constant_tensor(value);
        sn_host_copy(&to, &from);
        return SNUG_OK;
    }
    sn_formula formula = {0};
    sn_formula_cast(&formula, sn_formula_input(&formula, 0, value->type.dtype), dtype);
    sn_node *node = NULL;
    SN_TRY(sn_graph_add_node(value->graph, before, &sn_pointwise_op, value->name, &value, 1, 1,
                             &node));
    *converted = node->outputs[0];
    (*converted)->type = type;
    return sn_node_set_formula(node, &formula);
}

/* `before` is NULL for the end of the graph. */
static snug_status convert(converter *self, sn_node *before, snug_dtype dtype, sn_value **value) {
    history *own = &self->values[(*value)->id];
    if ((*value)->type.dtype == dtype) {
        return SNUG_OK;
    }
    if (own->converted == NULL || own->converted->type.dtype != dtype) {
        SN_TRY(add_conversion(before, *value, dtype, &own->converted));
    }
    *value = own->converted;
    return SNUG_OK;
}

static snug_dtype wanted_dtype(const converter *self, const sn_node *node, int input) {
    const sn_value *value = node->inputs[input];
    snug_dtype declared = self->values[value->id].declared;
    if (sn_op_reads_on_host(node->op, input) || node->op->precision == SN_PRECISION_BITS) {
        return declared;
    }
    bool is_weight = value->is_constant && input > 0 && !(node->op->flags & SN_OP_MOVES);
    bool stays_exact = sn_inputs_include(node->op->mask_inputs | node->op->position_inputs, input);
    bool reads_any = sn_node_is(node, sn_pointwise_op.name) && !value->is_constant;
    if ((node->op->flags & SN_OP_SHAPE_ONLY) || reads_any ||
        (self->narrow != SNUG_DTYPE_NONE && (is_weight || stays_exact || node->op->emit != NULL))) {
        return value->type.dtype;
    }
    return working_dtype(self, node, declared);
}

static snug_status retype_pointwise(const converter *self, sn_node *node) {
    sn_type *output = &node->outputs[0]->type;
    snug_dtype dtype = working_dtype(self, node, output->dtype);
    sn_formula formula;
    SN_TRY(sn_node_formula(node, &formula));
    if (sn_formula_dtype(&formula, formula.count - 1) != dtype) {
        end_in(&formula, dtype);
    }
    output->dtype = dtype;
    return sn_node_set_formula(node, &formula);
}

/* A first convolution packs its picture anyway, and can convert it on the way. */
static bool reads_picture(const converter *self, const sn_node *node) {
    if (self->narrow == SNUG_DTYPE_NONE || node->full_precision || !sn_node_is(node, "Conv")) {
        return false;
    }
    const sn_value *input = node->inputs[0];
    const sn_value *weights = node->inputs[1];
    return input->type.dtype == SNUG_FLOAT32 && !input->is_constant &&
           !sn_node_is(input->producer, sn_pointwise_op.name) && weights->is_constant &&
           weights->type.rank == 4 && weights->type.dims[1] <= SN_STEM_CHANNELS &&
           sn_node_int(node, "group", 1) == 1;
}

/* Moving elements that are narrow already loses nothing, and puts their conversion off. */
static bool moves_narrow(const converter *self, const sn_node *node) {
    bool narrow = (node->op->flags & SN_OP_MOVES) != 0;
    for (int i = 0; narrow && i < node->input_count; i++) {
        const sn_value *input = node->inputs[i];
        narrow =
            !input || !sn_dtype_fits_float(input->type.dtype) || input->type.dtype == self->narrow;
    }
    return narrow;
}

/* A node that makes reals of bytes has no input for its result to follow. */
static snug_status retype_decoder(const converter *self, sn_node *node) {
    snug_dtype *dtype = &node->outputs[0]->type.dtype;
    *dtype = working_dtype(self, node, *dtype);
    return sn_node_set_int(node, "result_dtype", *dtype);
}

static snug_status retype_node(converter *self, sn_node *node) {
    node->full_precision &= !moves_narrow(self, node);
    bool direct = reads_picture(self, node);
    SN_TRY(direct ? sn_node_set_int(node, "result_dtype", self->narrow) : SNUG_OK);
    SN_TRY(!direct && sn_node_attribute(node, "result_dtype") != NULL ? retype_decoder(self, node)
                                                                      : SNUG_OK);
    bool changed = direct;
    for (int i = direct ? 1 : 0; i < node->input_count; i++) {
        sn_value *value = node->inputs[i];
        if (value == NULL || !sn_dtype_fits_float(value->type.dtype)) {
            continue;
        }
        snug_dtype dtype = wanted_dtype(self, node, i);
        changed |= dtype != self->values[value->id].declared;
        SN_TRY(convert(self, node, dtype, &value));
        SN_TRY(value != node->inputs[i] ? sn_node_set_input(node, i, value) : SNUG_OK);
    }
    if (sn_node_is(node, sn_pointwise_op.name)) {
        return retype_pointwise(self, node);
    }
    return changed ? sn_node_infer(node) : SNUG_OK;
}

static snug_status retype_graph(sn_graph *graph, void *user) {
    converter *self = user;
    SN_FOR_EACH_NODE (node, graph) {
        SN_TRY(retype_node(self, node));
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        sn_value *value = graph->outputs.items[i];
        SN_TRY(convert(self, NULL, self->values[value->id].declared, &value));
        sn_graph_set_output(graph, i, value);
    }
    return SNUG_OK;
}

static snug_status retype(sn_model *model, const sn_pass_options *options, snug_dtype narrow) {
    converter self = {.narrow = narrow,
                      .options = options,
                      .values = sn_alloc(model->values.count, sizeof(history))};
    if (self.values == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < model->values.count; i++) {
        self.values[i].declared = model->values.items[i]->type.dtype;
    }
    snug_status status = sn_visit_graphs(model, retype_graph, &self);
    sn_free(self.values);
    return status;
}

snug_status sn_set_precision(sn_model *model, const sn_pass_options *options) {
    if (!options->has_half) {
        return retype(model, options, SNUG_DTYPE_NONE);
    }
    if (options->precision != SNUG_PRECISION_FP16 && options->precision != SNUG_PRECISION_BF16) {
        return options->lacks_bf16 ? retype(model, options, SNUG_DTYPE_NONE) : SNUG_OK;
    }
    SN_TRY(sn_choose_full_precision(model));
    return retype(model, options,
                  options->precision == SNUG_PRECISION_FP16 ? SNUG_FLOAT16 : SNUG_BFLOAT16);
}

/* An If, Loop or Scan computes nothing itself, so naming one stands for all that it holds. */
static snug_status require_in_bodies(sn_node *node, void *user) {
    (void)user;
    for (const sn_attribute *at = node->attributes; node->fp32_required && at != NULL;
         at = at->next) {
        if (at->kind == SN_ATTRIBUTE_GRAPH) {
            SN_FOR_EACH_NODE (inner, sn_node_graph(node, at->name)) {
                inner->fp32_required = true;
            }
        }
    }
    return SNUG_OK;
}

snug_status sn_require_fp32(sn_model *model, const sn_pass_options *options) {
    for (size_t i = 0; i < options->fp32_node_count; i++) {
        const char *name = options->fp32_nodes[i];
        bool found = false;
        for (size_t id = 0; id < model->nodes.count; id++) {
            sn_node *node = model->nodes.items[id];
            bool named = strncmp(node->name, name, SN_LONGEST_NODE_NAME) == 0;
            node->fp32_required |= named;
            found |= named;
        }
        if (!found) {
            return sn_fail(SNUG_INVALID_ARGUMENT,
                           "cannot keep '%.200s' in fp32: no node of that name computes anything "
                           "for the model's outputs",
                           name);
        }
    }
    return sn_visit_nodes(model, require_in_bodies, NULL);
}
