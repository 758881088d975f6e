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

file(GLOB cpu_sources CONFIGURE_DEPENDS *.c dnn/*.c kernels/*.c quantized/*.c)
snug_add_backend(cpu ${cpu_sources})
target_include_directories(snug_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(snug_cpu PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_C)
# OpenMP's threads outlive every device, so their code must never be unloaded.
target_link_options(snug_cpu PRIVATE -Wl,-z,nodelete)

# The inner loops, once for each instruction set. The flags let loops with conditions and square
# roots become vector code; none of them gives up NaN or the infinities. Functions start at a
# cache line, or their speed would change by up to 8% with the size of unrelated code.
file(GLOB vector_sources CONFIGURE_DEPENDS vector/*.c)
function(snug_add_instruction_set name)
  add_library(snug_cpu_${name} OBJECT ${vector_sources})
  target_include_directories(snug_cpu_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(snug_cpu_${name} PRIVATE SN_ISA=${name})
  target_compile_options(snug_cpu_${name} PRIVATE -fopenmp-simd -ffp-contract=fast
                         -fno-math-errno -fno-trapping-math -falign-functions=64 ${ARGN})
  target_sources(snug_cpu PRIVATE $<TARGET_OBJECTS:snug_cpu_${name}>)
endfunction()

snug_add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  snug_add_instruction_set(avx2 -mavx2 -mfma -mf16c -mprfchw)
  set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mprfchw
                   -mprefer-vector-width=512)
  snug_add_instruction_set(avx512 ${avx512_flags})
  set(vector_sources bfloat/gemm.c)
  snug_add_instruction_set(bfloat ${avx512_flags} -mavx512bf16 -mamx-tile -mamx-bf16)
  file(GLOB vector_sources CONFIGURE_DEPENDS quantized/loops/*.c)
  snug_add_instruction_set(bytes_avx2 -mavx2 -mfma)
  snug_add_instruction_set(bytes_avx2_vnni -mavx2 -mfma -mavxvnni)
  snug_add_instruction_set(bytes_avx512 ${avx512_flags})
  snug_add_instruction_set(bytes_avx512_vnni ${avx512_flags} -mavx512vnni)
endif()
