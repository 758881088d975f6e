# libFuzzer targets for the readers of files. scripts/fuzz.sh builds and runs them.
add_library(snug_fuzz_support STATIC exercise.c protobuf_mutator.c)
target_include_directories(snug_fuzz_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(snug_fuzz_support PUBLIC snug_static)
add_dependencies(snug_fuzz_support snug_test)

set(cli_sources formats/npy.c support/failure.c support/memory.c support/tensor.c)
list(TRANSFORM cli_sources PREPEND ${PROJECT_SOURCE_DIR}/apps/cli/)

add_executable(fuzz_onnx fuzz_onnx.c)
add_executable(fuzz_snug fuzz_snug.c)
add_executable(fuzz_npy fuzz_npy.c ${cli_sources})
target_include_directories(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/apps/cli)
foreach(target fuzz_onnx fuzz_snug fuzz_npy)
  target_link_libraries(${target} PRIVATE snug_fuzz_support)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()

add_executable(save_engine save_engine.c)
target_link_libraries(save_engine PRIVATE snug_fuzz_support)

add_custom_target(fuzzers DEPENDS fuzz_onnx fuzz_snug fuzz_npy save_engine)
