/* trtexec's command line. */
#ifndef SNUG_CLI_EXEC_FLAGS_H
#define SNUG_CLI_EXEC_FLAGS_H

#include "options.h"

#define UNTIL_INTERRUPTED (-1)

/* What has no place among Snug's own options. The text is as typed. */
typedef struct trtexec_options {
    const char *save_engine;
    const char *min_shapes;
    const char *opt_shapes;
    const char *max_shapes;
    const char *shapes;
    const char *load_inputs;
    const char *export_times;
    const char *export_output;
    const char *export_profile;
    double iterations;
    double warm_up_ms;
    double duration; /* seconds, or UNTIL_INTERRUPTED */
    double streams;
    double average_runs;
    double *percentiles;
    size_t percentile_count;
    bool fp16;
    bool bf16;
    bool int8;
    bool fp8;
    bool best;
    bool no_tf32;
    bool skip_inference;
    bool no_transfers;
    bool no_graph;
    bool dump_output;
    bool dump_profile;
    bool dump_graph;
} trtexec_options;

/* Like `parse_options`. Warns of each flag that it ignores. */
bool parse_trtexec(int count, char **arguments, options *given, trtexec_options *theirs);

void print_trtexec_flags(void);

#endif
