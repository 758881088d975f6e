/* Splits lists, expands wildcards, completes profiles and reads raw files. */
#include "exec/lists.h"

#include <string.h>

#include "formats/npy.h"
#include "progress.h"
#include "shapes.h"
#include "support/files.h"
#include "support/memory.h"
#include "support/tensor.h"
#include "support/text.h"

/* One star stands for any text. */
static bool matches(const char *pattern, const char *name) {
    const char *star = strchr(pattern, '*');
    if (star == NULL) {
        return strcmp(pattern, name) == 0;
    }
    size_t before = (size_t)(star - pattern);
    size_t after = strlen(star + 1);
    size_t length = strlen(name);
    return length >= before + after && strncmp(pattern, name, before) == 0 &&
           strcmp(star + 1, name + length - after) == 0;
}

static bool matches_any(const model *loaded, const char *pattern) {
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        if (matches(pattern, loaded->inputs[i].name)) {
            return true;
        }
    }
    return false;
}

/* Bare names and paths may both hold colons, so the longest name that fits an input decides. */
static char *find_separator(const model *loaded, char *item) {
    char *found = strrchr(item, ':');
    for (char *colon = strchr(item, ':'); colon != NULL; colon = strchr(colon + 1, ':')) {
        const char *name = format("%.*s", (int)(colon - item), item);
        if (matches_any(loaded, name)) {
            found = colon;
        }
    }
    return found;
}

static bool take_pair(const model *loaded, char **rest, const char **name, const char **value) {
    char *item = *rest;
    bool is_quoted = *item == '\'' || *item == '"';
    char *closing = is_quoted ? strstr(item + 1, format("%c:", *item)) : NULL;
    *rest = closing != NULL ? closing : item;
    strsep(rest, ",");
    char *colon = closing != NULL ? closing + 1 : find_separator(loaded, item);
    TRY(colon != NULL || misuse("expected a name and a colon, not '%s'", item));
    *(closing != NULL ? closing : colon) = '\0';
    *name = closing != NULL ? item + 1 : item;
    *value = colon + 1;
    return true;
}

/* Gives each input its value, or NULL. A name without a star wins over one with. */
static bool assign_values(const model *loaded, const char *list, const char ***values) {
    size_t count = loaded->info.input_count;
    *values = keep(allocate(count, sizeof **values));
    bool *is_exact = keep(allocate(count, sizeof *is_exact));
    for (char *rest = list != NULL ? format("%s", list) : NULL; rest != NULL && *rest != '\0';) {
        const char *name;
        const char *value;
        size_t index;
        TRY(take_pair(loaded, &rest, &name, &value));
        TRY(matches_any(loaded, name) || find_input(loaded, name, &index));
        for (size_t i = 0; i < count; i++) {
            bool exact = strcmp(name, loaded->inputs[i].name) == 0;
            if (exact || (!is_exact[i] && matches(name, loaded->inputs[i].name))) {
                (*values)[i] = value;
                is_exact[i] = exact;
            }
        }
    }
    return true;
}

/* A shape for each input, of rank -1 where the list has none. */
static bool read_shapes(const model *loaded, const char *flag, const char *list,
                        snug_shape **shapes) {
    const char **values;
    TRY(assign_values(loaded, list, &values) || fail_in(flag));
    *shapes = keep(allocate(loaded->info.input_count, sizeof **shapes));
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const char *rest = values[i];
        (*shapes)[i].rank = rest != NULL ? 0 : -1;
        TRY(rest == NULL || *rest == '\0' || (take_shape(&rest, &(*shapes)[i]) && *rest == '\0') ||
            misuse("%s: expected up to %d sizes such as 1x3x224x224, not '%s'", flag, SNUG_MAX_RANK,
                   values[i]));
    }
    return true;
}

static snug_shape either(snug_shape given, snug_shape otherwise) {
    return given.rank >= 0 ? given : otherwise;
}

/* The input's declared shape, with 1 for every size that varies. */
static snug_shape smallest_shape(const snug_port *input, int rank) {
    snug_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        bool is_fixed = axis < input->shape.rank && input->shape.dims[axis] >= 0;
        shape.dims[axis] = is_fixed ? input->shape.dims[axis] : 1;
    }
    return shape;
}

/* Axis by axis, the larger sizes or the smaller. */
static snug_shape extreme(snug_shape shape, snug_shape other, bool larger) {
    for (int axis = 0; axis < shape.rank && axis < other.rank; axis++) {
        if ((other.dims[axis] > shape.dims[axis]) == larger) {
            shape.dims[axis] = other.dims[axis];
        }
    }
    return shape;
}

/* An optimum alone fixes the shape, as in trtexec. A missing end also takes in the shape to run. */
static void complete_range(const snug_port *input, snug_shape run, snug_profile_range *range) {
    bool has_max = range->max.rank >= 0;
    range->opt = either(range->opt, either(run, either(range->max, range->min)));
    snug_shape low = has_max ? smallest_shape(input, range->opt.rank) : range->opt;
    range->min = either(range->min, extreme(extreme(low, range->opt, false), run, false));
    range->max = either(range->max, extreme(range->opt, run, true));
}

bool read_trtexec_profile(const model *loaded, const trtexec_options *theirs,
                          snug_profile *profile) {
    snug_shape *min;
    snug_shape *opt;
    snug_shape *max;
    snug_shape *run;
    TRY(read_shapes(loaded, "--minShapes", theirs->min_shapes, &min));
    TRY(read_shapes(loaded, "--optShapes", theirs->opt_shapes, &opt));
    TRY(read_shapes(loaded, "--maxShapes", theirs->max_shapes, &max));
    TRY(read_shapes(loaded, "--shapes", theirs->shapes, &run));
    snug_profile_range *ranges = keep(allocate(loaded->info.input_count, sizeof *ranges));
    *profile = (snug_profile){.ranges = ranges};
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        if (min[i].rank >= 0 || opt[i].rank >= 0 || max[i].rank >= 0) {
            snug_profile_range *range = &ranges[profile->range_count++];
            *range =
                (snug_profile_range){format("%s", loaded->inputs[i].name), min[i], opt[i], max[i]};
            complete_range(&loaded->inputs[i], run[i], range);
        }
    }
    return true;
}

bool read_trtexec_request(const model *loaded, const trtexec_options *theirs, request *asked) {
    snug_shape *run;
    TRY(read_shapes(loaded, "--shapes", theirs->shapes, &run));
    *asked = usual_request(loaded);
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        asked->shapes[i].shape = either(run[i], asked->shapes[i].shape);
    }
    follow_named_axes(loaded, *asked);
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const snug_port *input = &loaded->inputs[i];
        snug_shape *shape = &asked->shapes[i].shape;
        if (shape->rank < 0 && !theirs->skip_inference) {
            TRY(input->shape.rank >= 0 ||
                fail("input '%s' may have any rank: give --shapes", input->name));
            *shape = smallest_shape(input, input->shape.rank);
            show_warning(NULL,
                         as_line(format("input '%s' is %s and --shapes does not name it: using %s",
                                        input->name, port_shape_text(input), shape_text(shape))));
        }
    }
    return true;
}

static bool read_raw(const char *path, const char *name, snug_tensor *tensor) {
    size_t bytes;
    file_content content;
    TRY(measure_tensor(tensor, &bytes) && read_file(path, &content));
    tensor->data = keep(content.bytes);
    return content.size == bytes ||
           fail("%s has %zu bytes, but input '%s' is %s %s, which takes %zu%s", path, content.size,
                name, snug_dtype_name(tensor->dtype), shape_text(&tensor->shape), bytes,
                starts_with(&content, NPY_SIGNATURE) ? "; write raw data with NumPy's tofile" : "");
}

bool read_raw_inputs(const model *loaded, const char *list, request asked, snug_tensor **tensors) {
    const char **paths;
    TRY(assign_values(loaded, list, &paths) || fail_in("--loadInputs"));
    *tensors = keep(allocate(loaded->info.input_count, sizeof **tensors));
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const snug_port *input = &loaded->inputs[i];
        (*tensors)[i] = (snug_tensor){.dtype = input->dtype, .shape = asked.shapes[i].shape};
        TRY(paths[i] == NULL || read_raw(paths[i], input->name, &(*tensors)[i]) ||
            fail_in("--loadInputs"));
    }
    return true;
}
