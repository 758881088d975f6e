/* Triton's classification extension: an output's largest elements as "score:index[:label]". */
#pragma once

#include "core/request.h"

/* Replaces an output's scores, which are on the host, with the strings of each row's best. */
bool rank_classes(request_output *output, bool has_batch);
