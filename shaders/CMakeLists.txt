# Compiles the GLSL sources of this folder, and embeds them in the runtime library.

# Both are the same for every target, so a cross build uses the host's.
find_program(TFTUNE_GLSLC glslc REQUIRED NO_CMAKE_FIND_ROOT_PATH)
find_path(TFTUNE_VULKAN_HEADERS vulkan/vulkan_raii.hpp HINTS ENV VULKAN_SDK PATHS /usr PATH_SUFFIXES include
          REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# Links to Vulkan's folders alone keep the host's other headers away from a cross compiler.
set(vulkan_include ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${vulkan_include})
foreach(folder vulkan vk_video)
  file(CREATE_LINK ${TFTUNE_VULKAN_HEADERS}/${folder} ${vulkan_include}/${folder} SYMBOLIC)
endforeach()
target_include_directories(tftune_vulkan_layer SYSTEM PUBLIC ${vulkan_include})
set(vulkan_include ${vulkan_include} PARENT_SCOPE)

file(GLOB shader_headers CONFIGURE_DEPENDS include/*)

# Embeds each NAME.comp as NAME followed by the suffix. One run of glslc takes them all, since it is slow to start.
macro(tftune_add_shaders suffix options)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/compiled${suffix})
  file(MAKE_DIRECTORY ${folder})
  set(sources)
  set(outputs)
  foreach(name ${ARGN})
    list(APPEND sources ${CMAKE_CURRENT_SOURCE_DIR}/${name}.comp)
    list(APPEND outputs ${folder}/${name}.comp.spv)
    string(APPEND shader_arrays "const uint32_t ${name}${suffix}[] = {\n#include \"${folder}/${name}.comp.spv\"\n};\n")
    string(APPEND shader_rows "    {\"${name}${suffix}\", ${name}${suffix}},\n")
  endforeach()
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND ${TFTUNE_GLSLC} --target-env=vulkan1.2 -O -Werror -mfmt=num ${options} -I ${CMAKE_CURRENT_SOURCE_DIR}/include
            -c ${sources}
    WORKING_DIRECTORY ${folder}
    DEPENDS ${sources} ${shader_headers}
    COMMENT "Compiling shaders ${options}"
    VERBATIM)
  list(APPEND shader_files ${outputs})
endmacro()

# A module for each type, since a device accepts only modules whose types it has. All else is a specialization constant.
foreach(type f32 f64 i32 i64 u32 u64 u8 u16)
  set(names linear tiled vectorized conflict_free adaptive)
  if(type STREQUAL u16)
    list(APPEND names adam)
  endif()
  tftune_add_shaders(_${type} -DTYPE_${type} ${names})
endforeach()
tftune_add_shaders("" "" adam trial_copy trial_fill trial_find trial_sample)
configure_file(embedded.cpp.in embedded.cpp @ONLY)

add_library(tftune_shaders OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp ${shader_files})
target_link_libraries(tftune_shaders PRIVATE tftune_vulkan_layer)
set(tftune_objects ${tftune_objects} $<TARGET_OBJECTS:tftune_shaders> PARENT_SCOPE)
