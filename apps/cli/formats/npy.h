/* NumPy's .npy format. NumPy has no bfloat16: as in the ml_dtypes package, it is stored as "V2". */
#ifndef SNUG_CLI_NPY_H
#define SNUG_CLI_NPY_H

#include <stdio.h>

#include "snug/snug.h"

#define NPY_SIGNATURE "\x93NUMPY"

/* Reads format versions 1 to 3, in either order of axes and of bytes, into a dense row-major
 * tensor whose data the caller frees. Time and memory are linear in `size`, whatever the bytes. */
bool read_npy(const unsigned char *bytes, size_t size, snug_tensor *tensor);

/* Writes a dense host tensor. A failure is left in the stream's error flag. */
void write_npy(FILE *file, const snug_tensor *tensor);

#endif
