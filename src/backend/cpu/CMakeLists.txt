# oneDNN's own CMake package is not used: Debian's demands OpenCL's development files.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
find_package(OpenMP QUIET COMPONENTS C)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY OR NOT OpenMP_C_FOUND)
  if(NOT SNUG_CPU STREQUAL "AUTO")
    message(FATAL_ERROR "The CPU back end needs oneDNN (libdnnl-dev) and a compiler with OpenMP")
  endif()
  message(STATUS "No oneDNN or no OpenMP: the CPU back end is left out")
  return()
endif()

file(GLOB cpu_sources CONFIGURE_DEPENDS *.c dnn/*.c kernels/*.c)
snug_add_backend(cpu ${cpu_sources})
target_include_directories(snug_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(snug_cpu PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_C)
# OpenMP's threads outlive every device, so their code must never be unloaded.
target_link_options(snug_cpu PRIVATE -Wl,-z,nodelete)
