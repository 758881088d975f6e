/* Lets a GPU stand in for an earlier card, so that the tests can reach that card's code. */
#pragma once

#include "backend/cuda/device/device.h"

/* If $SNUG_IMITATE names an architecture, lowers the device's limits to those of a card with it. */
SNUG_MUST_CHECK snug_status sn_cuda_imitate(sn_cuda_device *device);
