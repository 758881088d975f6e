# What the program, the server and the integrations share. It sees the public header alone. Each
# library is built only for a target that links it, since each needs other system packages.
function(snug_add_support name)
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${name} PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
endfunction()

snug_add_support(snug_support buffer.c devices.c host_pool.c options.c problem.c
                 protobuf.c protocol.c)
target_link_libraries(snug_support PUBLIC Threads::Threads m)

file(GLOB config_sources CONFIGURE_DEPENDS config/*.c)
snug_add_support(snug_support_serving batch.c signature.c unicode.c ${config_sources})
target_link_libraries(snug_support_serving PUBLIC snug_support unistring)

snug_add_support(snug_support_pixels memory.c tensor.c picture/graph.c picture/graph_writer.c
                 picture/options.c picture/picture.c picture/preprocess.c picture/resize.c)
target_link_libraries(snug_support_pixels PUBLIC snug_support)

snug_add_support(snug_support_program files.c measure.c table.c text.c picture/decode.c
                 picture/jpeg.c picture/png.c picture/webp.c)
target_link_libraries(snug_support_program PUBLIC snug_support_serving snug_support_pixels exif jpeg
                                                  png webp webpdemux)

# At -O2, GCC leaves the loops over a row of pixels unvectorised.
if(NOT SNUG_SANITIZE)
  set_source_files_properties(picture/resize.c PROPERTIES COMPILE_OPTIONS -O3)
endif()
