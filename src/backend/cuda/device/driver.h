/* The entry points of the CUDA driver and NVRTC, which are loaded late. For C only.
 *
 * Call them as sn_driver.cuLaunchKernelEx(...). The vendor's headers rename some functions to their
 * current versions, and rename the fields and the symbols looked up along with them. */
#pragma once

#include <cuda.h>
#include <nvrtc.h>

#include "base/status.h"

#define SN_DRIVER_FUNCTIONS(X)                                                                     \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuGetErrorString)                                                                            \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxSetLimit)                                                                               \
    X(cuCtxPopCurrent)                                                                             \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuPointerGetAttributes)                                                                      \
    X(cuMemcpyAsync)                                                                               \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuCtxGetStreamPriorityRange)                                                                 \
    X(cuDeviceGetDevResource)                                                                      \
    X(cuDevSmResourceSplitByCount)                                                                 \
    X(cuDevResourceGenerateDesc)                                                                   \
    X(cuGreenCtxCreate)                                                                            \
    X(cuGreenCtxDestroy)                                                                           \
    X(cuGreenCtxStreamCreate)                                                                      \
    X(cuStreamGetGreenCtx)                                                                         \
    X(cuGraphCreate)                                                                               \
    X(cuGraphAddKernelNode)                                                                        \
    X(cuGraphKernelNodeSetAttribute)                                                               \
    X(cuGraphAddDependencies)                                                                      \
    X(cuGraphNodeGetType)                                                                          \
    X(cuGraphAddEmptyNode)                                                                         \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuEventSynchronize)                                                                          \
    X(cuEventElapsedTime)                                                                          \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphExecDestroy)                                                                          \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuModuleGetFunction)                                                                         \
    X(cuLaunchKernelEx)

#define SN_NVRTC_FUNCTIONS(X)                                                                      \
    X(nvrtcVersion)                                                                                \
    X(nvrtcGetErrorString)                                                                         \
    X(nvrtcCreateProgram)                                                                          \
    X(nvrtcDestroyProgram)                                                                         \
    X(nvrtcCompileProgram)                                                                         \
    X(nvrtcGetProgramLogSize)                                                                      \
    X(nvrtcGetProgramLog)                                                                          \
    X(nvrtcGetCUBINSize)                                                                           \
    X(nvrtcGetCUBIN)

#define SN_ENTRY_POINT(name) __typeof__(name) *name;

typedef struct sn_driver_table {
    SN_DRIVER_FUNCTIONS(SN_ENTRY_POINT)
} sn_driver_table;

typedef struct sn_nvrtc_table {
    SN_NVRTC_FUNCTIONS(SN_ENTRY_POINT)
} sn_nvrtc_table;

/* Filled once the matching load has succeeded. An open device implies the driver. */
extern sn_driver_table sn_driver;
extern sn_nvrtc_table sn_nvrtc;

/* From any thread, and cheap after the first time. SNUG_DEVICE_UNAVAILABLE names what is missing.
 */
SNUG_MUST_CHECK snug_status sn_load_driver(void);
SNUG_MUST_CHECK snug_status sn_load_nvrtc(void);

/* Works with a driver of any age. A driver that is there but cannot start counts as one GPU. */
int sn_cuda_count_devices(void);

/* SNUG_OK, or a status whose message names the call and the driver's error. */
snug_status sn_driver_status(CUresult result, const char *call);

/* SN_TRY(SN_DRIVER(cuModuleLoadData, &module, image)); */
#define SN_DRIVER(name, ...) sn_driver_status(sn_driver.name(__VA_ARGS__), #name)
