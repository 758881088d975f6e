/* Our own kernels of gemm.h as a solver. */
#pragma once

#include "backend/cuda/autotune/algorithm.h"

/* A search finds no more than these. */
#define SN_MOST_GEMM_CANDIDATES 10

/* Lists up to `capacity` configurations, the most promising first, and returns how many. */
int sn_own_gemm_configurations(const sn_problem *problem, int *configurations, int capacity);

snug_status sn_own_gemm_find(const sn_problem *problem, const sn_algorithm_search *search,
                             sn_algorithms *algorithms);
snug_status sn_own_gemm_launch(const sn_problem *problem, const sn_algorithm_config *config,
                               const sn_addresses *addresses, snug_stream stream);
