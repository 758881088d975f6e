# The CUDA back end. It links no NVIDIA shared library: the runtime is static, and the driver,
# cuDNN, cuBLASLt and NVRTC are loaded when first needed.
set(SNUG_CUDA_ARCHITECTURES "75-real;80-real;90a-real;90-virtual" CACHE STRING
    "GPU targets, as in CUDA_ARCHITECTURES: 90a-real builds for Hopper alone")
set(SNUG_CUDA_IMITATED "" CACHE STRING
    "75 or 80: builds that architecture's kernels for Hopper, to test them with $SNUG_IMITATE")

find_program(SNUG_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
             PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
  set(SNUG_NVCC ${CMAKE_CUDA_COMPILER})
endif()
if(SNUG_NVCC)
  file(REAL_PATH ${SNUG_NVCC} toolkit)
  cmake_path(GET toolkit PARENT_PATH toolkit)
  cmake_path(GET toolkit PARENT_PATH toolkit)
  find_path(SNUG_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ${toolkit}
            PATH_SUFFIXES include)
endif()
if(NOT SNUG_NVCC OR NOT SNUG_CUDNN_INCLUDE_DIR)
  if(SNUG_CUDA STREQUAL "AUTO")
    message(STATUS "Snug: no CUDA back end, for want of nvcc or the cuDNN 9 headers")
    return()
  endif()
  message(FATAL_ERROR "SNUG_CUDA needs nvcc (set CUDAToolkit_ROOT) and the cuDNN 9 headers "
                      "(set CUDNN_ROOT)")
endif()

execute_process(COMMAND ${SNUG_NVCC} --version OUTPUT_VARIABLE banner ERROR_QUIET)
string(REGEX MATCH "release ([0-9]+)\\.[0-9]+" release "${banner}")
if(NOT CMAKE_MATCH_1 STREQUAL "13")
  set(problem "The CUDA back end needs the CUDA 13 toolkit, but ${SNUG_NVCC} is ${release}")
  # The next run searches again, so that it can be pointed at another toolkit.
  unset(SNUG_NVCC CACHE)
  message(FATAL_ERROR "${problem}. Set CUDA_HOME to a CUDA 13 toolkit, or build for the CPU alone "
                      "with -DSNUG_CUDA=OFF.")
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${SNUG_NVCC})
endif()
set(CMAKE_CUDA_ARCHITECTURES ${SNUG_CUDA_ARCHITECTURES})
if(SNUG_CUDA_IMITATED)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  string(APPEND CMAKE_CUDA_FLAGS " -gencode=arch=compute_${SNUG_CUDA_IMITATED},code=sm_90")
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)

file(GLOB sources CONFIGURE_DEPENDS */*.c */*.cu)
snug_add_backend(cuda ${sources})
snug_tune_for_small_structs(snug_cuda)
target_include_directories(snug_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
                           ${SNUG_CUDNN_INCLUDE_DIR})
target_compile_definitions(snug_cuda PRIVATE "$<$<COMPILE_LANGUAGE:C>:SN_CUDA_TOOLKIT=\"${toolkit}\">")
target_link_libraries(snug_cuda PRIVATE ${CMAKE_DL_LIBS})
# The CUDA runtime registers exit handlers, so the module must stay once it is loaded.
target_link_options(snug_cuda PRIVATE -Wl,-z,nodelete -Wl,--no-undefined)

# nvcc does not take the sanitizers' options.
if(SNUG_SANITIZE)
  set_target_properties(snug_cuda PROPERTIES COMPILE_OPTIONS "")
  target_compile_options(snug_cuda PRIVATE "$<$<COMPILE_LANGUAGE:C>:-fsanitize=${SNUG_SANITIZE};-g>")
endif()
