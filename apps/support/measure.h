/* Measures time and the process's memory. */
#ifndef SNUG_SUPPORT_MEASURE_H
#define SNUG_SUPPORT_MEASURE_H

#include <stddef.h>
#include <stdint.h>

/* Milliseconds on a clock that never goes back. */
double now_ms(void);

/* The most resident memory that the process has had, in bytes, or 0 if that is unknown. */
uint64_t peak_resident_bytes(void);

void sort_samples(double *samples, size_t count);

/* Interpolates among one or more sorted samples. */
double percentile(const double *sorted, size_t count, double percent);

#endif
