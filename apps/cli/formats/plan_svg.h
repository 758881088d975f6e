/* Draws a memory plan. */
#ifndef SNUG_CLI_PLAN_SVG_H
#define SNUG_CLI_PLAN_SVG_H

#include <stdio.h>

#include "snug/snug.h"

/* A failure is left in the stream's error flag. */
void write_plan_svg(FILE *file, const char *title, const snug_plan_report *plan,
                    const snug_need *need);

#endif
