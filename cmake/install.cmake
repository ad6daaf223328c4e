# What `cmake --install` gives, and the two Debian packages that CPack makes of it.
include(CMakePackageConfigHelpers)

set(libraries tftune_runtime tftune_runtime_shared)
if(TFTUNE_BUILD_TOOLS)
  list(APPEND libraries tftune_tune)
  set(programs tftune tftune-ggml tftune-ggml-kernels)
  install(TARGETS tftune COMPONENT program)
  install(TARGETS tftune-ggml tftune-ggml-kernels DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT program)
  install(FILES lib/bindings/python/startup/sitecustomize.py DESTINATION ${CMAKE_INSTALL_LIBDIR}/tftune-startup
          COMPONENT program)
  install(FILES app/completions/tftune.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tftune
          COMPONENT program)
  install(FILES app/completions/tftune.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d COMPONENT program)
  install(FILES app/completions/tftune.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions RENAME _tftune
          COMPONENT program)
endif()
install(DIRECTORY profiles/ DESTINATION ${CMAKE_INSTALL_DATADIR}/tftune/profiles COMPONENT program)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT program)
install(FILES CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT program)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT program)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright COMPONENT program)

# All that installing needs, without the examples and the tests.
add_custom_target(tftune-installed)
add_dependencies(tftune-installed ${libraries} ${programs})

install(TARGETS ${libraries} EXPORT tftune
        LIBRARY COMPONENT program NAMELINK_COMPONENT dev
        ARCHIVE COMPONENT dev
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY lib/include/tftune TYPE INCLUDE COMPONENT dev)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tftune)
install(EXPORT tftune NAMESPACE tftune:: FILE tftune-targets.cmake DESTINATION ${config_folder} COMPONENT dev)
# This file and tftune.pc work only once they are installed, so until then they have names that no search finds.
write_basic_package_version_file(to-install/version COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/to-install/version RENAME tftune-config-version.cmake DESTINATION ${config_folder}
        COMPONENT dev)
install(FILES cmake/tftune-config.cmake DESTINATION ${config_folder} COMPONENT dev)

# Relative paths keep the file right under any prefix.
file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN OpenMP_CXX_LIB_NAMES " -l" openmp_libraries)
configure_file(cmake/tftune.pc.in to-install/pkg-config @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/to-install/pkg-config RENAME tftune.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT dev)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tftune project")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME tftune)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "The executable, the shared library and the measured profiles.")
# The Vulkan loader is opened at run time, and the CPU works without it.
set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS libvulkan1)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SUGGESTS "ccache, linux-perf | linux-tools-generic")
set(CPACK_DEBIAN_DEV_DESCRIPTION "The headers, the static libraries, and files for CMake and pkg-config.")
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "tftune (= ${PROJECT_VERSION}), libfmt-dev, libhwloc-dev, pkg-config")
set(CPACK_DEBIAN_DEV_PACKAGE_SUGGESTS libvulkan-dev)
if(TFTUNE_ONEDNN)
  string(APPEND CPACK_DEBIAN_DEV_PACKAGE_DEPENDS ", libdnnl-dev")
endif()
include(CPack)
