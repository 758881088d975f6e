/* Typed access to the members of a client's JSON. */
#pragma once

#include <jansson.h>

#include "support/problem.h"

/* Gives an object's member, or NULL if it is absent or null. JSON_TRUE stands for either truth. */
bool get_member(const json_t *object, const char *name, json_type type, const json_t **member);

/* The same, for one that must be there. */
bool require_member(const json_t *object, const char *name, json_type type, const json_t **member);

/* An object's "shape". A size that is not a whole number becomes -1. */
bool read_shape(const json_t *object, snug_shape *shape);
