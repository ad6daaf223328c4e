find_package(doctest REQUIRED)

# Each NAME_test.cpp holds the doctest suite NAME.
set(TFTUNE_TEST_SUITES "*" CACHE STRING "The doctest suites to build. A list of names leaves out all other tests")
list(TRANSFORM TFTUNE_TEST_SUITES APPEND _test.cpp OUTPUT_VARIABLE patterns)
file(GLOB suite_sources CONFIGURE_DEPENDS ${patterns})
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_executable(tftune-tests main.cpp ${support_sources} ${suite_sources})
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tftune-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tftune-tests PRIVATE tftune_internal doctest::doctest)
# Test bodies gain nothing from optimisation, and compile three times as fast without.
target_compile_options(tftune-tests PRIVATE -O0)
target_precompile_headers(tftune-tests PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.hpp)
# Under Clang, doctest would name cases by their line, and such names clash between the files of a unit.
target_compile_definitions(tftune-tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS
                           DOCTEST_COUNTER=__COUNTER__ TFTUNE_EMULATED=$<BOOL:${CMAKE_CROSSCOMPILING_EMULATOR}>
                           TFTUNE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

# Tests run side by side, and so disturb each other's timing. They stay out of the user's cache.
set(environment TFTUNE_UNDER_LOAD=1 XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)
set(timeout 900)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  set(timeout 3600) # CI gives emulated tests only the time that other steps leave idle.
endif()
set(nothing_ran "test cases: +0 ")
foreach(source IN LISTS suite_sources)
  string(REGEX REPLACE ".*/|_test.cpp$" "" suite ${source})
  add_test(NAME ${suite} COMMAND tftune-tests --test-suite=${suite} "--test-case-exclude=needs *:*")
  set_tests_properties(${suite} PROPERTIES FAIL_REGULAR_EXPRESSION ${nothing_ran} TIMEOUT ${timeout}
                       ENVIRONMENT "${environment}")

  # Cases named "needs SOMETHING: ..." are tests of their own, which are reported as skipped where they cannot run.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(REGEX MATCHALL "\"needs [^:\"]+:" needs "${text}")
  list(REMOVE_DUPLICATES needs)
  list(TRANSFORM needs REPLACE "[\":]" "")
  foreach(need IN LISTS needs)
    string(MAKE_C_IDENTIFIER "${suite} ${need}" name)
    add_test(NAME ${name} COMMAND tftune-tests --test-suite=${suite} "--test-case=${need}:*")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION ${nothing_ran} TIMEOUT ${timeout})
  endforeach()
endforeach()
if(NOT TFTUNE_TEST_SUITES STREQUAL "*")
  return()
endif()

# Small, so that it is quick to build under ThreadSanitizer, and apart, because it replaces operator new.
file(GLOB thread_sources CONFIGURE_DEPENDS threads/*.cpp)
add_executable(tftune-thread-tests ${thread_sources})
target_include_directories(tftune-thread-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tftune-thread-tests PRIVATE tftune::runtime tftune_ops_layer doctest::doctest)
target_compile_options(tftune-thread-tests PRIVATE -O0)
target_compile_definitions(tftune-thread-tests PRIVATE DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN DOCTEST_COUNTER=__COUNTER__)
set_target_properties(tftune-thread-tests PROPERTIES UNITY_BUILD ON)
add_test(NAME threads COMMAND tftune-thread-tests)
set_tests_properties(threads PROPERTIES TIMEOUT 600)

# Tests that put this folder in LD_LIBRARY_PATH see two NVIDIA GPUs, whose clock is made up.
foreach(name cuda nvidia-ml)
  add_library(fake-${name} MODULE support/fake_cuda.c)
  set_target_properties(fake-${name} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.1 C_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake-cuda)
  add_dependencies(tftune-tests fake-${name})
endforeach()

# The command line is tested from outside, by the system's Python, which has the jsonschema package. A module in which
# any test is skipped is reported as skipped.
find_program(TFTUNE_PYTHON python3 HINTS /usr/bin REQUIRED)
function(tftune_add_python_test name source)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET source STEM module)
  add_test(NAME ${name} COMMAND ${TFTUNE_PYTHON} -B -m unittest ${module} WORKING_DIRECTORY ${folder})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "TFTUNE_BUILD=${PROJECT_BINARY_DIR};${environment}" TIMEOUT 600
                       SKIP_REGULAR_EXPRESSION "\nOK \\(skipped")
endfunction()

file(GLOB cli_tests CONFIGURE_DEPENDS cli/test_*.py)
foreach(source IN LISTS cli_tests)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "cli_\\1" name ${source})
  tftune_add_python_test(${name} ${source})
endforeach()

add_test(NAME c_example COMMAND example-linear-layer)
set_tests_properties(c_example PROPERTIES PASS_REGULAR_EXPRESSION "m=8,n=3072,k=768.*result: 386\n")
