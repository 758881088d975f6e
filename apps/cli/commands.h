/* The commands. Each prints its result, or records a failure and prints nothing. */
#ifndef SNUG_CLI_COMMANDS_H
#define SNUG_CLI_COMMANDS_H

#include "model.h"

struct trtexec_options;

bool run_command(const model *loaded, const options *given);
bool build_command(const model *loaded, const options *given);
bool inspect_command(const model *loaded, const options *given);
bool bench_command(const model *loaded, const options *given);

/* These load their models themselves, and may have printed a report when they fail. */
bool check_command(const options *given);
bool exec_command(const options *given, const struct trtexec_options *theirs);

/* These need no model. */
bool serve_command(const options *given);
bool cache_command(const options *given);

#endif
