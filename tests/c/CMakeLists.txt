# Each test_*.c is a cmocka program linked with the static library and with support/.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(snug_test_support STATIC ${support_sources})
target_include_directories(snug_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(snug_test_support PUBLIC snug_static ${CMOCKA_LIBRARY} Threads::Threads m)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE snug_test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT SNUG_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
endforeach()
target_compile_definitions(test_operator_page PRIVATE SNUG_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# NVRTC needs no GPU, so the generated kernels can be compiled wherever the back end is built.
if(TARGET snug_cuda)
  set(sources device/driver.c device/loader.c pointwise/cubin.c pointwise/source.c)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/backend/cuda/)
  add_executable(test_generated_source cuda/test_generated_source.c ${sources})
  target_include_directories(test_generated_source SYSTEM PRIVATE
                             $<TARGET_PROPERTY:snug_cuda,INCLUDE_DIRECTORIES>)
  target_compile_definitions(test_generated_source PRIVATE
                             $<TARGET_PROPERTY:snug_cuda,COMPILE_DEFINITIONS>)
  target_link_libraries(test_generated_source PRIVATE snug_test_support ${CMAKE_DL_LIBS})
  add_test(NAME test_generated_source COMMAND test_generated_source)
endif()
