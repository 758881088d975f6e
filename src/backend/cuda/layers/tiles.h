/* Our own kernels of kernels/product.h as a solver. */
#pragma once

#include "backend/cuda/layers/method.h"

/* A search finds no more than these. */
#define SN_MOST_TILES 10

snug_status sn_tiles_find(const sn_problem *problem, const sn_search *search, sn_methods *methods);
snug_status sn_tiles_launch(const sn_problem *problem, const sn_recipe *recipe,
                            const sn_addresses *addresses, snug_stream stream);
