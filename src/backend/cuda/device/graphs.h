/* CUDA graphs, built node by node.
 *
 * Snug never captures a stream. While any stream is being captured, a device-wide wait from any
 * thread, such as torch.cuda.synchronize(), fails and can crash the process. Instead, between
 * begin_graph and end_graph (backend.h) this thread's launches become nodes. The kernels of cuDNN
 * and cuBLASLt cannot be had that way, so they are launched between graphs. */
#pragma once

#include "backend/cuda/device/calls.h"
#include "backend/cuda/device/launch.h"

bool sn_cuda_is_building_graph(void);
SNUG_MUST_CHECK snug_status sn_cuda_add_kernel_node(const sn_cuda_launch_config *config);
