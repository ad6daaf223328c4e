find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(tftune ${sources})
target_include_directories(tftune PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tftune PRIVATE tftune::tune CLI11::CLI11)
# Nothing here is timed, and CLI11 takes minutes to optimise.
target_compile_options(tftune PRIVATE -O0)
# Of a template's copies the linker keeps the first. The libraries' must come before the unoptimised ones from here.
target_link_options(tftune PRIVATE LINKER:--whole-archive $<TARGET_FILE:tftune_runtime> $<TARGET_FILE:tftune_tune>
                    LINKER:--no-whole-archive)
set_target_properties(tftune PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
