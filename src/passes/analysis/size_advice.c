/* Finds the sides that a model takes by trying them: all axes that vary, other than the batch, get
 * one size, and the shape rules judge the sizes that follow from it. */
#include "passes/analysis/size_advice.h"

#include <inttypes.h>
#include <string.h>

#include "passes/infer.h"

/* The search goes this far from the refused side, and evaluates at most this many expressions. */
#define FARTHEST_SIDE 1024
#define MOST_WORK ((int64_t)1 << 24)

/* What running a shape rule counts as. */
#define RULE_WORK 64

typedef struct side_trial {
    const sn_model *model;
    snug_shape *inputs;
    int64_t *sizes;         /* of each expression */
    const sn_node *refuser; /* the latest node to refuse, which is likely to refuse again */
    int64_t work_left;
    bool is_inconclusive;
} side_trial;

static bool is_side(const sn_model *model, size_t input, int axis) {
    const sn_type *type = &model->main->inputs.items[input]->type;
    return axis > 0 && axis < type->rank && !sn_dim_known(type->dims[axis]);
}

/* Puts numbers in the place of a fact's symbols. False if the inputs' shapes do not decide them. */
static bool make_concrete(const side_trial *self, sn_fact *fact, bool on_host, int64_t *elements) {
    sn_type *type = &fact->type;
    if (type->rank == SN_UNKNOWN_RANK || !sn_dims_computable(self->model, type->dims, type->rank)) {
        return false;
    }
    if (on_host && fact->data == NULL) {
        if (fact->symbols == NULL || type->dtype != SNUG_INT64 ||
            !sn_dims_computable(self->model, fact->symbols, sn_type_count(type))) {
            return false;
        }
        for (int64_t i = 0; i < sn_type_count(type); i++) {
            elements[i] = sn_dim_value(fact->symbols[i], self->sizes);
        }
        fact->data = elements;
    }
    fact->symbols = NULL;
    for (int axis = 0; axis < type->rank; axis++) {
        type->dims[axis] = sn_dim_number(sn_dim_value(type->dims[axis], self->sizes));
    }
    return true;
}

/* A node that cannot be judged from the sizes alone is taken to accept them. */
static bool node_accepts(side_trial *self, const sn_node *node) {
    self->work_left -= RULE_WORK;
    if (node->on_host || (node->op->flags & SN_OP_CONTROL)) {
        return true;
    }
    sn_fact *facts = sn_node_facts(node);
    sn_type *types = sn_alloc((size_t)node->output_count, sizeof *types);
    int64_t(*elements)[SN_MAX_SYMBOLS] = sn_alloc((size_t)node->input_count, sizeof *elements);
    bool judged = facts != NULL && types != NULL && elements != NULL;
    self->is_inconclusive |= !judged;
    bool accepts = true;
    for (int i = 0; judged && i < node->input_count; i++) {
        size_t bytes = 0;
        if (node->inputs[i] != NULL) {
            judged = make_concrete(self, &facts[i], sn_op_reads_on_host(node->op, i), elements[i]);
            accepts &= !judged || (sn_type_bytes(&facts[i].type, &bytes) == SNUG_OK &&
                                   (bytes > 0 || node->inputs[i]->is_constant ||
                                    sn_type_known(&node->inputs[i]->type)));
        }
    }
    if (judged && accepts) {
        accepts =
            sn_infer_node(&(sn_infer){.node = node, .inputs = facts, .outputs = types}) == SNUG_OK;
    }
    sn_free(facts);
    sn_free(types);
    sn_free(elements);
    return accepts;
}

static bool takes_side(side_trial *self, int64_t side) {
    const sn_graph *graph = self->model->main;
    for (size_t input = 0; input < graph->inputs.count; input++) {
        for (int axis = 0; axis < self->inputs[input].rank; axis++) {
            if (is_side(self->model, input, axis)) {
                self->inputs[input].dims[axis] = side;
            }
        }
    }
    self->work_left -= (int64_t)sn_dims_count(self->model->dims);
    self->is_inconclusive |= self->work_left < 0;
    if (self->is_inconclusive) {
        return false;
    }
    sn_dims_evaluate(self->model->dims, self->inputs, self->sizes);
    if (self->refuser != NULL && !node_accepts(self, self->refuser)) {
        return false;
    }
    SN_FOR_EACH_NODE (node, graph) {
        if (!node_accepts(self, node)) {
            self->refuser = node;
            return false;
        }
    }
    return true;
}

/* The next side that the model takes, up or down from `side`; or 0. */
static int64_t next_side(side_trial *self, int64_t side, int step) {
    for (int tried = 0; tried < FARTHEST_SIDE && (side += step) > 0; tried++) {
        if (takes_side(self, side)) {
            return side;
        }
    }
    return 0;
}

/* One of the request's sides that the model takes in no square either; or 0. */
static int64_t refused_side(side_trial *self, const snug_shape *given) {
    for (size_t input = 0; input < self->model->main->inputs.count; input++) {
        for (int axis = 0; axis < given[input].rank; axis++) {
            int64_t side = given[input].dims[axis];
            if (is_side(self->model, input, axis) && side > 0 && side < INT32_MAX &&
                !takes_side(self, side)) {
                return side;
            }
        }
    }
    return 0;
}

static void advise(side_trial *self, const snug_shape *given, sn_text *advice) {
    int64_t side = refused_side(self, given);
    int64_t above = side > 0 ? next_side(self, side, 1) : 0;
    int64_t below = side > 0 ? next_side(self, side, -1) : 0;
    int64_t second = above > 0 ? next_side(self, above, 1) : 0;
    int64_t step = second - above;
    bool is_multiple = step > 1 && above % step == 0 &&
                       next_side(self, second, 1) == second + step &&
                       (below == 0 || below == above - step);
    if (self->is_inconclusive || above + below == 0) {
        return;
    }
    if (is_multiple) {
        sn_text_append(advice, "; sides must be multiples of %" PRId64 ", such as %" PRId64, step,
                       above);
    } else if (above > 0 && below > 0) {
        sn_text_append(advice,
                       "; the nearest sides to %" PRId64 " that fit are %" PRId64 " and %" PRId64,
                       side, below, above);
    } else {
        sn_text_append(advice, "; the nearest side to %" PRId64 " that fits is %" PRId64, side,
                       above + below);
    }
}

void sn_advise_on_sizes(const sn_model *model, const snug_shape *inputs) {
    char message[SN_MESSAGE_CAPACITY];
    memcpy(message, sn_message_buffer(), sizeof message);
    size_t count = model->main->inputs.count;
    side_trial self = {
        .model = model,
        .inputs = sn_alloc(count, sizeof *inputs),
        .sizes = sn_alloc(sn_dims_count(model->dims), sizeof(int64_t)),
        .work_left = MOST_WORK,
    };
    sn_text advice = {0};
    if (count > 0 && self.inputs != NULL && self.sizes != NULL) {
        memcpy(self.inputs, inputs, count * sizeof *inputs);
        advise(&self, inputs, &advice);
    }
    sn_set_message("%s%s", message, advice.failed ? "" : sn_text_peek(&advice));
    sn_text_release(&advice);
    sn_free(self.inputs);
    sn_free(self.sizes);
}
