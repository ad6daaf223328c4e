find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(tftune-python NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK ${native_sources})
target_link_libraries(tftune-python PRIVATE tftune::tune)
# The module keeps its copy of the library to itself, whatever other copy the process loads.
target_link_options(tftune-python PRIVATE LINKER:--exclude-libs,ALL)

# nanobind's own sources are not ours to lint.
get_directory_property(nanobind_targets BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM nanobind_targets tftune-python)
set_target_properties(${nanobind_targets} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# The module is a package's __init__, one folder down, because the library looks for profiles in ../share.
set_target_properties(tftune-python PROPERTIES OUTPUT_NAME __init__
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/tftune/_native)

# With links to the sources, the build folder's python/ can be imported as it is.
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tftune/*.py)
foreach(source IN LISTS package_files)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${PROJECT_BINARY_DIR}/python/${source} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS tftune-python LIBRARY DESTINATION tftune/_native)
  install(TARGETS tftune-ggml tftune-ggml-kernels LIBRARY DESTINATION tftune/lib)
  install(FILES startup/sitecustomize.py DESTINATION tftune/lib/tftune-startup)
  install(PROGRAMS $<TARGET_FILE:tftune> DESTINATION ${SKBUILD_SCRIPTS_DIR})
  foreach(prefix tftune ${SKBUILD_DATA_DIR})
    install(DIRECTORY ${PROJECT_SOURCE_DIR}/profiles DESTINATION ${prefix}/share/tftune)
  endforeach()
endif()
