# What keeps the build short: unity builds, ccache, less optimisation for cold code, and precompiled headers.

# A target's sources are one unit, so their local names must differ. Most of the time for a source goes into templates of
# the standard library that its neighbours need too.
set(CMAKE_UNITY_BUILD ${TFTUNE_UNITS})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_program(TFTUNE_CCACHE ccache NO_CMAKE_FIND_ROOT_PATH)
if(TFTUNE_CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these settings, ccache passes over every unit that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_DEPEND=1 ${TFTUNE_CCACHE})
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

# Code is "hot" if it runs in every call of a kernel, and is then fully optimised. All other code is "cold". It gets -O1,
# without the passes that take the longest there and gain the least.
set(costly_passes -fno-inline-functions-called-once -fno-tree-pta -fno-tree-dominator-opts -fno-ivopts -fno-thread-jumps
                  -fno-ipa-modref -fno-tree-bit-ccp -fno-dse)
set(tftune_cold_options "$<$<CONFIG:Release,RelWithDebInfo>:-O1;$<$<CXX_COMPILER_ID:GNU>:${costly_passes}>>")

# GCC would spend a tenth of its time collecting garbage. This way it takes up to 2 GB for a unit.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1500000>)

# The headers of other projects that nearly every unit needs are parsed once for each level of optimisation.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
foreach(level hot cold)
  add_library(tftune_${level}_headers OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
  target_precompile_headers(tftune_${level}_headers PRIVATE ${CMAKE_CURRENT_LIST_DIR}/precompiled.hpp)
  target_compile_options(tftune_${level}_headers PRIVATE ${tftune_${level}_options})
  target_link_libraries(tftune_${level}_headers PRIVATE tftune_common)
endforeach()

# Compiles a target as hot or cold code, with the precompiled headers for that level.
function(tftune_optimise target level)
  target_precompile_headers(${target} REUSE_FROM tftune_${level}_headers)
  # An executable would get -fPIE, with which the compiler passes over the precompiled headers.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC ${tftune_${level}_options})
endfunction()
