/* Checks the types of members. */
#include "core/members.h"

bool get_member(const json_t *object, const char *name, json_type type, const json_t **member) {
    static const char *const kinds[] = {[JSON_OBJECT] = "an object",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_STRING] = "a string",
                                        [JSON_INTEGER] = "a whole number, zero or more",
                                        [JSON_TRUE] = "true or false"};
    const json_t *value = json_object_get(object, name);
    *member = json_is_null(value) ? NULL : value;
    return *member == NULL || (type == JSON_TRUE && json_is_false(value)) ||
           (json_typeof(value) == type && json_integer_value(value) >= 0) ||
           reject("\"%s\" must be %s", name, kinds[type]);
}

bool require_member(const json_t *object, const char *name, json_type type, const json_t **member) {
    return get_member(object, name, type, member) &&
           (*member != NULL || reject("\"%s\" is missing", name));
}

bool read_shape(const json_t *object, snug_shape *shape) {
    const json_t *sizes;
    TRY(require_member(object, "shape", JSON_ARRAY, &sizes));
    TRY(json_array_size(sizes) <= SNUG_MAX_RANK ||
        reject("the shape has more than %d axes", SNUG_MAX_RANK));
    shape->rank = (int32_t)json_array_size(sizes);
    for (int axis = 0; axis < shape->rank; axis++) {
        const json_t *size = json_array_get(sizes, (size_t)axis);
        shape->dims[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return true;
}
