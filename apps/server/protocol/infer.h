/* The inference route. */
#pragma once

#include "models/model.h"
#include "protocol/reply.h"

/* `json_length` is the text of Inference-Header-Content-Length, or NULL. */
bool infer(const char *name, model_version *version, span body, const char *json_length,
           reply *answer);
