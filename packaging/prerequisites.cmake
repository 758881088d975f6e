# Names every missing system package in one message, before a search stops at the first of them.
include(CheckIncludeFiles)
set(missing "")

# A header counts if CMake's search or the compiler finds it. Only a find is kept in the cache.
function(snug_require package header variable)
  find_path(${variable} ${header})
  if(NOT ${variable})
    set(CMAKE_REQUIRED_QUIET ON)
    unset(SNUG_HAS_HEADER CACHE)
    check_include_files("stdio.h;${header}" SNUG_HAS_HEADER)
    if(NOT SNUG_HAS_HEADER)
      set(missing "${missing} ${package}" PARENT_SCOPE)
    endif()
  endif()
endfunction()

snug_require(libxxhash-dev xxhash.h XXHASH_INCLUDE_DIR)
if(SNUG_CLI OR SNUG_TRITON)
  snug_require(libjansson-dev jansson.h JANSSON_INCLUDE_DIR)
endif()
if(SNUG_CLI)
  snug_require(libexif-dev libexif/exif-data.h EXIF_INCLUDE_DIR)
  snug_require(libjpeg-dev jpeglib.h JPEG_INCLUDE_DIR)
  snug_require(libmicrohttpd-dev microhttpd.h MICROHTTPD_INCLUDE_DIR)
  snug_require(libpng-dev png.h PNG_PNG_INCLUDE_DIR)
  snug_require(zlib1g-dev zlib.h ZLIB_INCLUDE_DIR)
endif()
if(SNUG_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
  if(NOT Python_Development.Module_FOUND)
    string(APPEND missing " python3-dev")
  endif()
endif()

# oneDNN may be absent where CUDA is there, so it joins a list but starts one only if asked for.
if(SNUG_CPU AND (missing OR NOT SNUG_CPU STREQUAL "AUTO"))
  snug_require(libdnnl-dev oneapi/dnnl/dnnl.h DNNL_INCLUDE_DIR)
endif()

if(missing)
  message(FATAL_ERROR "Snug needs system packages that are missing. On Debian or Ubuntu:\n"
                      "  sudo apt-get install${missing}\n")
endif()
