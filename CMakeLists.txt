cmake_minimum_required(VERSION 3.25)
project(tftune VERSION 0.3.0 DESCRIPTION "A kernel autotuner and the library that reads its profiles" LANGUAGES C CXX)

option(TFTUNE_BUILD_TOOLS "Build the executable and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TFTUNE_INSTALL "Add the rules for installing and packaging" ${PROJECT_IS_TOP_LEVEL})
option(TFTUNE_BUILD_TESTS "Build the tests" OFF)
option(TFTUNE_BUILD_PYTHON "Build the Python package's extension module" OFF)
option(TFTUNE_ONEDNN "Rank the layouts of convolutions, norms and pooling with oneDNN's kernels" OFF)
option(TFTUNE_UNITS "Compile each layer as one unit; turn it off for quick rebuilds while editing" ON)
option(TFTUNE_WERROR "Treat warnings as errors" OFF)
set(TFTUNE_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The public headers mark what the shared library exports.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
include(GNUInstallDirs)

add_compile_options(-Wall -Wextra -fno-semantic-interposition $<$<BOOL:${TFTUNE_WERROR}>:-Werror>)
if(TFTUNE_SANITIZE)
  add_compile_options(-fsanitize=${TFTUNE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TFTUNE_SANITIZE})
endif()

find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(hwy 1.0.3 REQUIRED)
find_package(OpenMP REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.4)

add_library(tftune_common INTERFACE)
target_include_directories(tftune_common INTERFACE lib/include)
target_link_libraries(tftune_common INTERFACE fmt::fmt nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

# Checking format strings at compile time is slow in older versions of fmt, and is left to builds for development.
if(fmt_VERSION VERSION_LESS 11 AND NOT TFTUNE_WERROR)
  target_compile_definitions(tftune_common INTERFACE FMT_CONSTEVAL=)
endif()

include(cmake/speed.cmake)
include(cmake/layers.cmake)
add_subdirectory(lib)

if(TFTUNE_BUILD_TOOLS)
  add_subdirectory(app)
  add_subdirectory(examples)
endif()

if(TFTUNE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()

# A wheel holds the Python package alone.
if(TFTUNE_INSTALL AND NOT SKBUILD)
  include(cmake/install.cmake)
endif()
