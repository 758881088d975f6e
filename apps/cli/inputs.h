/* Reads the files that --input names. */
#ifndef SNUG_CLI_INPUTS_H
#define SNUG_CLI_INPUTS_H

#include "model.h"

/* Gives a host tensor for each of the model's inputs, as kept memory, and binds it. The data is
 * NULL where no file was named. */
bool read_inputs(const model *loaded, const options *given, snug_tensor **tensors);

/* A file decides its input's shape in the request, so --shape must not. Inputs that are still
 * undecided then follow their named axes. */
bool adopt_files(const model *loaded, const snug_tensor *files, request asked);

/* Adds to a run's failure that an integer input was made up, if one was. Always false. */
bool fail_with_made_up(const model *loaded, const snug_tensor *files);

#endif
