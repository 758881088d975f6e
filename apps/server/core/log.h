/* The server's log. */
#pragma once

#include "support/problem.h"

/* Writes one line to standard error, whatever the arguments hold. */
void log_line(const char *pattern, ...) PRINTF_LIKE;
