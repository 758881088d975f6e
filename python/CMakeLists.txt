# The package snugrt. The build leaves it whole in python/snugrt, so that it can be copied anywhere.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${CMAKE_CURRENT_BINARY_DIR}/snugrt)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(snugrt_native MODULE ${native_sources})
target_include_directories(snugrt_native SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_definitions(snugrt_native PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(snugrt_native PRIVATE snug_support_pixels snug_shared)
# The package's own copy of the library comes before any on LD_LIBRARY_PATH.
target_link_options(snugrt_native PRIVATE -Wl,--disable-new-dtags)
set_target_properties(snugrt_native PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN
                      BUILD_WITH_INSTALL_RPATH ON)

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

# A wheel holds no links, so the library goes by the one name that is looked up.
set(library libsnug.so.${PROJECT_VERSION_MAJOR})
snug_copy_to_package($<TARGET_FILE:snug_shared> ${library} snug_shared)

# Integrations join the package through the global property SNUG_PACKAGED.
get_property(backends GLOBAL PROPERTY SNUG_BACKENDS)
get_property(integrations GLOBAL PROPERTY SNUG_PACKAGED)
foreach(module ${backends} ${integrations})
  get_target_property(name ${module} OUTPUT_NAME)
  if(NOT name)
    set(name ${module})
  endif()
  snug_copy_to_package($<TARGET_FILE:${module}> lib${name}.so ${module})
endforeach()

if(TARGET snug)
  set(program snug)
  snug_copy_to_package($<TARGET_FILE:snug> snug snug)
endif()
add_custom_target(snugrt ALL DEPENDS snugrt_native ${copies})

set(where DESTINATION snugrt COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS snugrt_native ${program} ${shipped_backends} ${integrations} ${where})
install(PROGRAMS ${package}/${library} ${where})
