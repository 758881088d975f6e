# What `cmake --install` puts in a prefix. No file names the prefix, so it can be moved.
include(CMakePackageConfigHelpers)

set_target_properties(snug_shared PROPERTIES EXPORT_NAME snug)
install(TARGETS snug_shared EXPORT snug)
install(DIRECTORY include/snug TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
if(shipped_backends)
  install(TARGETS ${shipped_backends} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
if(TARGET snug)
  install(TARGETS snug)
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/snug)
write_basic_package_version_file(${generated}/snug-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(EXPORT snug NAMESPACE snug:: FILE snug-config.cmake DESTINATION ${package_folder})
install(FILES ${generated}/snug-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/snug.pc.in ${generated}/snug.pc @ONLY)
install(FILES ${generated}/snug.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
