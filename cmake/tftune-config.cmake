# Defines tftune::runtime (static), tftune::runtime_shared, and tftune::tune for programs that tune their own kernels.
include(CMakeFindDependencyMacro)

find_dependency(fmt)
find_dependency(OpenMP COMPONENTS CXX)
find_dependency(PkgConfig)
pkg_check_modules(hwloc REQUIRED QUIET IMPORTED_TARGET hwloc>=2.4)

include(${CMAKE_CURRENT_LIST_DIR}/tftune-targets.cmake)
