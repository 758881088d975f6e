/* The inference route. */
#pragma once

#include "protocol/routes.h"

bool infer(const call *asked, reply *answer);
