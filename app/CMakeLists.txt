find_package(CLI11 REQUIRED)

add_executable(tftune)
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
tftune_add_units(tftune ${sources})
tftune_use_precompiled_headers(tftune)
target_compile_options(tftune PRIVATE ${tftune_light_optimisation})
target_include_directories(tftune PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tftune PRIVATE tftune_internal CLI11::CLI11)
