/* Checks an engine's profiles, and requests against them. */
#include "runtime/engine/engine.h"
#include "runtime/memory/view.h"

static bool is_between(const snug_shape *shape, const snug_shape *min, const snug_shape *max) {
    bool between = shape->rank == min->rank && shape->rank == max->rank;
    for (int axis = 0; axis < shape->rank && between; axis++) {
        between = min->dims[axis] <= shape->dims[axis] && shape->dims[axis] <= max->dims[axis];
    }
    return between;
}

static sn_shape_string text_of(const snug_shape *shape) {
    return sn_shape_text(shape->rank, shape->dims);
}

/* `is_named` has a flag for each input that an earlier range of the profile named. */
static snug_status adopt_range(const snug_engine *engine, snug_profile_range *range,
                               bool *is_named) {
    size_t index;
    SN_TRY(sn_find_input(engine, range->input, &index));
    const snug_port *input = &engine->ports[index];
    range->input = input->name;
    SN_TRY_IN(sn_check_input_shape(input, &range->min), "min");
    SN_TRY_IN(sn_check_input_shape(input, &range->opt), "opt");
    SN_TRY_IN(sn_check_input_shape(input, &range->max), "max");
    if (!is_between(&range->opt, &range->min, &range->max)) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "input '%s' has min %s, opt %s and max %s: expected min <= opt <= max on "
                       "every axis",
                       input->name, text_of(&range->min).chars, text_of(&range->opt).chars,
                       text_of(&range->max).chars);
    }
    if (is_named[index]) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "input '%s' is named twice", input->name);
    }
    is_named[index] = true;
    return SNUG_OK;
}

static snug_status adopt_profile(snug_engine *engine, snug_profile *profile) {
    if (profile->range_count == 0) {
        profile->ranges = NULL;
        return SNUG_OK;
    }
    snug_profile_range *ranges =
        sn_arena_copy(&engine->arena, profile->ranges, profile->range_count, sizeof *ranges);
    bool *is_named = sn_arena_alloc(&engine->arena, engine->input_count, sizeof *is_named);
    if (ranges == NULL || is_named == NULL) {
        return sn_fail_host_memory();
    }
    profile->ranges = ranges;
    for (size_t i = 0; i < profile->range_count; i++) {
        SN_TRY(adopt_range(engine, &ranges[i], is_named));
    }
    return SNUG_OK;
}

static snug_status check_form(const snug_profile *profile) {
    if (profile->range_count > 0 && profile->ranges == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "its ranges are NULL");
    }
    for (size_t i = 0; i < profile->range_count; i++) {
        const snug_profile_range *range = &profile->ranges[i];
        if (range->input == NULL) {
            return sn_fail(SNUG_INVALID_ARGUMENT, "range %zu names no input", i);
        }
        SN_TRY_IN(sn_check_shape(SNUG_UINT8, &range->min), "min: input '%s'", range->input);
        SN_TRY_IN(sn_check_shape(SNUG_UINT8, &range->opt), "opt: input '%s'", range->input);
        SN_TRY_IN(sn_check_shape(SNUG_UINT8, &range->max), "max: input '%s'", range->input);
    }
    return SNUG_OK;
}

snug_status sn_check_form_of_profiles(const snug_profile *profiles, size_t count) {
    if (count > 0 && profiles == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "profile_count is %zu, but profiles is NULL", count);
    }
    for (size_t i = 0; i < count; i++) {
        SN_TRY_IN(check_form(&profiles[i]), "profile %zu", i);
    }
    return SNUG_OK;
}

snug_status sn_adopt_profiles(snug_engine *engine, const snug_profile *given, size_t count) {
    if (count == 0) {
        engine->options.profiles = NULL;
        return SNUG_OK;
    }
    snug_profile *profiles = sn_arena_copy(&engine->arena, given, count, sizeof *profiles);
    if (profiles == NULL) {
        return sn_fail_host_memory();
    }
    engine->options.profiles = profiles;
    for (size_t i = 0; i < count; i++) {
        SN_TRY_IN(adopt_profile(engine, &profiles[i]), "profile %zu", i);
    }
    return SNUG_OK;
}

/* The first range that a shape lies outside, or NULL. */
static const snug_profile_range *find_breach(const snug_engine *engine, const snug_profile *profile,
                                             const snug_shape *shapes, size_t *input) {
    for (size_t i = 0; i < profile->range_count; i++) {
        const snug_profile_range *range = &profile->ranges[i];
        if (sn_find_input(engine, range->input, input) == SNUG_OK &&
            !is_between(&shapes[*input], &range->min, &range->max)) {
            return range;
        }
    }
    return NULL;
}

snug_status sn_check_profiles(const snug_engine *engine, const snug_shape *shapes,
                              int32_t profile) {
    const snug_profile *profiles = engine->options.profiles;
    size_t first = profile < 0 ? 0 : (size_t)profile;
    size_t end = profile < 0 ? engine->options.profile_count : first + 1;
    size_t input = 0;
    bool accepted = first == end;
    for (size_t i = first; i < end && !accepted; i++) {
        accepted = find_breach(engine, &profiles[i], shapes, &input) == NULL;
    }
    if (accepted) {
        return SNUG_OK;
    }
    sn_text reasons = {0};
    for (size_t i = first; i < end; i++) {
        const snug_profile_range *range = find_breach(engine, &profiles[i], shapes, &input);
        sn_text_append(&reasons, "%sprofile %zu takes '%s' from %s to %s, not %s",
                       i > first ? "; " : "", i, range->input, text_of(&range->min).chars,
                       text_of(&range->max).chars, text_of(&shapes[input]).chars);
    }
    sn_set_message("the shapes are outside %s profile: %s", profile < 0 ? "every" : "the chosen",
                   sn_text_peek(&reasons));
    sn_text_release(&reasons);
    return SNUG_INVALID_ARGUMENT;
}
