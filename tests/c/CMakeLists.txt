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
endforeach()
