# A user's project. With TFTUNE_GIT it builds tftune from that repository, and else it finds an installed one.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(TFTUNE_GIT)
  include(FetchContent)
  FetchContent_Declare(tftune GIT_REPOSITORY ${TFTUNE_GIT} GIT_TAG ${TFTUNE_COMMIT})
  FetchContent_MakeAvailable(tftune)
else()
  find_package(tftune 0.1 REQUIRED)
endif()

foreach(library runtime runtime_shared)
  add_executable(with_${library} main.cpp)
  target_link_libraries(with_${library} PRIVATE tftune::${library})
endforeach()
