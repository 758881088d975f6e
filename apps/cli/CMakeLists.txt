# The snug program. It sees the public header alone.
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
find_library(JANSSON_LIBRARY jansson REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c ../support/*.c)
add_executable(snug ${sources})
target_include_directories(snug PRIVATE . ..)
target_link_libraries(snug PRIVATE snug_static JPEG::JPEG PNG::PNG ${EXIF_LIBRARY}
                                   ${JANSSON_LIBRARY} Threads::Threads m)

get_property(backends GLOBAL PROPERTY SNUG_BACKENDS)
if(backends)
  add_dependencies(snug ${backends})
endif()
