# The Triton backend. It sees the public header alone, and Triton's functions stay undefined until
# the server loads it.
set(SNUG_TRITON_DESTINATION backends/snug CACHE STRING "The Triton backend's folder in the prefix")
find_library(JANSSON_LIBRARY jansson REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(triton_snug MODULE ${sources})
target_link_libraries(triton_snug PRIVATE snug_support_serving snug_static ${JANSSON_LIBRARY})
target_link_options(triton_snug PRIVATE -Wl,--exclude-libs,ALL -Wl,-z,nodelete)

get_property(backends GLOBAL PROPERTY SNUG_BACKENDS)
list(REMOVE_ITEM backends snug_test)
if(backends)
  add_dependencies(triton_snug ${backends})
endif()

# The second name lets the folder stand in for Triton's ONNX Runtime backend.
set(alias ${CMAKE_CURRENT_BINARY_DIR}/libtriton_onnxruntime.so)
file(CREATE_LINK libtriton_snug.so ${alias} SYMBOLIC)
set(where DESTINATION ${SNUG_TRITON_DESTINATION} COMPONENT triton EXCLUDE_FROM_ALL)
install(TARGETS triton_snug ${backends} ${where})
install(FILES ${alias} ${where})
