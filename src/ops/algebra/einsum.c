/* Einsum in general, as a direct sum. Import turns the usual products of two into MatMul. */
#include <ctype.h>
#include <inttypes.h>

#include "ops/algebra/equation.h"
#include "ops/elements.h"
#include "ops/expect.h"

int sn_subscripts_find(const sn_subscripts *term, int label) {
    const uint8_t *found = memchr(term->labels, label, (size_t)term->rank);
    return found != NULL ? (int)(found - term->labels) : -1;
}

static snug_status add_label(sn_subscripts *term, int label) {
    if (term->rank == SN_MAX_RANK) {
        return sn_fail(SNUG_UNSUPPORTED, "a term or the sum has more than %d axes", SN_MAX_RANK);
    }
    term->labels[term->rank++] = (uint8_t)label;
    return SNUG_OK;
}

static snug_status add_ellipsis(sn_subscripts *term, int axes) {
    for (int label = axes - 1; label >= 0; label--) {
        SN_TRY(add_label(term, label));
    }
    return SNUG_OK;
}

static bool is_letter(int code) {
    return code < SN_LABEL_COUNT && isalpha(code);
}

static int count_letters(const char *text, size_t length) {
    int letters = 0;
    for (size_t i = 0; i < length && letters <= SN_MAX_RANK; i++) {
        letters += is_letter((unsigned char)text[i]);
    }
    return letters;
}

static snug_status parse_term(const char *text, size_t length, int ellipsis, sn_subscripts *term) {
    bool has_ellipsis = false;
    for (size_t i = 0; i < length; i++) {
        if (is_letter((unsigned char)text[i])) {
            SN_TRY(add_label(term, text[i]));
        } else if (!has_ellipsis && strncmp(text + i, "...", 3) == 0) {
            SN_TRY(add_ellipsis(term, ellipsis));
            has_ellipsis = true;
            i += 2;
        } else if (text[i] != ' ') {
            return sn_reject("a term may hold only letters and one ellipsis");
        }
    }
    return SNUG_OK;
}

static snug_status parse_output(const char *text, const int *uses, sn_equation *equation) {
    sn_subscripts *output = &equation->output;
    int ellipsis = 0;
    while (uses[ellipsis] > 0) {
        ellipsis++;
    }
    if (*text != '\0' && strncmp(text, "->", 2) != 0) {
        return sn_reject("it has more terms than there are inputs, or a broken arrow");
    }
    SN_TRY(*text != '\0' ? parse_term(text + 2, strlen(text + 2), ellipsis, output)
                         : add_ellipsis(output, ellipsis));
    for (int label = 0; label < SN_LABEL_COUNT; label++) {
        bool implied = *text == '\0' && is_letter(label) && uses[label] == 1;
        if (uses[label] > 0 && sn_subscripts_find(output, label) < 0) {
            SN_TRY(add_label(implied ? output : &equation->summed, label));
        }
    }
    for (int axis = 0; axis < output->rank; axis++) {
        int label = output->labels[axis];
        if (uses[label] == 0 || sn_subscripts_find(output, label) != axis) {
            return sn_reject("the output's '%c' is repeated, or in no input", label);
        }
    }
    return SNUG_OK;
}

static snug_status parse(const char *text, int count, const int *ranks, sn_equation *equation) {
    int uses[SN_LABEL_COUNT] = {0};
    for (int i = 0; i < count; i++) {
        if (i > 0 && *text++ != ',') {
            return sn_reject("it has fewer terms than there are inputs");
        }
        size_t length = strcspn(text, ",-");
        sn_subscripts *term = &equation->inputs[i];
        int ellipsis = ranks != NULL ? ranks[i] - count_letters(text, length) : 0;
        SN_TRY(parse_term(text, length, ellipsis, term));
        if (ranks != NULL && term->rank != ranks[i]) {
            return sn_reject("term %d has %d axes, but its input has %d", i, term->rank, ranks[i]);
        }
        for (int axis = 0; axis < term->rank; axis++) {
            uses[term->labels[axis]]++;
        }
        text += length;
    }
    return parse_output(text, uses, equation);
}

snug_status sn_equation_parse(const char *text, int count, const int *ranks,
                              sn_equation *equation) {
    *equation = (sn_equation){0};
    SN_TRY_IN(parse(text, count, ranks, equation), "the equation '%.200s'", text);
    return SNUG_OK;
}

static snug_status einsum_dtypes(const sn_infer *infer) {
    for (int i = 0; i < infer->node->input_count; i++) {
        if (sn_infer_input(infer, i) == NULL || infer->inputs[i].type.dtype == SNUG_BOOL) {
            return sn_reject("input %d must hold numbers", i);
        }
    }
    return sn_dtypes_all_alike(infer);
}

/* Axes with one label broadcast together. */
static snug_status measure(const sn_node *node, sn_dims *dims, const sn_type *types,
                           sn_equation *equation, sn_dim *sizes) {
    int ranks[SN_MAX_EINSUM_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        ranks[i] = types[i].rank;
    }
    SN_TRY(sn_equation_parse(sn_node_string(node, "equation", ""), node->input_count, ranks,
                             equation));
    for (int label = 0; label < SN_LABEL_COUNT; label++) {
        sizes[label] = 1;
    }
    for (int i = 0; i < node->input_count; i++) {
        for (int axis = 0; axis < types[i].rank; axis++) {
            sn_dim *size = &sizes[equation->inputs[i].labels[axis]];
            sn_dim own = types[i].dims[axis];
            if (sn_dim_conflict(*size, own) && *size != 1 && own != 1) {
                return sn_reject("axis %d of input %d has size %" PRId64 ", expected %" PRId64,
                                 axis, i, own, *size);
            }
            *size = sn_dim_broadcast(dims, *size, own);
        }
    }
    return SNUG_OK;
}

static sn_type shape_of(const sn_subscripts *term, const sn_dim *sizes) {
    sn_type shape = {.dtype = SNUG_UINT8, .rank = term->rank};
    for (int axis = 0; axis < term->rank; axis++) {
        shape.dims[axis] = sizes[term->labels[axis]];
    }
    return shape;
}

static snug_status einsum_shapes(const sn_infer *infer) {
    sn_type types[SN_MAX_EINSUM_INPUTS];
    sn_dim sizes[SN_LABEL_COUNT];
    sn_equation equation;
    for (int i = 0; i < infer->node->input_count; i++) {
        types[i] = infer->inputs[i].type;
    }
    SN_TRY(measure(infer->node, infer->dims, types, &equation, sizes));
    sn_type output = shape_of(&equation.output, sizes);
    sn_type summed = shape_of(&equation.summed, sizes);
    sn_copy_shape(&infer->outputs[0], &output);
    size_t terms = 0;
    return sn_type_known(&summed) ? sn_type_bytes(&summed, &terms) : SNUG_OK;
}

/* The input over the axes of `term`. A repeated label adds up its strides, giving a diagonal. */
static sn_tensor seen_over(const sn_tensor *input, const sn_subscripts *own,
                           const sn_subscripts *term, const sn_dim *sizes) {
    sn_type shape = shape_of(term, sizes);
    sn_tensor view = {.data = input->data, .dtype = input->dtype, .rank = term->rank};
    memcpy(view.dims, shape.dims, sizeof view.dims);
    for (int axis = 0; axis < input->rank; axis++) {
        int place = sn_subscripts_find(term, own->labels[axis]);
        if (place >= 0 && input->dims[axis] > 1) {
            view.strides[place] += input->strides[axis];
        }
    }
    return view;
}

static snug_status run_einsum(const sn_call *call) {
    sn_einsum_args args = {.output = call->outputs[0], .count = call->node->input_count};
    sn_type types[SN_MAX_EINSUM_INPUTS];
    sn_dim sizes[SN_LABEL_COUNT];
    sn_equation equation;
    for (int i = 0; i < args.count; i++) {
        types[i] = sn_tensor_type(&call->inputs[i]);
    }
    SN_TRY(measure(call->node, NULL, types, &equation, sizes));
    for (int i = 0; i < args.count; i++) {
        args.factors[i] = seen_over(&call->inputs[i], &equation.inputs[i], &equation.output, sizes);
        args.summed[i] = seen_over(&call->inputs[i], &equation.inputs[i], &equation.summed, sizes);
    }
    args.terms = sn_tensor_count(&args.summed[0]);
    return SN_LAUNCH(call, einsum, &args, sn_tensor_count(&args.output));
}

static int einsum_rows(const sn_node *node, int axis, int input) {
    int ranks[SN_MAX_EINSUM_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        ranks[i] = node->inputs[i]->type.rank;
    }
    sn_equation equation;
    if (sn_equation_parse(sn_node_string(node, "equation", ""), node->input_count, ranks,
                          &equation) != SNUG_OK) {
        return SN_ROWS_MIXED;
    }
    int found = SN_ROWS_SHARED;
    for (int own = 0; own < ranks[input]; own++) {
        if (equation.inputs[input].labels[own] == equation.output.labels[axis]) {
            found = found == SN_ROWS_SHARED ? own : SN_ROWS_MIXED;
        }
    }
    return found;
}

const sn_op sn_einsum_op = {
    .name = "Einsum",
    .attributes = "equation:s",
    .min_inputs = 1,
    .max_inputs = SN_MAX_EINSUM_INPUTS,
    .max_outputs = 1,
    .rereads = sn_rereads_unbounded,
    .rows = einsum_rows,
    .infer_dtypes = einsum_dtypes,
    .infer_shapes = einsum_shapes,
    .run = run_einsum,
};
