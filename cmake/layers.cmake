# Makes each layer of docs/reference/architecture.md a target. A layer's include path holds the public headers, and links to its
# own headers and to those of the layers that it uses. Including any other header fails the build.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(kernel_isas portable neon)
  set(highway_targets HWY_SCALAR HWY_NEON)
else()
  set(kernel_isas portable avx2 avx512)
  set(highway_targets HWY_SCALAR HWY_AVX2 HWY_AVX3)
endif()

# tftune_add_layer(NAME hot|cold FOLDERS pattern... [USES layer...]) adds the object library tftune_NAME_layer, and
# appends its objects to tftune_objects. A subfolder named kernels is compiled once for each kernel ISA.
function(tftune_add_layer name level)
  cmake_parse_arguments(PARSE_ARGV 2 layer "" "" "FOLDERS;USES")
  list(TRANSFORM layer_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(TRANSFORM layer_FOLDERS APPEND /kernels/*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB kernels CONFIGURE_DEPENDS ${patterns})
  list(TRANSFORM layer_FOLDERS APPEND /*.hpp OUTPUT_VARIABLE patterns)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})

  set(visible ${CMAKE_CURRENT_BINARY_DIR}/layers/${name})
  file(REMOVE_RECURSE ${visible})
  foreach(header IN LISTS headers)
    cmake_path(GET header PARENT_PATH folder)
    file(MAKE_DIRECTORY ${visible}/${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${header} ${visible}/${header} SYMBOLIC)
  endforeach()

  set(target tftune_${name}_layer)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${sources})
  tftune_optimise(${target} ${level})
  target_include_directories(${target} PUBLIC ${visible})
  list(TRANSFORM layer_USES REPLACE ".+" "tftune_\\0_layer")
  target_link_libraries(${target} PUBLIC tftune_common ${layer_USES})
  list(APPEND tftune_objects $<TARGET_OBJECTS:${target}>)

  # Kernels use no precompiled header: GCC would compile them with that header's options instead of their own.
  foreach(isa highway IN ZIP_LISTS kernel_isas highway_targets)
    if(kernels)
      set(objects tftune_${name}_${isa})
      add_library(${objects} OBJECT EXCLUDE_FROM_ALL ${kernels})
      target_link_libraries(${objects} PRIVATE ${target})
      target_include_directories(${objects} SYSTEM PRIVATE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
      # Highway's assertions would need its library, of which only the headers are used.
      target_compile_definitions(${objects} PRIVATE TFTUNE_ISA=${isa} TFTUNE_HWY_TARGET=${highway} HWY_IS_DEBUG_BUILD=0)
      # Kernels fuse a multiply and an add only where they say so, which keeps every variant's bits the same.
      target_compile_options(${objects} PRIVATE -ffp-contract=off -fno-math-errno $<$<NOT:$<CONFIG:Debug>>:-O3>)
      list(APPEND tftune_objects $<TARGET_OBJECTS:${objects}>)
    endif()
  endforeach()
  set(tftune_objects ${tftune_objects} PARENT_SCOPE)
endfunction()
