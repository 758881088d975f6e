# The C example, run as a test against the shared library. It must print exactly these results.
add_executable(example_dense dense.c)
target_link_libraries(example_dense PRIVATE snug_shared)
add_test(NAME example_dense COMMAND example_dense ${CMAKE_CURRENT_SOURCE_DIR}/dense.onnx)
set_tests_properties(example_dense PROPERTIES
                     PASS_REGULAR_EXPRESSION "^\\(6, 2\\)\n\\(6, 2\\)\\(15, 0\\)\\(0, 3\\)\n$")
