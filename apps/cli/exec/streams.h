/* Runs one request from several threads at once, as trtexec's streams do. */
#ifndef SNUG_CLI_EXEC_STREAMS_H
#define SNUG_CLI_EXEC_STREAMS_H

#include "benchmark.h"
#include "exec/flags.h"

/* One run, in milliseconds from the start of the warm-up. */
typedef struct query {
    double start;
    double inputs_copied;
    double enqueued;
    double computed;
    double end;
    size_t stream;
} query;

/* What it points to is kept memory. */
typedef struct trace {
    query *queries; /* those after the warm-up, by their start */
    size_t count;
    size_t warm_up_count;
    uint64_t replays;     /* of all the runs */
    snug_tensor *outputs; /* of the last run, on the host, if a flag wants them */
    measurement extras;   /* the memory, and the kernels if a flag wants them */
} trace;

bool run_streams(const model *loaded, const trtexec_options *theirs, const snug_tensor *files,
                 request asked, trace *result);

#endif
