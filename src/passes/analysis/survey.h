/* What `snug_survey_model` reports: a model's missing operators, or else its values. */
#pragma once

#include "onnx/inventory.h"

/* `status` is that of the import which gave `model` and filled `inventory`. The result is one
 * allocation. */
SNUG_MUST_CHECK snug_status sn_survey(snug_status status, sn_model *model, sn_inventory *inventory,
                                      snug_survey **result);
