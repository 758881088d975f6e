# The package snugrt. The build leaves it whole in python/snugrt, so that it can be copied anywhere.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${CMAKE_CURRENT_BINARY_DIR}/snugrt)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(snugrt_native MODULE ${native_sources})
target_include_directories(snugrt_native SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_definitions(snugrt_native PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(snugrt_native PRIVATE snug_static)
target_link_options(snugrt_native PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(snugrt_native PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package})

# Copies `source` into the package as `name`, and adds the copy to the list `copies`.
function(snug_copy_to_package source name dependency)
  add_custom_command(OUTPUT ${package}/${name} DEPENDS ${dependency} VERBATIM
                     COMMAND ${CMAKE_COMMAND} -E rm -f ${package}/${name}
                     COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${name})
  set(copies ${copies} ${package}/${name} PARENT_SCOPE)
endfunction()

file(GLOB python_sources CONFIGURE_DEPENDS snugrt/*.py snugrt/*.pyi snugrt/py.typed)
foreach(source ${python_sources})
  cmake_path(GET source FILENAME name)
  snug_copy_to_package(${source} ${name} ${source})
endforeach()

get_property(backends GLOBAL PROPERTY SNUG_BACKENDS)
foreach(backend ${backends})
  snug_copy_to_package($<TARGET_FILE:${backend}> lib${backend}.so ${backend})
endforeach()
add_custom_target(snugrt ALL DEPENDS snugrt_native ${copies})

install(TARGETS snugrt_native ${backends} DESTINATION snugrt COMPONENT python EXCLUDE_FROM_ALL)
