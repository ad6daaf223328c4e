# In an op's folder, tunable*.cpp belongs to the tuner and *kernels.cpp is compiled once for each kernel ISA.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     machine/*.cpp core/*.cpp profile/*.cpp vulkan/*.cpp ops/*.cpp c/*.cpp tune/*.cpp)
list(FILTER runtime_sources EXCLUDE REGEX "^vulkan/driver/")
set(tuner_pattern "^tune/|/tunable[^/]*$")
set(tune_sources ${runtime_sources})
list(FILTER tune_sources INCLUDE REGEX ${tuner_pattern})
list(FILTER runtime_sources EXCLUDE REGEX ${tuner_pattern})

# What the library's own sources, the executable and the tests compile against. Users see include/ only.
add_library(tftune_internal INTERFACE)
target_include_directories(tftune_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR} include)
target_include_directories(tftune_internal SYSTEM INTERFACE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(tftune_internal INTERFACE fmt::fmt nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(kernel_isas portable neon)
  set(highway_targets HWY_SCALAR HWY_NEON)
else()
  set(kernel_isas portable avx2 avx512)
  set(highway_targets HWY_SCALAR HWY_AVX2 HWY_AVX3)
endif()

function(tftune_add_library name)
  set(plain_sources ${ARGN})
  set(kernel_sources ${ARGN})
  list(FILTER plain_sources EXCLUDE REGEX "kernels\\.cpp$")
  list(FILTER kernel_sources INCLUDE REGEX "kernels\\.cpp$")
  add_library(tftune_${name} STATIC ${plain_sources})
  add_library(tftune::${name} ALIAS tftune_${name})
  set_target_properties(tftune_${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(tftune_${name} PRIVATE $<BUILD_INTERFACE:tftune_internal> fmt::fmt OpenMP::OpenMP_CXX)
  foreach(isa target IN ZIP_LISTS kernel_isas highway_targets)
    set(objects tftune_${name}_${isa})
    add_library(${objects} OBJECT ${kernel_sources})
    set_target_properties(${objects} PROPERTIES UNITY_BUILD OFF)
    target_link_libraries(${objects} PRIVATE tftune_internal)
    # Highway's assertions would need its library, of which only the headers are used.
    target_compile_definitions(${objects} PRIVATE TFTUNE_ISA=${isa} TFTUNE_HWY_TARGET=${target} HWY_IS_DEBUG_BUILD=0)
    # Kernels fuse a multiply and an add only where they say so, which keeps every variant's bits the same.
    target_compile_options(${objects} PRIVATE -ffp-contract=off -fno-math-errno $<$<NOT:$<CONFIG:Debug>>:-O3>)
    target_sources(tftune_${name} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endfunction()

tftune_add_library(runtime ${runtime_sources})
set_target_properties(tftune_runtime PROPERTIES OUTPUT_NAME tftune)
target_include_directories(tftune_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(tftune_runtime PUBLIC cxx_std_20)
target_link_libraries(tftune_runtime PRIVATE PkgConfig::hwloc)
target_compile_definitions(tftune_runtime PRIVATE TFTUNE_VERSION="${PROJECT_VERSION}"
                           TFTUNE_INSTALLED_PROFILES="${CMAKE_INSTALL_FULL_DATADIR}/tftune/profiles")

# The same objects as a shared library. CMake wants a source file for it.
file(GENERATE OUTPUT shared.cpp CONTENT "")
add_library(tftune_runtime_shared SHARED ${CMAKE_CURRENT_BINARY_DIR}/shared.cpp)
add_library(tftune::runtime_shared ALIAS tftune_runtime_shared)
set_target_properties(tftune_runtime_shared PROPERTIES OUTPUT_NAME tftune EXPORT_NAME runtime_shared UNITY_BUILD OFF
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT TFTUNE_INSTALL OR SKBUILD)
  set_target_properties(tftune_runtime_shared PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
target_link_libraries(tftune_runtime_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,tftune_runtime>)
target_link_options(tftune_runtime_shared PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(tftune_runtime_shared
                           INTERFACE $<BUILD_INTERFACE:$<TARGET_PROPERTY:tftune_runtime,INTERFACE_INCLUDE_DIRECTORIES>>)
target_compile_features(tftune_runtime_shared PUBLIC cxx_std_20)

tftune_add_library(tune ${tune_sources})
target_link_libraries(tftune_tune PUBLIC tftune_runtime $<BUILD_INTERFACE:tftune_internal>)
if(NOT TFTUNE_BUILD_TOOLS)
  foreach(isa IN LISTS kernel_isas)
    set_target_properties(tftune_tune tftune_tune_${isa} PROPERTIES EXCLUDE_FROM_ALL ON)
  endforeach()
endif()

# oneDNN supplies the convolutions, norms and pooling whose layouts the tuner ranks.
if(TFTUNE_ONEDNN)
  find_path(TFTUNE_ONEDNN_INCLUDE oneapi/dnnl/dnnl.hpp REQUIRED)
  find_library(TFTUNE_ONEDNN_LIBRARY dnnl REQUIRED)
  target_include_directories(tftune_tune SYSTEM PRIVATE ${TFTUNE_ONEDNN_INCLUDE})
  target_link_libraries(tftune_tune PRIVATE ${TFTUNE_ONEDNN_LIBRARY})
  target_compile_definitions(tftune_tune PUBLIC TFTUNE_ONEDNN)
endif()

if(TFTUNE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
