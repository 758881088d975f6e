/* The `parameters` of a request and of its tensors, as JSON, which may be NULL. One that Snug does
 * not know is passed over. */
#pragma once

#include "core/request.h"

bool read_request_parameters(const json_t *parameters, infer_request *request);

/* For an input that has its type and shape. If it lies in shared memory, this gives it its bytes.
 */
bool read_input_parameters(const json_t *parameters, infer_request *request, request_input *input);

bool read_output_parameters(const json_t *parameters, infer_request *request,
                            request_output *output);
