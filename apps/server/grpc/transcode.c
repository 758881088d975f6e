/* Converts between JSON and protobuf, as a schema says. */
#include <resolv.h>
#include <stdlib.h>
#include <string.h>

#include "grpc/schema.h"
#include "support/options.h"

#define MAX_PARAMETERS 256

/* Room for the text of any handle to a GPU's memory. */
#define LONGEST_BASE64 256

/* The fields of a map's entry, and the kinds of a parameter's value. */
enum {
    ENTRY_KEY = 1,
    ENTRY_VALUE
};
enum {
    PARAMETER_BOOL = 1,
    PARAMETER_INT64,
    PARAMETER_STRING,
    PARAMETER_UINT64 = 5
};

static void write_value(const schema_field *rule, const json_t *value, buffer *out);

static void write_map(const schema_field *rule, const json_t *object, buffer *out) {
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        size_t start = wire_open(out, rule->number);
        if (rule->inner[0].type == SCHEMA_INTEGER) {
            wire_integer(out, ENTRY_KEY, strtoll(key, NULL, 10));
        } else {
            wire_string(out, ENTRY_KEY, key);
        }
        write_value(&rule->inner[1], value, out);
        wire_close(out, start);
    }
}

static void write_value(const schema_field *rule, const json_t *value, buffer *out) {
    int place;
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            write_value(rule, json_array_get(value, i), out);
        }
    } else if (rule->type == SCHEMA_BOOL || rule->type == SCHEMA_INTEGER) {
        wire_integer(out, rule->number, json_is_true(value) + json_integer_value(value));
    } else if (rule->type == SCHEMA_STRING) {
        wire_bytes(out, rule->number, json_string_value(value), json_string_length(value));
    } else if (rule->type == SCHEMA_MESSAGE) {
        size_t start = wire_open(out, rule->number);
        write_message(rule->inner, value, out);
        wire_close(out, start);
    } else if (rule->type == SCHEMA_MAP) {
        write_map(rule, value, out);
    } else if (rule->type == SCHEMA_ENUM && json_is_string(value) &&
               parse_choice(json_string_value(value), rule->values, &place)) {
        wire_integer(out, rule->number, place - 1);
    }
}

void write_message(const schema_field *schema, const json_t *document, buffer *out) {
    for (const schema_field *rule = schema; rule->number != 0; rule++) {
        const json_t *value = rule->name != NULL ? json_object_get(document, rule->name) : document;
        if (value != NULL) {
            write_value(rule, value, out);
        }
    }
}

static bool read_string(span text, json_t **value) {
    bool has_zero = memchr(text.start, 0, text.size) != NULL;
    *value = has_zero ? NULL : json_stringn(text.start, text.size);
    return *value != NULL || reject("a string must be UTF-8, without a zero byte");
}

/* A kind that no parameter of Snug's has becomes a real, which none accepts. */
static bool read_parameter(span message, json_t **value) {
    TRY(check_wire_message(message));
    wire_field last = {0};
    FOR_WIRE_FIELDS (next, message) {
        last = next.field;
    }
    if (last.number == PARAMETER_STRING) {
        return read_string(last.bytes, value);
    }
    /* The largest UINT64 stands for "no limit". */
    uint64_t number =
        last.number == PARAMETER_UINT64 && last.value > INT64_MAX ? INT64_MAX : last.value;
    bool is_integer = last.number == PARAMETER_INT64 || last.number == PARAMETER_UINT64;
    *value = last.number == PARAMETER_BOOL ? json_boolean(last.value)
             : is_integer                  ? json_integer((json_int_t)number)
                                           : json_real(0);
    return obtained(*value);
}

static bool add_parameter(span entry, json_t *object) {
    json_t *key = NULL;
    json_t *value = NULL;
    bool valid =
        check_wire_message(entry) && read_string(find_wire_field(entry, ENTRY_KEY).bytes, &key) &&
        read_parameter(find_wire_field(entry, ENTRY_VALUE).bytes, &value) &&
        (json_object_set_new(object, json_string_value(key), value) == 0 || obtained(NULL));
    json_decref(key);
    return valid;
}

bool read_parameters(span message, uint64_t number, json_t **object) {
    *object = NULL;
    int count = 0;
    FOR_WIRE_FIELDS (next, message) {
        if (next.field.number == number) {
            TRY(++count <= MAX_PARAMETERS ||
                reject("there are over %d parameters", MAX_PARAMETERS));
            TRY(*object != NULL || obtained(*object = json_object()));
            TRY(add_parameter(next.field.bytes, *object));
        }
    }
    return true;
}

static bool read_value(const schema_field *rule, span message, json_t **value) {
    wire_field found = find_wire_field(message, (uint64_t)rule->number);
    char text[LONGEST_BASE64];
    switch (rule->type) {
    case SCHEMA_PARAMETERS:
        return read_parameters(message, (uint64_t)rule->number, value);
    case SCHEMA_STRING:
        return found.bytes.size == 0 || read_string(found.bytes, value);
    case SCHEMA_BASE64:
        TRY(b64_ntop((const unsigned char *)found.bytes.start, found.bytes.size, text,
                     sizeof text) >= 0 ||
            reject("it is too long"));
        return obtained(*value = json_pack("{ss}", "b64", text));
    case SCHEMA_BOOL:
        *value = json_boolean(found.value);
        return true;
    default:
        return obtained(*value = json_integer((json_int_t)found.value));
    }
}

bool read_message(const schema_field *schema, span message, json_t **object) {
    TRY(obtained(*object = json_object()) && check_wire_message(message));
    for (const schema_field *rule = schema; rule->number != 0; rule++) {
        json_t *value = NULL;
        bool valid = read_value(rule, message, &value) || reject_in("field", rule->name);
        TRY((value == NULL || json_object_set_new(*object, rule->name, value) == 0 ||
             obtained(NULL)) &&
            valid);
    }
    return true;
}
