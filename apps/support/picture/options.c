/* Reads the picture options from text. */
#include "support/picture/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "support/options.h"

#define BLANKS " \t\r\n"

static bool take_side(const char **text, size_t *side) {
    TRY(isdigit((unsigned char)**text));
    char *end;
    *side = strtoull(*text, &end, 10);
    *text = end;
    return *side > 0 && *side <= INT64_MAX;
}

static bool read_size(const char *text, extent *size) {
    const char *rest = text;
    bool valid = take_side(&rest, &size->height);
    size->width = size->height;
    if (valid && tolower((unsigned char)*rest) == 'x') {
        rest++;
        valid = take_side(&rest, &size->width);
    }
    return (valid && *rest == '\0') || refuse_value(text, "a size such as 224 or 480x640");
}

static bool read_per_channel(const char *text, channel_values *result) {
    *result = (channel_values){0};
    const char *rest = text;
    bool valid = take_number(&rest, &result->values[result->count++]);
    while (valid && *rest == ',' && result->count < PICTURE_CHANNELS) {
        rest++;
        valid = take_number(&rest, &result->values[result->count++]);
    }
    return (valid && *rest == '\0' && result->count != 2) ||
           refuse_value(text, "one number, or three with commas between");
}

static bool read_deviation(const char *text, channel_values *result) {
    TRY(read_per_channel(text, result));
    for (int i = 0; i < result->count; i++) {
        TRY(result->values[i] > 0 || refuse_value(text, "numbers above zero"));
    }
    return true;
}

static bool read_padding(const char *text, channel_values *result) {
    TRY(read_per_channel(text, result));
    for (int i = 0; i < result->count; i++) {
        TRY((result->values[i] >= 0 && result->values[i] <= UINT8_MAX) ||
            refuse_value(text, "numbers from 0 to 255"));
    }
    return true;
}

bool set_picture_option(picture_options *options, const char *name, const char *text) {
    int place;
    TRY(parse_choice(name, "size|fit|filter|layout|channels|scale|mean|std|pad", &place));
    options->is_given = true;
    switch (place) {
    case 1:
        return read_size(text, &options->size);
    case 2:
        return parse_choice(text, PICTURE_FITS, &options->fit);
    case 3:
        return parse_choice(text, PICTURE_FILTERS, &options->filter);
    case 4:
        return parse_choice(text, PICTURE_LAYOUTS, &options->layout);
    case 5:
        return parse_choice(text, PICTURE_CHANNEL_ORDERS, &options->channels);
    case 6:
        return parse_positive(text, &options->scale);
    case 7:
        return read_per_channel(text, &options->mean);
    case 8:
        return read_deviation(text, &options->deviation);
    default:
        return read_padding(text, &options->padding);
    }
}

/* A value ends at a blank, unless that stands beside a comma, as in "0.5, 0.4, 0.3". */
static char *end_of_value(char *value) {
    for (char *end = value;;) {
        end += strcspn(end, BLANKS);
        char *next = end + strspn(end, BLANKS);
        if (*next == '\0' || (end[-1] != ',' && *next != ',')) {
            return end;
        }
        end = next;
    }
}

static bool read_words(char *rest, picture_options *options) {
    while (*(rest += strspn(rest, BLANKS "-")) != '\0') {
        char *name = rest;
        char *name_end = name + strcspn(name, BLANKS "=");
        char *value = name_end + strspn(name_end, BLANKS "=");
        char *value_end = end_of_value(value);
        rest = value_end + (*value_end != '\0');
        *name_end = *value_end = '\0';
        TRY(set_picture_option(options, name, value) || reject_in("option", name));
    }
    return true;
}

bool read_picture_options(const char *text, picture_options *options) {
    *options = (picture_options){0};
    char *words = strdup(text);
    bool valid = obtained(words) && read_words(words, options);
    free(words);
    return valid;
}
