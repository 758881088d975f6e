/* Reference kernels of Pack and Unpack, and the list of all the family's. */
#pragma once

#include "ops/quantize/layer_elements.h"

/* `group` codes below `radix` make a number of `width` bits; those follow each other in words. */
typedef struct {
    sn_tensor codes;
    sn_tensor words;
    int axis;
    int word_bits;
    int width;
    int64_t group;
    uint64_t radix;
} sn_pack_args;

typedef sn_pack_args sn_unpack_args;

/* `at` holds the coordinates of a row. */
SN_ELEMENT uint64_t sn_group_number(const sn_pack_args *args, int64_t *at, int64_t group) {
    uint64_t number = 0;
    for (int64_t digit = args->group - 1; digit >= 0; digit--) {
        at[args->axis] = group * args->group + digit;
        bool exists = at[args->axis] < args->codes.dims[args->axis];
        int64_t code = exists ? sn_load_int(&args->codes, sn_locate(&args->codes, at)) : 0;
        number = number * args->radix + (uint64_t)code;
    }
    return number;
}

SN_ELEMENT void sn_pack_element(const sn_pack_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->words, index, at);
    int64_t place = sn_locate(&args->words, at);
    int64_t first = at[args->axis] * args->word_bits;
    uint64_t word = 0;
    for (int bit = 0; bit < args->word_bits; bit++) {
        uint64_t number = sn_group_number(args, at, (first + bit) / args->width);
        word |= (number >> (first + bit) % args->width & 1) << bit;
    }
    sn_store_int(&args->words, place, (int64_t)word);
}

SN_ELEMENT void sn_unpack_element(const sn_unpack_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->codes, index, at);
    int64_t place = sn_locate(&args->codes, at);
    int64_t digit = at[args->axis] % args->group;
    int64_t first = at[args->axis] / args->group * args->width;
    uint64_t number = 0;
    for (int bit = 0; bit < args->width; bit++) {
        at[args->axis] = (first + bit) / args->word_bits;
        uint64_t word = (uint64_t)sn_load_int(&args->words, sn_locate(&args->words, at));
        number |= (word >> (first + bit) % args->word_bits & 1) << bit;
    }
    for (; digit > 0; digit--) {
        number /= args->radix;
    }
    sn_store_int(&args->codes, place, (int64_t)(number % args->radix));
}

#define SN_QUANTIZE_ELEMENTS(X) X(pack) X(unpack) X(quantized_layer) X(recode) X(encode_norm)
