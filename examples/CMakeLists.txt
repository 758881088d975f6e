# The C example, run as a test against the shared library. It must print exactly these results.
add_executable(example_dense dense.c)
target_link_libraries(example_dense PRIVATE snug_shared)
add_test(NAME example_dense COMMAND example_dense ${CMAKE_CURRENT_SOURCE_DIR}/dense.onnx)
set_tests_properties(example_dense PROPERTIES
                     PASS_REGULAR_EXPRESSION "^\\(6, 2\\)\n\\(6, 2\\)\\(15, 0\\)\\(0, 3\\)\n$")

# The example of a custom operator, which the Python tests load.
add_library(example_operators MODULE operators/moving_average.c)
target_include_directories(example_operators PRIVATE ${PROJECT_SOURCE_DIR}/include)
if(TARGET snug_cuda)
  set(CMAKE_CUDA_ARCHITECTURES ${SNUG_CUDA_ARCHITECTURES})
  enable_language(CUDA)
  target_sources(example_operators PRIVATE operators/moving_average.cu)
  target_compile_definitions(example_operators PRIVATE WITH_CUDA)
  # nvcc does not take the sanitizers' options.
  set_target_properties(example_operators PROPERTIES COMPILE_OPTIONS ""
                        CUDA_ARCHITECTURES "${SNUG_CUDA_ARCHITECTURES}")
endif()
