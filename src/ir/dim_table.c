/* The table of symbolic dimensions: storing, evaluating and printing expressions. */
#include "ir/dim_table.h"

#include <inttypes.h>
#include <string.h>

/* Expressions share parts, so the text of a deep one could be exponentially long. */
#define PRINT_DEPTH 4

snug_status sn_dims_create(sn_dims **dims) {
    *dims = sn_alloc(1, sizeof **dims);
    /* Entry 0 stands in for whatever cannot be stored. */
    if (*dims == NULL || sn_vector_push(&(*dims)->expressions, (sn_expression){0}) != SNUG_OK) {
        sn_free(*dims);
        *dims = NULL;
        return sn_fail_host_memory();
    }
    return SNUG_OK;
}

void sn_dims_release(sn_dims *dims) {
    if (dims != NULL) {
        sn_vector_release(&dims->expressions);
        sn_map_release(&dims->by_content, NULL);
        sn_arena_release(&dims->arena);
        sn_free(dims);
    }
}

snug_status sn_dims_status(const sn_dims *dims) {
    return dims->failed ? sn_fail_host_memory() : SNUG_OK;
}

size_t sn_dims_count(const sn_dims *dims) {
    return dims->expressions.count;
}

static sn_dim give_up(sn_dims *dims) {
    dims->failed = true;
    return sn_dim_at(0);
}

static sn_dim append(sn_dims *dims, const sn_expression *expression) {
    if (sn_vector_push(&dims->expressions, *expression) != SNUG_OK) {
        return give_up(dims);
    }
    return sn_dim_at(dims->expressions.count - 1);
}

static sn_dim append_under_key(sn_dims *dims, const sn_expression *expression, const void *key,
                               size_t key_size) {
    sn_dim *dim = sn_arena_alloc(&dims->arena, 1, sizeof *dim);
    if (dim == NULL || sn_map_put(&dims->by_content, key, key_size, dim) != SNUG_OK) {
        return give_up(dims);
    }
    *dim = append(dims, expression);
    return *dim;
}

sn_dim sn_dim_unknown(sn_dims *dims) {
    return dims != NULL ? append(dims, &(sn_expression){0}) : INT64_MAX;
}

sn_dim sn_dim_input(sn_dims *dims, int input, int axis, const char *name) {
    sn_expression expression = {
        .kind = SN_EXPRESSION_INPUT,
        .computable = true,
        .nonnegative = true,
        .inputs = (uint64_t)1 << (dims->input_count++ % 64),
        .a = input,
        .b = axis,
        .name = name != NULL && *name ? sn_arena_string(&dims->arena, name, strlen(name)) : "?",
    };
    return expression.name != NULL ? append(dims, &expression) : give_up(dims);
}

static void build_on(const sn_dims *dims, sn_expression *expression, sn_dim part) {
    if (!sn_dim_known(part)) {
        expression->computable &= sn_dim_expression(dims, part)->computable;
        expression->inputs |= sn_dim_expression(dims, part)->inputs;
    }
}

sn_dim sn_dims_atom(sn_dims *dims, sn_expression_kind kind, sn_dim a, sn_dim b) {
    const int64_t key[] = {kind, a, b};
    const sn_dim *found = sn_map_get(&dims->by_content, key, sizeof key);
    if (found != NULL) {
        return *found;
    }
    sn_expression expression = {.kind = kind, .computable = true, .a = a, .b = b};
    build_on(dims, &expression, a);
    build_on(dims, &expression, b);
    int nonnegatives = sn_dim_nonnegative(dims, a) + sn_dim_nonnegative(dims, b);
    expression.nonnegative = nonnegatives >= (kind == SN_EXPRESSION_MAX ? 1 : 2);
    return append_under_key(dims, &expression, key, sizeof key);
}

sn_dim sn_dims_polynomial(sn_dims *dims, const sn_polynomial *polynomial) {
    const sn_term *terms = polynomial->terms;
    if (polynomial->count == 0) {
        return 0;
    }
    if (terms[0].degree == 0) {
        return sn_dim_number(terms[0].coefficient);
    }
    if (polynomial->count == 1 && terms[0].degree == 1 && terms[0].coefficient == 1) {
        return sn_dim_at((size_t)terms[0].atoms[0]);
    }
    size_t size = (size_t)polynomial->count * sizeof *terms;
    const sn_dim *found = sn_map_get(&dims->by_content, terms, size);
    if (found != NULL) {
        return *found;
    }
    sn_expression expression = {
        .kind = SN_EXPRESSION_POLYNOMIAL,
        .computable = true,
        .nonnegative = true,
        .terms = sn_arena_copy(&dims->arena, terms, size, 1),
        .term_count = polynomial->count,
    };
    for (const sn_term *term = terms; term < terms + polynomial->count; term++) {
        expression.nonnegative &= term->coefficient > 0;
        for (int i = 0; i < term->degree; i++) {
            sn_dim atom = sn_dim_at((size_t)term->atoms[i]);
            build_on(dims, &expression, atom);
            expression.nonnegative &= sn_dim_nonnegative(dims, atom);
        }
    }
    return expression.terms ? append_under_key(dims, &expression, terms, size) : give_up(dims);
}

sn_polynomial sn_dim_expand(const sn_dims *dims, sn_dim dim) {
    sn_polynomial polynomial = {.count = dim != 0};
    if (sn_dim_known(dim)) {
        polynomial.terms[0].coefficient = dim;
        return polynomial;
    }
    const sn_expression *expression = sn_dim_expression(dims, dim);
    if (expression->kind == SN_EXPRESSION_POLYNOMIAL) {
        polynomial.count = expression->term_count;
        memcpy(polynomial.terms, expression->terms, (size_t)polynomial.count * sizeof(sn_term));
    } else {
        polynomial.terms[0] = (sn_term){1, 1, {(int32_t)(dim - SN_DIM_FIRST_EXPRESSION)}};
    }
    return polynomial;
}

bool sn_dim_nonnegative(const sn_dims *dims, sn_dim dim) {
    return sn_dim_known(dim) ? dim >= 0 : sn_dim_expression(dims, dim)->nonnegative;
}

void sn_dim_assume_size(sn_dims *dims, sn_dim dim) {
    if (!sn_dim_known(dim)) {
        sn_dim_expression(dims, dim)->nonnegative = true;
    }
}

bool sn_dim_computable(const sn_dims *dims, sn_dim dim) {
    return sn_dim_known(dim) || sn_dim_expression(dims, dim)->computable;
}

bool sn_dim_depends_on(const sn_dims *dims, sn_dim dim, sn_dim symbol) {
    if (sn_dim_known(dim) || sn_dim_known(symbol)) {
        return false;
    }
    const sn_expression *expression = sn_dim_expression(dims, dim);
    return !expression->computable ||
           (expression->inputs & sn_dim_expression(dims, symbol)->inputs);
}

int64_t sn_number_add(int64_t a, int64_t b) {
    int64_t sum = 0;
    return !__builtin_add_overflow(a, b, &sum) ? sum : a < 0 ? INT64_MIN : INT64_MAX;
}

int64_t sn_number_mul(int64_t a, int64_t b) {
    int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) {
        return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
    }
    return product;
}

int64_t sn_number_apply(sn_expression_kind kind, int64_t a, int64_t b) {
    switch (kind) {
    case SN_EXPRESSION_FLOOR_DIV:
        if (b == 0 || b == -1) {
            return sn_number_mul(a, b);
        }
        return a / b - (a % b != 0 && (a < 0) != (b < 0));
    case SN_EXPRESSION_MIN:
        return SN_MIN(a, b);
    case SN_EXPRESSION_MAX:
        return SN_MAX(a, b);
    case SN_EXPRESSION_OR:
        return a != 0 ? a : b;
    default:
        return a == 1 ? b : a;
    }
}

static int64_t evaluate_polynomial(const sn_expression *expression, const int64_t *values) {
    int64_t sum = 0;
    for (int t = 0; t < expression->term_count; t++) {
        const sn_term *term = &expression->terms[t];
        int64_t product = term->coefficient;
        for (int i = 0; i < term->degree; i++) {
            product = sn_number_mul(product, values[term->atoms[i]]);
        }
        sum = sn_number_add(sum, product);
    }
    return sum;
}

void sn_dims_evaluate(const sn_dims *dims, const snug_shape *inputs, int64_t *values) {
    for (size_t i = 0; i < dims->expressions.count; i++) {
        const sn_expression *expression = &dims->expressions.items[i];
        if (!expression->computable) {
            values[i] = 0;
        } else if (expression->kind == SN_EXPRESSION_INPUT) {
            values[i] = inputs[expression->a].dims[expression->b];
        } else if (expression->kind == SN_EXPRESSION_POLYNOMIAL) {
            values[i] = evaluate_polynomial(expression, values);
        } else {
            values[i] = sn_number_apply(expression->kind, sn_dim_value(expression->a, values),
                                        sn_dim_value(expression->b, values));
        }
    }
}

static void print(const sn_dims *dims, sn_dim dim, int depth, bool enclose, sn_text *text);

static void print_term(const sn_dims *dims, const sn_term *term, bool first, int depth,
                       sn_text *text) {
    uint64_t size =
        term->coefficient < 0 ? -(uint64_t)term->coefficient : (uint64_t)term->coefficient;
    bool shows_size = size != 1 || term->degree == 0;
    sn_text_append(text, "%s", term->coefficient < 0 ? "-" : first ? "" : "+");
    if (shows_size) {
        sn_text_append(text, "%" PRIu64, size);
    }
    for (int i = 0; i < term->degree; i++) {
        sn_text_append(text, "%s", i > 0 || shows_size ? "*" : "");
        print(dims, sn_dim_at((size_t)term->atoms[i]), depth, term->degree > 1 || shows_size, text);
    }
}

static void print_compound(const sn_dims *dims, const sn_expression *expression, int depth,
                           bool enclose, sn_text *text) {
    static const char *const names[] = {
        [SN_EXPRESSION_MIN] = "min",
        [SN_EXPRESSION_MAX] = "max",
        [SN_EXPRESSION_BROADCAST] = "broadcast",
        [SN_EXPRESSION_OR] = "or",
    };
    const char *name = names[expression->kind];
    enclose |= name != NULL;
    sn_text_append(text, "%s%s", name != NULL ? name : "", enclose ? "(" : "");
    if (expression->kind == SN_EXPRESSION_POLYNOMIAL) {
        for (int t = 0; t < expression->term_count; t++) {
            print_term(dims, &expression->terms[t], t == 0, depth, text);
        }
    } else {
        print(dims, expression->a, depth, name == NULL, text);
        sn_text_append(text, "%s", name != NULL ? "," : "//");
        print(dims, expression->b, depth, name == NULL, text);
    }
    sn_text_append(text, "%s", enclose ? ")" : "");
}

static void print(const sn_dims *dims, sn_dim dim, int depth, bool enclose, sn_text *text) {
    if (sn_dim_known(dim)) {
        sn_text_append(text, "%" PRId64, dim);
        return;
    }
    const sn_expression *expression = sn_dim_expression(dims, dim);
    if (expression->kind == SN_EXPRESSION_INPUT) {
        sn_text_append(text, "%s", expression->name);
    } else if (!expression->computable) {
        sn_text_append(text, "?");
    } else if (depth == PRINT_DEPTH) {
        sn_text_append(text, "...");
    } else {
        print_compound(dims, expression, depth + 1, enclose, text);
    }
}

void sn_dim_print(const sn_dims *dims, sn_dim dim, sn_text *text) {
    print(dims, dim, 0, false, text);
}
