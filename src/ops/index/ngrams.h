/* The reference kernel of CountGrams, to which import lowers TfIdfVectorizer. */
#pragma once

#include "ops/access.h"

/* The columns of the table of n-grams, whose rows are sorted by the first. */
enum {
    SN_GRAM_COLUMN, /* of the output, where it is counted */
    SN_GRAM_START,  /* in the pool */
    SN_GRAM_LENGTH,
    SN_GRAM_NUMBER, /* among the weights */
    SN_GRAM_FIELDS,
};

typedef struct {
    sn_tensor output; /* this and the next have rank 2 */
    sn_tensor tokens;
    sn_tensor pool;
    sn_tensor grams;
    sn_tensor weights; /* may be absent */
    int64_t most_skipped;
    bool once; /* a column only tells whether one of its n-grams occurs */
} sn_count_grams_args;

SN_ELEMENT int64_t sn_int_at(const sn_tensor *tensor, int64_t row, int64_t column) {
    return sn_load_int(tensor, sn_offset_of(tensor, row, column, 0, 0));
}

SN_ELEMENT int64_t sn_occurrences(const sn_count_grams_args *args, int64_t row, int64_t gram) {
    int64_t start = sn_int_at(&args->grams, gram, SN_GRAM_START);
    int64_t length = sn_int_at(&args->grams, gram, SN_GRAM_LENGTH);
    int64_t most_skipped = length > 1 ? args->most_skipped : 0;
    int64_t count = 0;
    for (int64_t skipped = 0; skipped <= most_skipped; skipped++) {
        int64_t places = args->tokens.dims[1] - (length - 1) * (skipped + 1);
        if (places <= 0) {
            break;
        }
        for (int64_t place = 0; place < places; place++) {
            int64_t same = 0;
            while (same < length && sn_int_at(&args->tokens, row, place + same * (skipped + 1)) ==
                                        sn_int_at(&args->pool, start + same, 0)) {
                same++;
            }
            count += same == length;
        }
    }
    return count;
}

/* A column's total after one more of its n-grams. */
SN_ELEMENT double sn_add_occurrences(const sn_count_grams_args *args, int64_t gram, int64_t count,
                                     double total) {
    if (count == 0) {
        return total;
    }
    int64_t number = sn_int_at(&args->grams, gram, SN_GRAM_NUMBER);
    double weight = sn_is_present(&args->weights) ? sn_get(&args->weights, number, 0, 0, 0) : 1;
    return args->once ? weight : total + weight * (double)count;
}

SN_ELEMENT void sn_count_grams_element(const sn_count_grams_args *args, int64_t index) {
    int64_t column = sn_peel(&index, args->output.dims[1]);
    int64_t gram = 0;
    for (int64_t end = args->grams.dims[0]; gram < end;) {
        int64_t middle = (gram + end) / 2;
        bool is_before = sn_int_at(&args->grams, middle, SN_GRAM_COLUMN) < column;
        gram = is_before ? middle + 1 : gram;
        end = is_before ? end : middle;
    }
    double total = 0;
    for (; gram < args->grams.dims[0] && sn_int_at(&args->grams, gram, SN_GRAM_COLUMN) == column;
         gram++) {
        total = sn_add_occurrences(args, gram, sn_occurrences(args, index, gram), total);
    }
    sn_put(&args->output, index, column, 0, 0, total);
}
