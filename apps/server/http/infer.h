/* The inference route. */
#pragma once

#include "http/routes.h"

bool infer(const http_call *asked, reply *answer);
