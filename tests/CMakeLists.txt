find_package(doctest REQUIRED)

# Each NAME_test.cpp holds the doctest suite NAME.
file(GLOB suite_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_executable(tftune-tests main.cpp ${support_sources} ${suite_sources})
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tftune-tests PRIVATE .)
target_link_libraries(tftune-tests PRIVATE tftune::tune doctest::doctest)
# Test bodies gain nothing from optimisation, and compile three times as fast without.
target_compile_options(tftune-tests PRIVATE -O0)
target_compile_definitions(tftune-tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS)

foreach(source IN LISTS suite_sources)
  get_filename_component(suite ${source} NAME_WE)
  string(REGEX REPLACE "_test$" "" suite ${suite})
  add_test(NAME ${suite} COMMAND tftune-tests --test-suite=${suite})
  set_tests_properties(${suite} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 " TIMEOUT 600)
endforeach()
