find_package(CLI11 REQUIRED)

add_executable(tftune)
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
tftune_add_units(tftune ${sources})
tftune_optimise(tftune cold)
target_include_directories(tftune PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tftune PRIVATE tftune_internal CLI11::CLI11)
