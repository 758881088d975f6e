/* Converts between JSON numbers and each element type, on a little-endian host. */
#include "http/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/protocol.h"
#include "support/tensor.h"

#define SHOWN_CHARACTERS 40

static void write_real(double value, int digits, buffer *text) {
    if (!isfinite(value)) {
        buffer_print(text, "%s", isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
    } else if (value == 0) { /* "-0" would be read as an integer, and lose its sign */
        buffer_print(text, "%.1f", value);
    } else {
        buffer_print(text, "%.*g", digits, value);
    }
}

void write_elements(const snug_tensor *tensor, buffer *text) {
    snug_dtype dtype = tensor->dtype;
    size_t count = bytes_of(tensor) / snug_dtype_size(dtype);
    buffer_add(text, "[", 1);
    for (size_t i = 0; i < count && !text->failed; i++) {
        uint64_t bits = get_bits(tensor, i);
        buffer_add(text, ",", i > 0);
        if (is_real(dtype)) {
            write_real(get_element(tensor, i), dtype == SNUG_FLOAT64 ? 17 : 9, text);
        } else if (dtype == SNUG_BOOL) {
            buffer_print(text, "%s", bits != 0 ? "true" : "false");
        } else if (is_signed(dtype)) {
            buffer_print(text, "%lld", (long long)bits);
        } else {
            buffer_print(text, "%llu", (unsigned long long)bits);
        }
    }
    buffer_add(text, "]", 1);
}

static bool word_is(span word, const char *text) {
    return word.size == strlen(text) && memcmp(word.start, text, word.size) == 0;
}

static bool skip_digits(const char **at) {
    const char *start = *at;
    while (isdigit((unsigned char)**at)) {
        (*at)++;
    }
    return *at > start;
}

/* JSON's grammar, which is narrower than strtod's. A delimiter follows the word. */
static bool is_number(span word, bool may_have_fraction) {
    const char *at = word.start + (*word.start == '-');
    if (*at == '0') {
        at++;
    } else {
        TRY(skip_digits(&at));
    }
    if (may_have_fraction && *at == '.') {
        at++;
        TRY(skip_digits(&at));
    }
    if (may_have_fraction && (*at == 'e' || *at == 'E')) {
        at += 1 + (at[1] == '+' || at[1] == '-');
        TRY(skip_digits(&at));
    }
    return at == word.start + word.size;
}

static bool parse_real(span word, snug_dtype dtype, uint64_t *bits) {
    bool is_finite = is_number(word, true);
    TRY(is_finite || word_is(word, "NaN") || word_is(word, "Infinity") ||
        word_is(word, "-Infinity"));
    /* Going through a double would round twice. */
    double value = dtype == SNUG_FLOAT32 ? strtof(word.start, NULL) : strtod(word.start, NULL);
    return is_finite == (isfinite(value) != 0) && encode_real(value, dtype, bits);
}

static bool parse_integer(span word, snug_dtype dtype, uint64_t *bits) {
    TRY(is_number(word, false));
    bool is_negative = *word.start == '-';
    errno = 0;
    uint64_t magnitude = strtoull(word.start + is_negative, NULL, 10);
    uint64_t most = UINT64_MAX >> (64 - 8 * snug_dtype_size(dtype) + is_signed(dtype));
    if (is_negative) {
        most = is_signed(dtype) ? most + 1 : 0;
    }
    *bits = is_negative ? -magnitude : magnitude;
    return errno == 0 && magnitude <= most;
}

typedef struct list_reader {
    const char *at; /* the list's closing bracket stops every scan */
    const snug_tensor *tensor;
    size_t capacity;
    size_t count;
} list_reader;

static bool is_space(char character) {
    return character == ' ' || character == '\t' || character == '\r' || character == '\n';
}

static bool take_mark(list_reader *reader, char mark) {
    while (is_space(*reader->at)) {
        reader->at++;
    }
    TRY(*reader->at == mark);
    reader->at++;
    return true;
}

static bool read_element(list_reader *reader) {
    span word = {.start = reader->at};
    while (*reader->at != ',' && *reader->at != ']' && !is_space(*reader->at)) {
        reader->at++;
    }
    word.size = (size_t)(reader->at - word.start);
    snug_dtype dtype = reader->tensor->dtype;
    uint64_t bits = dtype == SNUG_BOOL && word_is(word, "true");
    bool valid = dtype == SNUG_BOOL ? bits == 1 || word_is(word, "false")
                 : is_real(dtype)   ? parse_real(word, dtype, &bits)
                                    : parse_integer(word, dtype, &bits);
    TRY(valid ||
        reject("element %zu is '%.*s', which is not a value that %s can hold", reader->count,
               word.size < SHOWN_CHARACTERS ? (int)word.size : SHOWN_CHARACTERS, word.start,
               datatype_name(dtype)));
    TRY(reader->count < reader->capacity ||
        reject("the data has more than the %zu elements of the shape %s", reader->capacity,
               spell_shape(&reader->tensor->shape).text));
    size_t size = snug_dtype_size(dtype);
    memcpy((char *)reader->tensor->data + reader->count++ * size, &bits, size);
    return true;
}

/* Reads a list, after its bracket, that holds the axes from `axis` on. */
static bool read_list(list_reader *reader, int axis) {
    const snug_shape *shape = &reader->tensor->shape;
    TRY(axis == 0 || axis < shape->rank ||
        reject("the data is nested deeper than the shape %s", spell_shape(shape).text));
    size_t start = reader->count;
    if (!take_mark(reader, ']')) {
        do {
            TRY(take_mark(reader, '[') ? read_list(reader, axis + 1) : read_element(reader));
        } while (take_mark(reader, ','));
        TRY(take_mark(reader, ']') ||
            reject("malformed JSON: expected ',' or ']' after %zu elements", reader->count));
    }
    size_t wanted = 1;
    for (int i = axis; i < shape->rank; i++) {
        wanted *= (size_t)shape->dims[i];
    }
    return reader->count - start == wanted ||
           reject("%s has %zu elements, but the shape %s needs %zu",
                  axis == 0 ? "the data" : "a list within the data", reader->count - start,
                  spell_shape(shape).text, wanted);
}

bool read_elements(span list, const snug_tensor *tensor) {
    list_reader reader = {.at = list.start + 1, .tensor = tensor};
    return count_elements(&tensor->shape, &reader.capacity) && read_list(&reader, 0);
}
