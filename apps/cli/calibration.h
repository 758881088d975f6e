/* The requests behind --calibrate, and what the program says of a calibration. */
#ifndef SNUG_CLI_CALIBRATION_H
#define SNUG_CLI_CALIBRATION_H

#include <jansson.h>

#include "model.h"
#include "support/table.h"

/* Lists the folder, in kept memory. The files are read while the model loads. */
bool list_calibration_files(const options *given, const snug_calibration_data **data);

/* One request of noise with these shapes, which is good for timing alone. */
const snug_calibration_data *calibration_noise(const model *loaded, request asked);

/* Frees the last request, after any load. False, with the cause, if one could not be read. */
bool end_calibration(const snug_calibration_data *data);

/* False. If the latest problem arose in a request, it now names the request's file too. */
bool blame_calibration_file(const snug_calibration_data *data);

/* These add nothing for an engine that was not calibrated. The ranking has the layers that lose
 * most. */
void add_calibration_row(table *summary, const model *loaded);
void add_ranking_rows(table *summary, const model *loaded);
json_t *calibration_json(const model *loaded);

#endif
