# The plug-in for ggml is two files that lie side by side. hook.c says why.
add_library(tftune-ggml-kernels MODULE ${tftune_objects})
target_link_libraries(tftune-ggml-kernels PRIVATE tftune_runtime)
target_link_options(tftune-ggml-kernels PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_library(tftune-ggml MODULE hook.c address_space.c python_path.c relaunch.c strict.c)
add_dependencies(tftune-ggml tftune-ggml-kernels)
target_compile_definitions(tftune-ggml PRIVATE TFTUNE_PLUGIN_FILE="$<TARGET_FILE_NAME:tftune-ggml-kernels>")
target_link_libraries(tftune-ggml PRIVATE ${CMAKE_DL_LIBS})
# A sanitizer's runtime would have to be preloaded in front of it, into every process.
target_compile_options(tftune-ggml PRIVATE -fno-sanitize=all)
target_link_options(tftune-ggml PRIVATE -fno-sanitize=all)

set_target_properties(tftune-ggml tftune-ggml-kernels PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
