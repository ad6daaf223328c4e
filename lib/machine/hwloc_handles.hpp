// Owners of hwloc's objects.
#pragma once

#include <hwloc.h>

#include <memory>

#include "base/fail.hpp"

namespace tftune {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

/// Not loaded yet. hwloc opens its plugins for the first one, and closes them with the last.
inline Topology new_topology() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) fail(ErrorKind::system, "hwloc failed to start");
  return {topology, hwloc_topology_destroy};
}

inline Bitmap new_bitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

}  // namespace tftune
