# The snug program. It sees the public header alone.
find_library(JANSSON_LIBRARY jansson REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(snug ${sources})
target_include_directories(snug PRIVATE . ..)
target_link_libraries(snug PRIVATE snug_support_program snug_static ${JANSSON_LIBRARY})

get_property(backends GLOBAL PROPERTY SNUG_BACKENDS)
if(backends)
  add_dependencies(snug ${backends})
endif()
