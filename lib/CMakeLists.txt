# In an op's folder, tunable*.cpp belongs to the tuner and *kernels.cpp is compiled once for each kernel ISA.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ops/ops.def)
file(STRINGS ops/ops.def op_patterns REGEX "^TFTUNE_OP")
list(TRANSFORM op_patterns REPLACE "TFTUNE_OP\\((.*)\\)" "ops/\\1/*.cpp")
file(GLOB runtime_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     machine/*.cpp core/*.cpp profile/*.cpp vulkan/*.cpp ops/*.cpp ${op_patterns} tune/*.cpp tune/model/*.cpp)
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
  target_link_libraries(tftune_${name} PRIVATE tftune_internal)
  foreach(isa target IN ZIP_LISTS kernel_isas highway_targets)
    set(objects tftune_${name}_${isa})
    add_library(${objects} OBJECT ${kernel_sources})
    set_target_properties(${objects} PROPERTIES UNITY_BUILD OFF)
    target_link_libraries(${objects} PRIVATE tftune_internal)
    target_compile_definitions(${objects} PRIVATE TFTUNE_ISA=${isa} TFTUNE_HWY_TARGET=${target})
    # Kernels fuse a multiply and an add only where they say so, which keeps every variant's bits the same.
    target_compile_options(${objects} PRIVATE -ffp-contract=off -fno-math-errno $<$<CONFIG:Release>:-O3>)
    target_sources(tftune_${name} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endfunction()

tftune_add_library(runtime ${runtime_sources})
target_include_directories(tftune_runtime PUBLIC include)
target_compile_features(tftune_runtime PUBLIC cxx_std_20)
target_link_libraries(tftune_runtime PRIVATE PkgConfig::hwloc)
target_compile_definitions(tftune_runtime PRIVATE TFTUNE_VERSION="${PROJECT_VERSION}"
                           TFTUNE_INSTALLED_PROFILES="${CMAKE_INSTALL_FULL_DATADIR}/tftune/profiles")

tftune_add_library(tune ${tune_sources})
target_link_libraries(tftune_tune PUBLIC tftune_runtime tftune_internal)
