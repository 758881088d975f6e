/* NVIDIA's driver, for the little that the server asks of it past the runtime. It is loaded at run
 * time, so the program needs no part of CUDA. */
#pragma once

#include "support/problem.h"

/* Sets a function pointer from a library, which may be NULL. False if it has no such function. */
bool find_function(void *library, const char *name, void *function);

/* The same, from CUDA's driver library. */
bool find_cuda_function(const char *name, void *function);

/* How many GPUs the process can see, usable or not. */
int count_gpus(void);

/* CUDA's cudaIpcMemHandle_t, by which another process shares memory of a GPU. */
typedef struct gpu_memory_handle {
    char bytes[64];
} gpu_memory_handle;

/* Fails unless the memory has at least so many bytes. */
bool open_gpu_memory(int ordinal, gpu_memory_handle handle, size_t bytes, char **address);
void close_gpu_memory(int ordinal, char *address);
