/* The gRPC service's messages, apart from inference, as tables that map them to and from the JSON
 * of the HTTP protocol. They have only the fields that Snug reads or writes. */
#pragma once

#include <jansson.h>

#include "support/protobuf.h"

typedef enum schema_type {
    SCHEMA_BOOL,
    SCHEMA_INTEGER,
    SCHEMA_STRING,
    SCHEMA_ENUM,
    SCHEMA_MESSAGE,
    SCHEMA_MAP,        /* an object; `inner` describes an entry's key and then its value */
    SCHEMA_BASE64,     /* bytes, which JSON has as {"b64": text} */
    SCHEMA_PARAMETERS, /* a map to values of any type, which JSON has as plain values */
} schema_type;

/* A message is a list of these, which ends with a number of 0. A JSON list is a repeated field. */
typedef struct schema_field {
    int number;
    schema_type type;
    const char *name; /* NULL for the whole JSON value, rather than a member of it */
    const struct schema_field *inner;
    const char *values; /* of an enum, from 0, with '|' between */
} schema_field;

void write_message(const schema_field *schema, const json_t *document, buffer *out);

/* Gives an object with every field of a flat schema, apart from the strings that are empty. Release
 * it even after a failure. */
bool read_message(const schema_field *schema, span message, json_t **object);

/* Gives the entries of a map of parameters, or NULL if there are none. Release the object even
 * after a failure. */
bool read_parameters(span message, uint64_t number, json_t **object);

extern const schema_field no_fields[], model_request[], index_request[], load_request[],
    region_request[], system_register_request[], cuda_register_request[];

extern const schema_field live_response[], ready_response[], server_metadata_response[],
    model_metadata_response[], model_config_response[], statistics_response[], index_response[],
    system_status_response[], cuda_status_response[];
