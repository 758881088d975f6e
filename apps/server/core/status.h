/* Memory as the server's users ask about it: what a request would need, and what is held now. */
#pragma once

#include "core/operations.h"

/* What a request of the body's shapes would need on each of the model's devices. Runs nothing. */
operation model_memory;

/* Each device's memory, and each model's state, counts and weights: what the status page shows. */
operation server_status;
