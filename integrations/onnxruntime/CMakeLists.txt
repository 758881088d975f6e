# The execution provider for ONNX Runtime. It sees the public header alone, and reaches ONNX Runtime
# through the table of functions that it is handed, so it needs only the headers.
find_path(SNUG_ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h
          HINTS ${PROJECT_SOURCE_DIR}/.onnxruntime/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session
          DOC "The folder with the headers of ONNX Runtime 1.23 or later")
if(NOT EXISTS ${SNUG_ONNXRUNTIME_INCLUDE}/onnxruntime_ep_c_api.h)
  set(level FATAL_ERROR)
  if(SNUG_ONNXRUNTIME STREQUAL AUTO AND NOT SNUG_ONNXRUNTIME_INCLUDE)
    set(level STATUS)
  endif()
  message(${level} "No provider for ONNX Runtime: run scripts/setup.sh onnxruntime, or set "
                   "SNUG_ONNXRUNTIME_INCLUDE to the folder with onnxruntime_ep_c_api.h")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(snug_onnxruntime MODULE ${sources})
target_include_directories(snug_onnxruntime SYSTEM PRIVATE ${SNUG_ONNXRUNTIME_INCLUDE}
                           ${XXHASH_INCLUDE_DIR})
target_link_libraries(snug_onnxruntime PRIVATE snug_support snug_shared)
# Unloading would take libsnug away from under the back ends, which stay.
target_link_options(snug_onnxruntime PRIVATE -Wl,-z,nodelete -Wl,--disable-new-dtags)
set_target_properties(snug_onnxruntime PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
set_property(GLOBAL APPEND PROPERTY SNUG_PACKAGED snug_onnxruntime)
install(TARGETS snug_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR})
