# libFuzzer targets for the readers of files and requests. scripts/fuzz.sh builds and runs them.
add_library(snug_fuzz_support STATIC exercise.c protobuf_mutator.c)
target_include_directories(snug_fuzz_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(snug_fuzz_support PUBLIC snug_static)
add_dependencies(snug_fuzz_support snug_test)

add_executable(fuzz_onnx fuzz_onnx.c)
add_executable(fuzz_snug fuzz_snug.c)
add_executable(fuzz_npy fuzz_npy.c ${PROJECT_SOURCE_DIR}/apps/cli/formats/npy.c)
target_include_directories(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/apps/cli)
target_link_libraries(fuzz_npy PRIVATE snug_support_program)

# The server without its sockets.
file(GLOB server_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/apps/server/core/*.c)
foreach(source grpc/methods grpc/schema grpc/tensors grpc/transcode http/decode http/envelope
        http/numbers net/compression)
  list(APPEND server_sources ${PROJECT_SOURCE_DIR}/apps/server/${source}.c)
endforeach()
add_library(snug_fuzz_server STATIC ${server_sources})
target_include_directories(snug_fuzz_server PUBLIC ${PROJECT_SOURCE_DIR}/apps/server)
target_link_libraries(snug_fuzz_server PUBLIC snug_support_program snug_static jansson resolv rt z)
foreach(target fuzz_request fuzz_config fuzz_grpc fuzz_picture)
  add_executable(${target} ${target}.c)
  target_link_libraries(${target} PRIVATE snug_fuzz_server)
endforeach()

target_compile_definitions(fuzz_grpc PRIVATE
                           FUZZ_REPOSITORY="${PROJECT_BINARY_DIR}/seeds/repository")

set(fuzzers fuzz_onnx fuzz_snug fuzz_npy fuzz_request fuzz_config fuzz_grpc fuzz_picture)
foreach(target ${fuzzers})
  target_link_libraries(${target} PRIVATE snug_fuzz_support)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()

add_executable(save_engine save_engine.c)
target_link_libraries(save_engine PRIVATE snug_fuzz_support)

add_custom_target(fuzzers DEPENDS ${fuzzers} save_engine)
