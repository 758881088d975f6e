# The server, which is part of the snug program.
find_package(ZLIB REQUIRED)
find_library(MICROHTTPD_LIBRARY microhttpd REQUIRED)
find_path(MICROHTTPD_INCLUDE_DIR microhttpd.h REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(snug_server OBJECT ${sources})
target_include_directories(snug_server PRIVATE . .. ${MICROHTTPD_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(snug_server PUBLIC snug_support_program snug_static ${MICROHTTPD_LIBRARY}
                                         ZLIB::ZLIB nghttp2 resolv rt ${CMAKE_DL_LIBS})
target_link_libraries(snug PRIVATE snug_server)

# The status page goes into the program as a list of bytes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS http/status.html)
file(READ http/status.html page HEX)
string(REGEX REPLACE "(..)" "0x\\1," page "${page}")
file(CONFIGURE OUTPUT status_page.inc CONTENT "${page}\n")
target_include_directories(snug_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
