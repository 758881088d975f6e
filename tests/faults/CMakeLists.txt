# Fails allocations and file operations by wrapping them at link time, so the product has no hooks.
set(wrapped malloc calloc realloc posix_memalign free mmap mremap munmap mprotect
            pthread_create open close read pread write fstat stat lstat fsync rename unlink
            mkdir realpath fcntl flock utimensat opendir readdir)
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")

add_executable(test_faults test_faults.c faults.c)
target_link_libraries(test_faults PRIVATE snug_test_support)
target_link_options(test_faults PRIVATE ${wrapped})
set_target_properties(test_faults PROPERTIES ENABLE_EXPORTS ON)
target_compile_definitions(test_faults PRIVATE BACKEND_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
add_test(NAME test_faults COMMAND test_faults)

# Each back end is linked a second time, so that its calls reach the test's wrappers too.
foreach(backend snug_test snug_cpu)
  if(TARGET ${backend})
    get_target_property(objects ${backend} SOURCES)
    list(FILTER objects INCLUDE REGEX TARGET_OBJECTS)
    get_target_property(libraries ${backend} LINK_LIBRARIES)
    get_target_property(options ${backend} LINK_OPTIONS)
    list(APPEND options ${wrapped})
    if(backend STREQUAL snug_cpu)
      find_package(OpenMP REQUIRED COMPONENTS C)
    else()
      # The test device's mappings stand for a GPU's page tables, which have hooks of their own.
      list(FILTER options EXCLUDE REGEX "map$|mprotect")
    endif()
    add_library(${backend}_wrapped MODULE $<TARGET_OBJECTS:${backend}> ${objects})
    target_link_libraries(${backend}_wrapped PRIVATE ${libraries})
    target_link_options(${backend}_wrapped PRIVATE ${options})
    set_target_properties(${backend}_wrapped PROPERTIES OUTPUT_NAME ${backend} LINKER_LANGUAGE C
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_dependencies(test_faults ${backend}_wrapped)
  endif()
endforeach()
