# Compiles a target's sources together in few units. Most of the time for a source goes into templates of the standard
# library that its neighbours need too, so this takes a fraction of the time of compiling each alone.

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

# The names that a source declares in unnamed namespaces or as static. It relies on the layout that clang-format gives.
function(tftune_local_names source result)
  file(READ ${source} text)
  # Brackets and semicolons would break CMake's lists, and each ends a name as a parenthesis does.
  string(REGEX REPLACE "(\\[\\[[a-z_:]+\\]\\]|alignas\\([0-9]+\\)) " "" text "\n${text}")
  string(REGEX REPLACE "[][;]" "(" text "${text}")
  string(REGEX MATCHALL "\n(namespace {|}  // namespace\n|[a-zA-Z][^\n(={]*)" heads "${text}")
  set(names)
  set(inside OFF)
  foreach(head IN LISTS heads)
    if(head MATCHES "^\n(}  // )?namespace({| {|\n)$")
      string(COMPARE EQUAL "${CMAKE_MATCH_1}" "" inside)
    elseif(inside OR head MATCHES "^\nstatic ")
      string(REGEX REPLACE "^\ntemplate.*| (final|:) .*" "" head "${head}")
      string(REGEX MATCH "[ *&]([A-Za-z0-9_]+) *$" head "${head}")
      list(APPEND names ${CMAKE_MATCH_1})
    endif()
  endforeach()
  set(${result} ${names} PARENT_SCOPE)
endfunction()

# Adds the sources to the target. Each goes into the first unit in which none of its local names is taken.
function(tftune_add_units target)
  target_sources(${target} PRIVATE ${ARGN})
  if(NOT TFTUNE_UNITS)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  foreach(source IN LISTS ARGN)
    tftune_local_names(${source} names)
    foreach(unit RANGE 1000)
      set(free ${taken_${unit}})
      list(REMOVE_ITEM free "" ${names})
      if("${free}" STREQUAL "${taken_${unit}}")
        list(APPEND taken_${unit} ${names})
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${unit})
        break()
      endif()
    endforeach()
  endforeach()
endfunction()
