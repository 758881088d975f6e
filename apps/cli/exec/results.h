/* A trace in trtexec's words and file formats, so that its users' scripts go on working. */
#ifndef SNUG_CLI_EXEC_RESULTS_H
#define SNUG_CLI_EXEC_RESULTS_H

#include "exec/streams.h"

bool export_results(const model *loaded, const trtexec_options *theirs, const trace *result);
void print_results(const model *loaded, const trtexec_options *theirs, const trace *result);

#endif
