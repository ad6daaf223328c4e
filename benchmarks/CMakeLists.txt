function(tftune_add_benchmark name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(tftune-${name} ${sources})
  tftune_optimise(tftune-${name} hot)
  target_link_libraries(tftune-${name} PRIVATE tftune_internal ${CMAKE_DL_LIBS})
endfunction()

# The peers are opened at run time, so this builds without them.
tftune_add_benchmark(peer peers/*.cpp)
tftune_add_benchmark(slowed slowed.cpp)
tftune_add_benchmark(plan-cache-benchmark plan_cache.cpp)
tftune_add_benchmark(replay search/replay.cpp)
tftune_add_benchmark(sweep search/sweep.cpp)

# The gate's scripts compile these two suites as a user would. As targets, they are linted too.
find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_library(gated-suites OBJECT EXCLUDE_FROM_ALL gate/suite.cpp ../tests/suites/suite.cpp)
  set_target_properties(gated-suites PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(gated-suites PRIVATE benchmark::benchmark)
endif()
