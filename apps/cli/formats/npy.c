/* A .npy file is a signature, a version, the header's length, a Python dictionary as the header,
 * and the elements. */
#include "formats/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "support/failure.h"
#include "support/memory.h"
#include "support/tensor.h"

#define SIGNATURE_SIZE (sizeof NPY_SIGNATURE - 1)
#define VERSION_SIZE 2
#define DATA_ALIGNMENT 64
#define LONGEST_QUOTATION 40

static const struct {
    const char *code;
    snug_dtype dtype;
} types[] = {
    {"f2", SNUG_FLOAT16},  {"f4", SNUG_FLOAT32}, {"f8", SNUG_FLOAT64}, {"i1", SNUG_INT8},
    {"i2", SNUG_INT16},    {"i4", SNUG_INT32},   {"i8", SNUG_INT64},   {"u1", SNUG_UINT8},
    {"u2", SNUG_UINT16},   {"u4", SNUG_UINT32},  {"u8", SNUG_UINT64},  {"b1", SNUG_BOOL},
    {"V2", SNUG_BFLOAT16},
};

typedef struct header_text {
    const unsigned char *at;
    const unsigned char *end;
} header_text;

typedef struct npy_header {
    snug_tensor tensor;
    bool is_big_endian;
    bool is_fortran;
    bool has_order;
    bool has_shape;
} npy_header;

static size_t length_of(header_text text) {
    return (size_t)(text.end - text.at);
}

static bool equals(header_text text, const char *word) {
    return length_of(text) == strlen(word) && memcmp(text.at, word, strlen(word)) == 0;
}

/* Skips spaces, and then the word if it is next. */
static bool take(header_text *text, const char *word) {
    while (text->at < text->end && isspace(*text->at)) {
        text->at++;
    }
    size_t length = strlen(word);
    TRY(length_of(*text) >= length && memcmp(text->at, word, length) == 0);
    text->at += length;
    return true;
}

static bool expected(const char *what) {
    return fail("the .npy header is damaged: expected %s", what);
}

static bool take_string(header_text *text, header_text *string) {
    TRY(take(text, "'") || take(text, "\"") || expected("a quoted string"));
    const unsigned char *end = memchr(text->at, text->at[-1], length_of(*text));
    TRY(end != NULL || expected("a closing quote"));
    *string = (header_text){text->at, end};
    text->at = end + 1;
    return true;
}

static bool take_type(header_text *text, npy_header *header) {
    TRY(!take(text, "[") || fail("the array holds records: expected plain numbers"));
    header_text name;
    TRY(take_string(text, &name));
    header_text code = name;
    header->is_big_endian = take(&code, ">");
    if (!header->is_big_endian && !take(&code, "<") && !take(&code, "|")) {
        take(&code, "=");
    }
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (equals(code, types[i].code)) {
            header->tensor.dtype = types[i].dtype;
            return true;
        }
    }
    return fail("the array's type is '%.*s': expected reals, integers or booleans",
                length_of(name) < LONGEST_QUOTATION ? (int)length_of(name) : LONGEST_QUOTATION,
                (const char *)name.at);
}

static bool take_extent(header_text *text, int64_t *extent) {
    TRY((text->at < text->end && isdigit(*text->at)) || expected("a size in the shape"));
    for (*extent = 0; text->at < text->end && isdigit(*text->at); text->at++) {
        TRY(*extent < INT64_MAX / 10 || expected("a size below 2^63"));
        *extent = *extent * 10 + (*text->at - '0');
    }
    take(text, "L"); /* Python 2's long integers */
    return true;
}

static bool take_shape(header_text *text, snug_shape *shape) {
    TRY(take(text, "(") || expected("a tuple for the shape"));
    for (shape->rank = 0; !take(text, ")");) {
        TRY(shape->rank < SNUG_MAX_RANK || fail("the array has more than %d axes", SNUG_MAX_RANK));
        TRY(take_extent(text, &shape->dims[shape->rank++]));
        if (!take(text, ",")) {
            return take(text, ")") || expected("a comma or a bracket in the shape");
        }
    }
    return true;
}

static bool take_entry(header_text *text, npy_header *header) {
    header_text key;
    TRY(take_string(text, &key));
    TRY(take(text, ":") || expected("a colon"));
    if (equals(key, "descr")) {
        return take_type(text, header);
    }
    if (equals(key, "shape")) {
        header->has_shape = true;
        return take_shape(text, &header->tensor.shape);
    }
    TRY(equals(key, "fortran_order") || expected("no key but descr, fortran_order and shape"));
    header->has_order = true;
    header->is_fortran = take(text, "True");
    return header->is_fortran || take(text, "False") || expected("True or False");
}

static bool parse_header(header_text text, npy_header *header) {
    TRY(take(&text, "{") || expected("a dictionary"));
    while (!take(&text, "}")) {
        TRY(take_entry(&text, header));
        if (!take(&text, ",")) {
            TRY(take(&text, "}") || expected("a comma or a closing brace"));
            break;
        }
    }
    return (header->tensor.dtype != SNUG_DTYPE_NONE && header->has_order && header->has_shape) ||
           expected("all of descr, fortran_order and shape");
}

static bool cut(header_text *file, size_t size, header_text *part) {
    TRY(length_of(*file) >= size || fail("the file is truncated: it ends inside the .npy header"));
    *part = (header_text){file->at, file->at + size};
    file->at += size;
    return true;
}

static bool cut_header(header_text *file, header_text *header) {
    header_text part;
    TRY(cut(file, SIGNATURE_SIZE, &part));
    TRY(equals(part, NPY_SIGNATURE) || fail("this is not a .npy file"));
    TRY(cut(file, VERSION_SIZE, &part));
    if (part.at[0] < 1 || part.at[0] > 3 || part.at[1] != 0) {
        return fail("the .npy format is version %d.%d: expected 1.0, 2.0 or 3.0", part.at[0],
                    part.at[1]);
    }
    TRY(cut(file, part.at[0] == 1 ? sizeof(uint16_t) : sizeof(uint32_t), &part));
    uint32_t length = 0;
    memcpy(&length, part.at, length_of(part));
    return cut(file, length, header);
}

static void copy_from_fortran(const snug_tensor *tensor, const unsigned char *source) {
    const snug_shape *shape = &tensor->shape;
    size_t size = snug_dtype_size(tensor->dtype);
    size_t count = element_count(shape);
    for (size_t from = 0; from < count; from++) {
        size_t rest = from;
        size_t to = 0;
        for (int axis = 0; axis < shape->rank; axis++) {
            size_t extent = (size_t)shape->dims[axis];
            to = to * extent + rest % extent;
            rest /= extent;
        }
        memcpy((char *)tensor->data + to * size, source + from * size, size);
    }
}

static void reverse_bytes(unsigned char *data, size_t bytes, size_t element_size) {
    for (size_t first = 0; first < bytes; first += element_size) {
        for (size_t low = first, high = first + element_size - 1; low < high; low++, high--) {
            unsigned char held = data[low];
            data[low] = data[high];
            data[high] = held;
        }
    }
}

bool read_npy(const unsigned char *bytes, size_t size, snug_tensor *tensor) {
    header_text file = {bytes, bytes + size};
    header_text text;
    npy_header header = {0};
    size_t needed;
    TRY(cut_header(&file, &text) && parse_header(text, &header));
    TRY(measure_tensor(&header.tensor, &needed));
    if (length_of(file) != needed) {
        return fail("the file is %s: it holds %zu bytes of data, and its header describes %zu",
                    length_of(file) < needed ? "truncated" : "too long", length_of(file), needed);
    }
    unsigned char *data = allocate(needed, 1);
    *tensor = header.tensor;
    tensor->data = data;
    if (header.is_fortran) {
        copy_from_fortran(tensor, file.at);
    } else {
        memcpy(data, file.at, needed);
    }
    if (header.is_big_endian) {
        reverse_bytes(data, needed, snug_dtype_size(tensor->dtype));
    }
    for (size_t i = 0; tensor->dtype == SNUG_BOOL && i < needed; i++) {
        data[i] = data[i] != 0;
    }
    return true;
}

static const char *code_of(snug_dtype dtype) {
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (types[i].dtype == dtype) {
            return types[i].code;
        }
    }
    return "";
}

void write_npy(FILE *file, const snug_tensor *tensor) {
    size_t element_size = snug_dtype_size(tensor->dtype);
    char text[sizeof "{'descr': '<f4', 'fortran_order': False, 'shape': (), }" +
              SNUG_MAX_RANK * sizeof "9223372036854775807, "];
    int length = sprintf(text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                         element_size > 1 ? '<' : '|', code_of(tensor->dtype));
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        length +=
            sprintf(text + length, "%s%" PRId64, axis > 0 ? ", " : "", tensor->shape.dims[axis]);
    }
    length += sprintf(text + length, "%s), }", tensor->shape.rank == 1 ? "," : "");

    int start = SIGNATURE_SIZE + VERSION_SIZE + sizeof(uint16_t);
    int padded = ((start + length) / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT - start;
    fprintf(file, NPY_SIGNATURE "%c%c%c%c%-*s\n", 1, 0, padded % 256, padded / 256, padded - 1,
            text);
    size_t count = element_count(&tensor->shape);
    if (count > 0) {
        fwrite(tensor->data, element_size, count, file);
    }
}
