cmake_minimum_required(VERSION 3.22)
file(STRINGS include/snug/snug.h version_line REGEX "define SNUG_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" snug_version "${version_line}")
project(snug VERSION ${snug_version} LANGUAGES C)

set(SNUG_CPU AUTO CACHE STRING "Build the CPU back end: ON, OFF, or AUTO if oneDNN is there")
set(SNUG_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if the toolkit is there")
set(SNUG_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")
option(SNUG_CLI "Build the snug program" ON)
option(SNUG_PYTHON "Build the Python extension" OFF)
option(SNUG_TRITON "Build the backend for Triton Inference Server" ${SNUG_CLI})
set(SNUG_ONNXRUNTIME AUTO CACHE STRING "Build the provider for ONNX Runtime: ON, OFF or AUTO")
option(SNUG_TESTS "Build the C tests, the test back end and the examples" OFF)
option(SNUG_FUZZ "Build the fuzzers, with clang and SNUG_TESTS" OFF)
option(SNUG_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Back-end modules are found beside the library or the program, so all go to one folder.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wstrict-prototypes;-Wmissing-prototypes;-Wvla>"
  "$<$<AND:$<COMPILE_LANGUAGE:C>,$<BOOL:${SNUG_WERROR}>>:-Werror>")
if(SNUG_FUZZ)
  set(SNUG_SANITIZE address,undefined,fuzzer-no-link)
endif()
if(SNUG_SANITIZE)
  add_compile_options(-fsanitize=${SNUG_SANITIZE} -fno-sanitize-recover=all -g -O1
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SNUG_SANITIZE})
  add_compile_definitions(SN_VERIFY_EACH_PASS)
endif()
if(SNUG_FUZZ)
  add_compile_options(-gline-tables-only)
endif()

include(GNUInstallDirs)
include(packaging/prerequisites.cmake)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
if(DEFINED ENV{CUDNN_ROOT} AND NOT CUDNN_ROOT)
  set(CUDNN_ROOT $ENV{CUDNN_ROOT})
endif()

# What the core and the back-end modules both contain.
file(GLOB_RECURSE common_sources CONFIGURE_DEPENDS src/base/*.c src/ir/*.c src/ops/*.c)
add_library(snug_common_objects OBJECT ${common_sources})
target_include_directories(snug_common_objects PUBLIC include src PRIVATE ${XXHASH_INCLUDE_DIR})
add_library(snug_common STATIC $<TARGET_OBJECTS:snug_common_objects>)
target_include_directories(snug_common PUBLIC include src)
target_link_libraries(snug_common PUBLIC Threads::Threads m)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     src/onnx/*.c src/passes/*.c src/compile/*.c src/store/*.c src/plan/*.c src/runtime/*.c)

# Cache keys cover the code itself, so that no build reads what another one compiled.
file(GLOB_RECURSE digested CONFIGURE_DEPENDS src/*.c src/*.h src/*.cu src/*.cuh include/*.h)
set(digest_header ${PROJECT_BINARY_DIR}/generated/source_digest.h)
set(digest_script ${PROJECT_SOURCE_DIR}/src/store/source_digest.cmake)
add_custom_command(OUTPUT ${digest_header} DEPENDS ${digested} ${digest_script} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DHEADER=${digest_header}
                           -P ${digest_script})
add_library(snug_core_objects OBJECT ${core_sources} ${digest_header})
target_include_directories(snug_core_objects PRIVATE include src ${PROJECT_BINARY_DIR}/generated)

# Planning and launching fill many small structs. Generic tuning has GCC do that with "rep stos",
# which is so slow to start that it took a quarter of their time. Tuning changes no instruction set.
function(snug_tune_for_small_structs)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    foreach(target ${ARGN})
      target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C>:-mtune=skylake>")
    endforeach()
  endif()
endfunction()
snug_tune_for_small_structs(snug_common_objects snug_core_objects)

foreach(kind SHARED STATIC)
  string(TOLOWER snug_${kind} target)
  add_library(${target} ${kind} $<TARGET_OBJECTS:snug_common_objects>
              $<TARGET_OBJECTS:snug_core_objects>)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME snug)
endforeach()
set(exports ${PROJECT_SOURCE_DIR}/packaging/exports.map)
set_target_properties(snug_shared PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
target_link_options(snug_shared PRIVATE -Wl,--version-script=${exports})

file(RELATIVE_PATH program_to_modules ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE src/runtime/engine/modules.c PROPERTY COMPILE_DEFINITIONS
             SN_PROGRAM_TO_MODULES="${program_to_modules}")

# Declares the back-end module libsnug_<name>.so, which exports its entry alone.
function(snug_add_backend name)
  add_library(snug_${name} MODULE ${ARGN})
  target_link_libraries(snug_${name} PRIVATE snug_common)
  target_link_options(snug_${name} PRIVATE -Wl,--exclude-libs,ALL)
  set_property(GLOBAL APPEND PROPERTY SNUG_BACKENDS snug_${name})
endfunction()

function(snug_add_folder folder enabled)
  if(enabled AND EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endfunction()

enable_testing()
snug_add_folder(src/backend/cpu ${SNUG_CPU})
snug_add_folder(src/backend/cuda ${SNUG_CUDA})
get_property(shipped_backends GLOBAL PROPERTY SNUG_BACKENDS)
if(NOT shipped_backends AND (SKBUILD OR SNUG_CPU OR SNUG_CUDA))
  message(FATAL_ERROR "No back end can be built. For the CPU, install OpenMP and oneDNN:\n"
                      "  sudo apt-get install libdnnl-dev\n"
                      "For the GPU, set CUDA_HOME to the toolkit and CUDNN_ROOT to cuDNN 9.")
endif()
snug_add_folder(src/backend/test ${SNUG_TESTS})
snug_add_folder(apps/support ON)
snug_add_folder(apps/cli ${SNUG_CLI})
snug_add_folder(apps/server ${SNUG_CLI})
snug_add_folder(integrations/onnxruntime ${SNUG_ONNXRUNTIME})
snug_add_folder(python ${SNUG_PYTHON})
snug_add_folder(integrations/triton ${SNUG_TRITON})
snug_add_folder(examples ${SNUG_TESTS})
snug_add_folder(bench ${SNUG_TESTS})
snug_add_folder(tests/c ${SNUG_TESTS})
snug_add_folder(tests/fuzz ${SNUG_FUZZ})
snug_add_folder(tests/faults ${SNUG_TESTS})
include(packaging/install.cmake)
