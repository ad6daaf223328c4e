# The layers, from the bottom up, and the three libraries that users link.
file(GLOB op_folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ops/*)
list(FILTER op_folders EXCLUDE REGEX "\\.|^ops/tune$")

# Makes a static library of the layers that were added since the last one.
macro(tftune_add_library name)
  add_library(tftune_${name} STATIC ${tftune_objects})
  add_library(tftune::${name} ALIAS tftune_${name})
  set_target_properties(tftune_${name} PROPERTIES EXPORT_NAME ${name} LINKER_LANGUAGE CXX)
  target_link_libraries(tftune_${name} PRIVATE fmt::fmt OpenMP::OpenMP_CXX)
  set(tftune_objects)
endmacro()

tftune_add_layer(base hot FOLDERS base)
tftune_add_layer(machine cold FOLDERS machine USES base)
tftune_add_layer(problem cold FOLDERS problem USES machine)
tftune_add_layer(profile cold FOLDERS profile USES problem)
tftune_add_layer(vulkan cold FOLDERS vulkan vulkan/driver USES problem)
tftune_add_layer(runtime hot FOLDERS runtime USES profile vulkan)
tftune_add_layer(ops hot FOLDERS ops ${op_folders} ops/matmul/families ops/matmul/formats USES runtime)
tftune_add_layer(c cold FOLDERS bindings/c)
add_subdirectory(../shaders shaders)
target_link_libraries(tftune_machine_layer PRIVATE PkgConfig::hwloc)
target_compile_definitions(tftune_profile_layer PRIVATE TFTUNE_INSTALLED_PROFILES="${CMAKE_INSTALL_FULL_DATADIR}/tftune/profiles")
target_compile_definitions(tftune_runtime_layer PRIVATE TFTUNE_VERSION="${PROJECT_VERSION}")

tftune_add_library(runtime)
set_target_properties(tftune_runtime PROPERTIES OUTPUT_NAME tftune)
target_include_directories(tftune_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(tftune_runtime SYSTEM PUBLIC $<BUILD_INTERFACE:${vulkan_include}>)
target_compile_features(tftune_runtime PUBLIC cxx_std_20)
target_link_libraries(tftune_runtime PRIVATE PkgConfig::hwloc ${CMAKE_DL_LIBS})

# The same objects as a shared library. CMake wants a source file for it.
add_library(tftune_runtime_shared SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
add_library(tftune::runtime_shared ALIAS tftune_runtime_shared)
set_target_properties(tftune_runtime_shared PROPERTIES OUTPUT_NAME tftune EXPORT_NAME runtime_shared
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

if(TFTUNE_BUILD_TOOLS)
  tftune_add_layer(ggml hot FOLDERS bindings/ggml)
  add_subdirectory(bindings/ggml)
  set(tftune_objects)
endif()

tftune_add_layer(tune cold FOLDERS tune/* USES ops)
tftune_add_layer(tunables cold FOLDERS ops/tune ops/*/tune USES tune)

tftune_add_library(tune)
target_link_libraries(tftune_tune PUBLIC tftune_runtime)
if(NOT TFTUNE_BUILD_TOOLS)
  set_target_properties(tftune_tune PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# oneDNN supplies the convolutions, norms and pooling whose layouts the tuner ranks.
if(TFTUNE_ONEDNN)
  find_path(TFTUNE_ONEDNN_INCLUDE oneapi/dnnl/dnnl.hpp REQUIRED)
  find_library(TFTUNE_ONEDNN_LIBRARY dnnl REQUIRED)
  target_include_directories(tftune_tune_layer SYSTEM PRIVATE ${TFTUNE_ONEDNN_INCLUDE})
  target_compile_definitions(tftune_tune_layer PUBLIC TFTUNE_ONEDNN)
  target_link_libraries(tftune_tune PRIVATE ${TFTUNE_ONEDNN_LIBRARY})
endif()

tftune_add_layer(gate cold FOLDERS gate gate/* USES tunables)
file(GLOB scripts CONFIGURE_DEPENDS gate/*/*.py)
foreach(script IN LISTS scripts)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  cmake_path(GET script STEM name)
  file(READ ${script} text)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"python(@text@)python\"" @ONLY)
endforeach()
target_include_directories(tftune_gate_layer PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)

# For the executable, the tests and the benchmarks: the gate and the tuner, with the headers of every layer.
tftune_add_library(internal)
set_target_properties(tftune_internal PROPERTIES EXCLUDE_FROM_ALL ON)
target_link_libraries(tftune_internal PUBLIC tftune_tune INTERFACE tftune_gate_layer)

if(TFTUNE_BUILD_PYTHON)
  add_subdirectory(bindings/python)
endif()
