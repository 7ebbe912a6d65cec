include(CMakePackageConfigHelpers)

# A parent project can export a library that links plankey only if plankey's targets are in an export
# set. So a subproject has these rules even without PLANKEY_INSTALL, where a plain install skips them.
set(when "")
if(NOT PLANKEY_INSTALL)
  set(when COMPONENT plankey EXCLUDE_FROM_ALL)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/plankey)
install(TARGETS plankey_shared plankey_static EXPORT plankey LIBRARY ${when} ARCHIVE ${when})
install(DIRECTORY include/plankey TYPE INCLUDE ${when})
install(EXPORT plankey NAMESPACE plankey:: FILE plankeyConfig.cmake DESTINATION ${package_dir}
        ${when})
export(EXPORT plankey NAMESPACE plankey:: FILE ${PROJECT_BINARY_DIR}/plankeyConfig.cmake)

# Every release keeps the interface of all earlier ones.
write_basic_package_version_file(plankeyConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/plankeyConfigVersion.cmake DESTINATION ${package_dir} ${when})

# Paths are relative to the .pc file, so that `cmake --install --prefix` and moved trees work.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN plankey_link_flags " " pc_private)
configure_file(src/cmake/plankey.pc.in plankey.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/plankey.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig ${when})

if(PLANKEY_CLI AND PLANKEY_INSTALL)
  install(TARGETS plankey_cli)
  install(FILES docs/plankey.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
