/* Reads options from text: the program's flags, the integrations' settings and the `parameters` of
 * a model's config. A problem says what was expected; the caller adds the option's name. */
#pragma once

#include "support/problem.h"

/* Records that `text` is not what was expected. Always false. */
bool refuse_value(const char *text, const char *expected);

bool parse_integer(const char *text, int64_t least, int64_t most, int64_t *result);

/* From `least` to INT32_MAX. */
bool parse_count(const char *text, int32_t least, int32_t *result);

/* Reads a finite number, or a quotient such as 1/255, off the front of the text. Records no
 * problem. */
bool take_number(const char **text, double *result);

bool parse_number(const char *text, double least, double most, double *result);
bool parse_positive(const char *text, double *result);

/* True or false in any case, 1 or 0. */
bool parse_truth(const char *text, bool *result);

/* Gives the place of the text, from 1, among alternatives such as "rgb|bgr|grey". */
bool parse_choice(const char *text, const char *alternatives, int *place);

/* Options by name, in which '-' and '_' are alike. */
bool is_runtime_option(const char *name);
bool is_engine_option(const char *name);

/* The options borrow the text. */
bool set_runtime_option(snug_runtime_options *options, const char *name, const char *text);

/* Setting `fp32_nodes` gives the options a list, which `release_engine_options` frees. */
bool set_engine_option(snug_engine_options *options, const char *name, const char *text);
void release_engine_options(snug_engine_options *options);
