/* Parses and prints shapes. */
#include "shapes.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"
#include "support/text.h"

#define SCALAR "scalar"
#define CORNERS 3

bool take_shape(const char **text, snug_shape *shape) {
    *shape = (snug_shape){0};
    if (strncmp(*text, SCALAR, strlen(SCALAR)) == 0) {
        *text += strlen(SCALAR);
        return true;
    }
    for (;; (*text)++) {
        TRY(isdigit((unsigned char)**text) && shape->rank < SNUG_MAX_RANK);
        char *end;
        errno = 0;
        shape->dims[shape->rank++] = strtoll(*text, &end, 10);
        TRY(errno == 0);
        *text = end;
        if (*end != 'x' && *end != 'X') {
            return true;
        }
    }
}

/* Shapes with colons between, which must end the text or an item of its list. */
static bool take_shapes(const char **text, snug_shape *shapes, int count) {
    for (int i = 0; i < count; i++) {
        TRY(i == 0 || *(*text)++ == ':');
        TRY(take_shape(text, &shapes[i]));
    }
    return **text == '\0' || **text == ',';
}

/* A name may hold any character, so it ends at the first equals sign that shapes follow. */
static bool take_item(const char **text, const char **name, snug_shape *shapes, int count) {
    for (const char *sign = strchr(*text, '='); sign != NULL; sign = strchr(sign + 1, '=')) {
        const char *rest = sign + 1;
        if (take_shapes(&rest, shapes, count)) {
            *name = format("%.*s", (int)(sign - *text), *text);
            *text = rest + (*rest == ',');
            return true;
        }
    }
    return false;
}

static size_t most_items(const char *text) {
    size_t count = 1;
    for (; *text != '\0'; text++) {
        count += *text == ',';
    }
    return count;
}

bool parse_shapes(const char *text, snug_named_shape **shapes, size_t *count) {
    *shapes = keep(allocate(most_items(text), sizeof **shapes));
    const char *rest = text;
    if (take_shape(&rest, &(*shapes)->shape) && *rest == '\0') {
        *count = 1;
        return true;
    }
    for (rest = text, *count = 0; *rest != '\0'; (*count)++) {
        snug_named_shape *item = &(*shapes)[*count];
        TRY(take_item(&rest, &item->input, &item->shape, 1) ||
            misuse("--shape: expected a name and up to %d sizes, such as image=1x3x224x224, "
                   "not '%s'",
                   SNUG_MAX_RANK, text));
    }
    return true;
}

bool parse_profile(const char *text, snug_profile *profile) {
    snug_profile_range *ranges = keep(allocate(most_items(text), sizeof *ranges));
    *profile = (snug_profile){.ranges = ranges};
    for (const char *rest = text; *rest != '\0';) {
        const char *name;
        snug_shape corners[CORNERS];
        TRY(take_item(&rest, &name, corners, CORNERS) ||
            misuse("--profile: expected NAME=MIN:OPT:MAX, such as "
                   "image=1x3x32x32:1x3x224x224:8x3x640x640, not '%s'",
                   text));
        ranges[profile->range_count++] =
            (snug_profile_range){name, corners[0], corners[1], corners[2]};
    }
    return true;
}

const char *shape_text(const snug_shape *shape) {
    const char *text = SCALAR;
    for (int axis = 0; axis < shape->rank; axis++) {
        text = format("%s%s%" PRId64, axis > 0 ? text : "", axis > 0 ? "x" : "", shape->dims[axis]);
    }
    return text;
}

const char *port_shape_text(const snug_port *port) {
    const char *text = "";
    for (int axis = 0; axis < port->shape.rank; axis++) {
        const char *name = port->dim_names[axis];
        name = name == NULL && port->shape.dims[axis] < 0 ? "?" : name;
        text = format("%s%s%s", text, axis > 0 ? ", " : "",
                      name != NULL ? name : format("%" PRId64, port->shape.dims[axis]));
    }
    return port->shape.rank < 0 ? "of any rank" : format("[%s]", text);
}

bool same_shape(const snug_shape *first, const snug_shape *second) {
    size_t axes = first->rank > 0 ? (size_t)first->rank : 0;
    return first->rank == second->rank &&
           memcmp(first->dims, second->dims, axes * sizeof *first->dims) == 0;
}
