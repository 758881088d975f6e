/* trtexec's lists of NAME:VALUE, matched to a model's inputs. Every result is kept memory. */
#ifndef SNUG_CLI_EXEC_LISTS_H
#define SNUG_CLI_EXEC_LISTS_H

#include "exec/flags.h"
#include "model.h"

/* The profile of --minShapes, --optShapes and --maxShapes, which outlasts the engine. */
bool read_trtexec_profile(const model *loaded, const trtexec_options *theirs,
                          snug_profile *profile);

/* The shapes to run. A size that nothing decides is 1, with a warning. */
bool read_trtexec_request(const model *loaded, const trtexec_options *theirs, request *asked);

/* A host tensor for each input, without data unless --loadInputs names it. */
bool read_raw_inputs(const model *loaded, const char *list, request asked, snug_tensor **tensors);

#endif
