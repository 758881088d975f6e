/* Host memory. Running out of it ends the program with a message, so no call returns NULL. */
#ifndef SNUG_SUPPORT_MEMORY_H
#define SNUG_SUPPORT_MEMORY_H

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Zeroed memory, for the caller to free. */
void *allocate(size_t count, size_t size);
void *reallocate(void *memory, size_t count, size_t size);

/* Passes on the result of another allocator, unless it is NULL. */
void *allocated(void *memory);

/* Takes over memory from malloc, which then lasts until `free_kept`. Any thread may keep. */
void *keep(void *memory);
void free_kept(void);

#endif
