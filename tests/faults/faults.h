/* Fails one of Snug's calls into the C library, and counts what those calls hold. */
#pragma once

#include <stdbool.h>

/* Fails the nth call from now, counting from 1, and if `lasting`, all that follow it. */
void arm_fault(long nth, bool lasting);

/* The function that was failed first, or NULL if the nth call has not come. */
const char *fired_fault(void);

/* No further call fails. */
void disarm_fault(void);

typedef struct holdings {
    long blocks;
    long mapped_bytes;
    long files;
} holdings;

holdings count_holdings(void);
