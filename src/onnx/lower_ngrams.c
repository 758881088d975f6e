/* TfIdfVectorizer on integers, spelled as CountGrams. */
#include <stdlib.h>

#include "onnx/compose.h"
#include "ops/expect.h"
#include "ops/index/ngrams.h"

typedef struct vocabulary {
    const sn_attribute *pool;
    const sn_attribute *starts;  /* in the pool, of the n-grams of each length */
    const sn_attribute *columns; /* of each n-gram */
    int64_t shortest;
    int64_t longest;
    int64_t width;            /* of the output */
    SN_VECTOR(int64_t) grams; /* the table of ops/index/ngrams.h */
} vocabulary;

static snug_status add_gram(vocabulary *self, size_t number, int64_t start, int64_t length) {
    int64_t column = ((const int64_t *)self->columns->data)[number];
    if (column < 0 || column >= INT32_MAX) {
        return sn_fail(SNUG_INVALID_MODEL, "ngram_indexes has an item out of range");
    }
    self->width = SN_MAX(self->width, column + 1);
    if (length >= self->shortest && length <= self->longest) {
        SN_TRY(sn_vector_push(&self->grams, column));
        SN_TRY(sn_vector_push(&self->grams, start));
        SN_TRY(sn_vector_push(&self->grams, length));
        SN_TRY(sn_vector_push(&self->grams, (int64_t)number));
    }
    return SNUG_OK;
}

static snug_status list_grams(vocabulary *self) {
    const int64_t *starts = self->starts->data;
    int64_t pool_size = (int64_t)self->pool->count;
    size_t gram = 0;
    for (size_t i = 0; i < self->starts->count; i++) {
        int64_t length = (int64_t)i + 1;
        int64_t end = i + 1 < self->starts->count ? starts[i + 1] : pool_size;
        if (starts[i] < 0 || starts[i] > end || end > pool_size || (end - starts[i]) % length) {
            return sn_fail(SNUG_INVALID_MODEL,
                           "ngram_counts does not divide the pool into n-grams");
        }
        for (int64_t start = starts[i]; start < end; start += length, gram++) {
            SN_TRY(gram < self->columns->count ? add_gram(self, gram, start, length) : SNUG_OK);
        }
    }
    if (gram != self->columns->count) {
        return sn_fail(SNUG_INVALID_MODEL, "ngram_indexes has %zu items, but the pool %zu n-grams",
                       self->columns->count, gram);
    }
    return SNUG_OK;
}

static int by_column(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static snug_status count_grams(sn_onnx_draft *draft, vocabulary *self) {
    int64_t most_skipped = sn_draft_take_int(draft, "max_skip_count", -1);
    SN_TRY(draft->status);
    if (self->pool == NULL || self->starts == NULL || self->columns == NULL || most_skipped < 0 ||
        self->shortest < 1 || self->longest < self->shortest) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "needs pool_int64s, ngram_counts, ngram_indexes, max_skip_count >= 0 and "
                       "1 <= min_gram_length <= max_gram_length");
    }
    SN_TRY(list_grams(self));
    const int64_t shape[] = {(int64_t)self->grams.count / SN_GRAM_FIELDS, SN_GRAM_FIELDS};
    if (shape[0] > 0) {
        qsort(self->grams.items, (size_t)shape[0], SN_GRAM_FIELDS * sizeof(int64_t), by_column);
    }
    sn_value *grams = sn_draft_ints(draft, self->grams.items, self->grams.count);
    grams = sn_draft_reshape(draft, grams, sn_draft_ints(draft, shape, SN_COUNT_OF(shape)));
    sn_value *pool = sn_draft_ints(draft, self->pool->data, self->pool->count);
    sn_value *counts = SN_APPLY(draft, "CountGrams", draft->node->inputs[0], pool, grams);
    sn_draft_with_int(draft, counts, "columns", self->width);
    draft->results[0] = sn_draft_with_int(draft, counts, "most_skipped", most_skipped);
    return draft->status;
}

static snug_status weigh(sn_onnx_draft *draft, size_t gram_count) {
    enum {
        TF,
        IDF,
    };
    static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
    int mode = TF;
    const sn_attribute *given = sn_node_attribute(draft->node, "mode");
    if (given == NULL || given->kind != SN_ATTRIBUTE_STRING ||
        sn_read_word(draft->node, "mode", modes, &mode) != SNUG_OK) {
        return sn_fail(SNUG_INVALID_MODEL, "mode must be 'TF', 'IDF' or 'TFIDF'");
    }
    sn_node_remove_attribute(draft->node, "mode");
    sn_draft_with_int(draft, draft->results[0], "once", mode == IDF);
    const sn_attribute *weights = sn_draft_take(draft, "weights", SN_ATTRIBUTE_FLOATS);
    if (mode == TF || weights == NULL || weights->count == 0) {
        return draft->status;
    }
    if (weights->count != gram_count) {
        return sn_fail(SNUG_INVALID_MODEL, "weights has %zu items, but the pool %zu n-grams",
                       weights->count, gram_count);
    }
    sn_value *factors = sn_draft_constant(draft, SNUG_FLOAT32, 1, weights->data, gram_count);
    SN_TRY(draft->status);
    sn_node *counter = draft->results[0]->producer;
    return sn_node_set_input(counter, counter->input_count, factors);
}

snug_status sn_lower_vectorizer(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    if (sn_node_attribute(draft->node, "pool_strings") != NULL) {
        return sn_fail(SNUG_UNSUPPORTED, "a pool of strings is not supported");
    }
    vocabulary self = {0};
    self.pool = sn_draft_take(draft, "pool_int64s", SN_ATTRIBUTE_INTS);
    self.starts = sn_draft_take(draft, "ngram_counts", SN_ATTRIBUTE_INTS);
    self.columns = sn_draft_take(draft, "ngram_indexes", SN_ATTRIBUTE_INTS);
    self.shortest = sn_draft_take_int(draft, "min_gram_length", 0);
    self.longest = sn_draft_take_int(draft, "max_gram_length", 0);
    snug_status status = count_grams(draft, &self);
    sn_vector_release(&self.grams);
    SN_TRY(status);
    SN_TRY(weigh(draft, self.columns->count));
    return sn_draft_discard(draft, 1);
}
