/* A config's model_warmup: requests that run, and are tuned for, before the model is ready. */
#pragma once

#include "core/model.h"

/* Runs each sample on every device of the version. Files lie in the `warmup` of `folder`. */
bool warm_up(const serving_config *config, const char *folder, model_version *version);
