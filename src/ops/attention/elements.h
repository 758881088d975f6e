/* Reference kernels of the attention operators. Heads are split off, so that a sequence is
 * [batch, heads, length, width]. */
#pragma once

#include "ops/access.h"

/* What Attention's fourth output shows. */
enum {
    SN_SCORES_RAW,
    SN_SCORES_CAPPED,
    SN_SCORES_MASKED,
    SN_SCORES_WEIGHTS
};

typedef struct {
    sn_tensor output, scores;
    sn_tensor queries, keys, values, past_keys, past_values;
    sn_tensor mask; /* stretched to four axes; the last may be too short */
    sn_tensor lengths;
    double *sums; /* one per output element */
    double scale, cap;
    int64_t past;
    int64_t left, right; /* how far a query sees; negative for no limit */
    int shown;
} sn_full_attention_args;

typedef struct {
    int64_t sample, head, query, key_head;
} sn_query;

SN_ELEMENT double sn_key_score(const sn_full_attention_args *args, const sn_query *at,
                               int64_t key) {
    const sn_tensor *keys = key < args->past ? &args->past_keys : &args->keys;
    int64_t row = key < args->past ? key : key - args->past;
    double sum = 0;
    for (int64_t i = 0; i < args->queries.dims[3]; i++) {
        sum += sn_get(&args->queries, at->sample, at->head, at->query, i) *
               sn_get(keys, at->sample, at->key_head, row, i);
    }
    return sum * args->scale;
}

SN_ELEMENT double sn_key_bias(const sn_full_attention_args *args, const sn_query *at, int64_t key) {
    double position = (double)(at->query + args->past);
    if (sn_is_present(&args->lengths)) {
        double length = sn_get(&args->lengths, at->sample, 0, 0, 0);
        position += length - (double)args->queries.dims[2];
        if ((double)key >= length) {
            return -INFINITY;
        }
    }
    double ahead = (double)key - position;
    if ((args->left >= 0 && -ahead > (double)args->left) ||
        (args->right >= 0 && ahead > (double)args->right)) {
        return -INFINITY;
    }
    if (!sn_is_present(&args->mask)) {
        return 0;
    }
    if (key >= args->mask.dims[3]) {
        return -INFINITY;
    }
    double mask = sn_get(&args->mask, at->sample, at->head, at->query, key);
    return args->mask.dtype != SNUG_BOOL ? mask : mask != 0 ? 0 : -INFINITY;
}

/* The score after `stage`. A hidden key's elements are not read: a cache may hold anything there.
 */
SN_ELEMENT double sn_staged_score(const sn_full_attention_args *args, const sn_query *at,
                                  int64_t key, int stage) {
    double bias = stage >= SN_SCORES_MASKED ? sn_key_bias(args, at, key) : 0;
    if (bias == -INFINITY) {
        return bias;
    }
    double score = sn_key_score(args, at, key);
    bool capped = args->cap > 0 && stage >= SN_SCORES_CAPPED;
    return bias + (capped ? args->cap * tanh(score / args->cap) : score);
}

/* One query. Its values are summed relative to the highest score so far, so no scores are stored.
 */
SN_ELEMENT void sn_full_attention_element(const sn_full_attention_args *args, int64_t index) {
    int64_t width = args->output.dims[3];
    int64_t keys = args->past + args->keys.dims[2];
    double *sums = args->sums + index * width;
    sn_query at = {index, 0, 0, 0};
    at.query = sn_peel(&at.sample, args->queries.dims[2]);
    at.head = sn_peel(&at.sample, args->queries.dims[1]);
    at.key_head = at.head / (args->queries.dims[1] / args->keys.dims[1]);
    for (int64_t i = 0; i < width; i++) {
        sums[i] = 0;
    }
    double highest = -INFINITY;
    double total = 0;
    for (int64_t key = 0; key < keys; key++) {
        double score = sn_staged_score(args, &at, key, SN_SCORES_MASKED);
        if (score == -INFINITY) {
            continue;
        }
        double decay = score > highest ? exp(highest - score) : 1;
        highest = score > highest ? score : highest;
        double weight = exp(score - highest);
        total = total * decay + weight;
        const sn_tensor *values = key < args->past ? &args->past_values : &args->values;
        int64_t row = key < args->past ? key : key - args->past;
        for (int64_t i = 0; i < width; i++) {
            sums[i] = sums[i] * decay + weight * sn_get(values, at.sample, at.key_head, row, i);
        }
    }
    for (int64_t i = 0; i < width; i++) {
        sn_put(&args->output, at.sample, at.head, at.query, i, total == 0 ? 0 : sums[i] / total);
    }
    for (int64_t key = 0; sn_is_present(&args->scores) && key < keys; key++) {
        double score = sn_staged_score(args, &at, key, args->shown);
        if (args->shown == SN_SCORES_WEIGHTS) {
            score = total == 0 ? 0 : exp(score - highest) / total;
        }
        sn_put(&args->scores, at.sample, at.head, at.query, key, score);
    }
}

typedef struct {
    sn_tensor output, input;
    sn_tensor cosines, sines; /* [batch, length, pairs], or [positions, pairs] with `positions` */
    sn_tensor positions;
    int32_t *fault;
    int64_t pairs;
    bool interleaved;
} sn_rotary_args;

SN_ELEMENT void sn_rotary_element(const sn_rotary_args *args, int64_t index) {
    const sn_tensor *input = &args->input;
    int64_t column = sn_peel(&index, input->dims[3]);
    int64_t token = sn_peel(&index, input->dims[2]);
    int64_t head = sn_peel(&index, input->dims[1]);
    double value = sn_get(input, index, head, token, column);
    if (column < 2 * args->pairs) {
        int64_t pair = args->interleaved ? column / 2 : column % args->pairs;
        int64_t gap = args->interleaved ? 1 : args->pairs;
        bool is_second = column / gap % 2 != 0;
        int64_t at[3] = {index, token, pair};
        if (sn_is_present(&args->positions)) {
            at[0] = sn_get_index(&args->positions, index, token, args->sines.dims[0], args->fault);
            at[1] = pair;
        }
        if (at[0] >= 0) {
            double other =
                sn_get(input, index, head, token, is_second ? column - gap : column + gap);
            value = value * sn_get(&args->cosines, at[0], at[1], at[2], 0) +
                    (is_second ? other : -other) * sn_get(&args->sines, at[0], at[1], at[2], 0);
        }
    }
    sn_put(&args->output, index, head, token, column, value);
}

typedef struct {
    sn_tensor output, cache, update, starts;
    int32_t *fault;
    int axis;
    bool circular;
} sn_cache_update_args;

SN_ELEMENT void sn_cache_update_element(const sn_cache_update_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    int64_t place = sn_locate(&args->output, at);
    int64_t room = args->cache.dims[args->axis];
    int64_t length = args->update.dims[args->axis];
    int64_t start = 0;
    if (sn_is_present(&args->starts)) {
        int64_t end = args->circular ? INT64_MAX : room - length + 1;
        start = sn_get_index(&args->starts, at[0], 0, end, args->fault);
    }
    int64_t offset = (at[args->axis] - start % room + room) % room;
    const sn_tensor *source = offset < length ? &args->update : &args->cache;
    at[args->axis] = offset < length ? offset : at[args->axis];
    sn_move(&args->output, place, source, sn_locate(source, at));
}

typedef struct {
    sn_tensor output, last_state, states;
    sn_tensor queries, keys, values, first_state;
    sn_tensor decay, beta; /* their last axis may have one entry for all */
    double *columns;
    double scale;
} sn_linear_attention_args;

/* The column of the state that belongs to one element of one head's values evolves by itself. */
SN_ELEMENT void sn_linear_attention_element(const sn_linear_attention_args *args, int64_t index) {
    int64_t depth = args->keys.dims[3];
    int64_t heads = args->values.dims[1];
    double *state = args->columns + index * depth;
    int64_t column = sn_peel(&index, args->values.dims[3]);
    int64_t head = sn_peel(&index, heads);
    int64_t key_head = head / (heads / args->keys.dims[1]);
    int64_t readers = args->output.dims[1] / heads;
    for (int64_t i = 0; i < depth; i++) {
        state[i] = sn_get(&args->first_state, index, head, i, column);
    }
    for (int64_t token = 0; token < args->keys.dims[2]; token++) {
        double recalled = 0;
        for (int64_t i = 0; i < depth; i++) {
            state[i] *= exp(sn_get(&args->decay, index, head, token, i));
            recalled += state[i] * sn_get(&args->keys, index, key_head, token, i);
        }
        double update = sn_get(&args->values, index, head, token, column);
        if (sn_is_present(&args->beta)) {
            update = (update - recalled) * sn_get(&args->beta, index, token, head, 0);
        }
        for (int64_t i = 0; i < depth; i++) {
            state[i] += update * sn_get(&args->keys, index, key_head, token, i);
            int64_t at[SN_MAX_RANK] = {index, token, head, i, column};
            if (sn_is_present(&args->states)) {
                sn_store_real(&args->states, sn_locate(&args->states, at), state[i]);
            }
        }
        for (int64_t reader = head * readers; reader < (head + 1) * readers; reader++) {
            int64_t query_head = reader / (args->output.dims[1] / args->queries.dims[1]);
            double sum = 0;
            for (int64_t i = 0; i < depth; i++) {
                sum += state[i] * sn_get(&args->queries, index, query_head, token, i);
            }
            sn_put(&args->output, index, reader, token, column, sum * args->scale);
        }
    }
    for (int64_t i = 0; i < depth; i++) {
        sn_put(&args->last_state, index, head, i, column, state[i]);
    }
}

typedef struct {
    sn_tensor output, last_state;
    sn_tensor input, weights, bias, first_state;
    int64_t dilation, history;
    bool silu;
} sn_causal_conv_args;

/* `place` counts from the start of the history. */
SN_ELEMENT double sn_causal_sample(const sn_causal_conv_args *args, int64_t sample, int64_t channel,
                                   int64_t place) {
    return place < args->history ? sn_get(&args->first_state, sample, channel, place, 0)
                                 : sn_get(&args->input, sample, channel, place - args->history, 0);
}

/* Each row's indices cover its outputs, then its new state if that is wanted. */
SN_ELEMENT void sn_causal_conv_element(const sn_causal_conv_args *args, int64_t index) {
    int64_t length = args->input.dims[2];
    int64_t place = sn_peel(&index, length + args->last_state.dims[2]);
    int64_t channel = sn_peel(&index, args->input.dims[1]);
    if (place >= length) {
        sn_put(&args->last_state, index, channel, place - length, 0,
               sn_causal_sample(args, index, channel, place));
        return;
    }
    double sum = sn_get(&args->bias, channel, 0, 0, 0);
    for (int64_t tap = 0; tap < args->weights.dims[2]; tap++) {
        sum += sn_get(&args->weights, channel, 0, tap, 0) *
               sn_causal_sample(args, index, channel, place + tap * args->dilation);
    }
    sn_put(&args->output, index, channel, place, 0, args->silu ? sum / (1 + exp(-sum)) : sum);
}

#define SN_ATTENTION_ELEMENTS(X)                                                                   \
    X(full_attention) X(rotary) X(cache_update) X(linear_attention) X(causal_conv)
