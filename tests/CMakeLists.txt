find_package(doctest REQUIRED)

# Each NAME_test.cpp holds the doctest suite NAME.
file(GLOB suite_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_executable(tftune-tests main.cpp ${support_sources} ${suite_sources})
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tftune-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tftune-tests PRIVATE tftune::tune doctest::doctest)
# Test bodies gain nothing from optimisation, and compile three times as fast without.
target_compile_options(tftune-tests PRIVATE -O0)
target_compile_definitions(tftune-tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS
                           TFTUNE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

foreach(source IN LISTS suite_sources)
  get_filename_component(suite ${source} NAME_WE)
  string(REGEX REPLACE "_test$" "" suite ${suite})
  add_test(NAME ${suite} COMMAND tftune-tests --test-suite=${suite})
  set_tests_properties(${suite} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 " TIMEOUT 600)
endforeach()

# Small, so that it is quick to build under ThreadSanitizer, and apart, because it replaces operator new.
file(GLOB thread_sources CONFIGURE_DEPENDS threads/*.cpp)
add_executable(tftune-thread-tests ${thread_sources})
set_target_properties(tftune-thread-tests PROPERTIES UNITY_BUILD OFF)
target_include_directories(tftune-thread-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tftune-thread-tests PRIVATE tftune::runtime tftune_internal doctest::doctest)
target_compile_options(tftune-thread-tests PRIVATE -O0)
add_test(NAME threads COMMAND tftune-thread-tests)
set_tests_properties(threads PROPERTIES TIMEOUT 600)

# The command line is tested from outside, by the system's Python, which has the jsonschema package.
find_program(TFTUNE_PYTHON python3 HINTS /usr/bin REQUIRED)
file(GLOB cli_tests CONFIGURE_DEPENDS cli/test_*.py)
foreach(source IN LISTS cli_tests)
  get_filename_component(module ${source} NAME_WE)
  string(REGEX REPLACE "^test_" "cli_" name ${module})
  add_test(NAME ${name} COMMAND ${TFTUNE_PYTHON} -B -m unittest ${module} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/cli)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TFTUNE_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 600)
endforeach()

add_test(NAME c_example COMMAND example-linear-layer)
set_tests_properties(c_example PROPERTIES PASS_REGULAR_EXPRESSION "m=8,n=3072,k=768.*result: 386\n")

# Without the outside data its test cases are skipped within their suites; these make that show in the summary.
foreach(suite indexing machine model)
  add_test(NAME ${suite}_data COMMAND tftune-tests --test-suite=${suite} "--test-case=real *")
  set_tests_properties(${suite}_data PROPERTIES SKIP_REGULAR_EXPRESSION "test cases: +0 ")
endforeach()
