# The peers are opened at run time, so this builds without them.
file(GLOB sources CONFIGURE_DEPENDS peers/*.cpp)
add_executable(tftune-peer ${sources})
target_link_libraries(tftune-peer PRIVATE tftune::tune ${CMAKE_DL_LIBS})

add_executable(tftune-slowed slowed.cpp)
target_link_libraries(tftune-slowed PRIVATE tftune::tune)

add_executable(tftune-plan-cache-benchmark plan_cache.cpp)
target_link_libraries(tftune-plan-cache-benchmark PRIVATE tftune::tune)

foreach(name replay sweep)
  add_executable(tftune-${name} search/${name}.cpp)
  target_link_libraries(tftune-${name} PRIVATE tftune::tune)
endforeach()
