find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_executable(tftune ${sources})
tftune_optimise(tftune cold)
target_include_directories(tftune PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tftune PRIVATE tftune_internal CLI11::CLI11)
add_dependencies(tftune tftune-ggml)
# `run` looks for it beside the plug-in.
configure_file(${PROJECT_SOURCE_DIR}/lib/bindings/python/startup/sitecustomize.py
               ${PROJECT_BINARY_DIR}/tftune-startup/sitecustomize.py COPYONLY)
file(RELATIVE_PATH libraries_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(tftune PRIVATE TFTUNE_INSTALLED_LIBRARIES="${libraries_from_program}")
