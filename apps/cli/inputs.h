/* Reads the files that --input names. */
#ifndef SNUG_CLI_INPUTS_H
#define SNUG_CLI_INPUTS_H

#include "model.h"

/* Reads an array, or a picture as the input takes it. The caller frees the tensor's data, after a
 * failure too. */
bool read_tensor_file(const char *path, const picture_options *given, const snug_port *input,
                      snug_tensor *tensor, bool *is_picture_file);

/* Gives a host tensor for each of the model's inputs, as kept memory, and binds it. The data is
 * NULL where no file was named. */
bool read_inputs(const model *loaded, const options *given, snug_tensor **tensors);

/* A file decides its input's shape in the request, so --shape must not. Inputs that are still
 * undecided then follow their named axes. */
bool adopt_files(const model *loaded, const snug_tensor *files, request asked);

/* Adds to a run's failure that an integer input was made up, if one was. Always false. */
bool fail_with_made_up(const model *loaded, const snug_tensor *files);

#endif
