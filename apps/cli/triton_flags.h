/* The flags of `tritonserver` that `snug serve` has no flag of the same name for. */
#ifndef SNUG_CLI_TRITON_FLAGS_H
#define SNUG_CLI_TRITON_FLAGS_H

#include <stdbool.h>

/* Rewrites a command line in place, so that it has Snug's flags alone. Warns of each flag that it
 * drops. The first argument is the command's name. */
bool translate_triton_flags(int *count, char **arguments);

#endif
