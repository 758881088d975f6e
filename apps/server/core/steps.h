/* An ensemble at work: its steps against the models that the registry has now. */
#pragma once

#include "core/registry.h"
#include "core/request.h"

/* Checks each step's ports and types against its model, which must be ready, and that no step leads
 * back to the ensemble. */
bool check_steps(registry *models, const served_model *served);

/* Runs the steps that the wanted outputs need, one after another, each through its model's own
 * queue. Their tensors stay on the device. The outputs get the engine's shapes. */
bool run_steps(registry *models, const ensemble *steps, infer_request *request);
