// Which CPU this is, for the few defaults that depend on more than its extensions and caches.
#pragma once

#include <sstream>

#include "tftune/machine.hpp"

namespace tftune {

enum class CpuVendor { other, amd, intel };

struct CpuIdentity {
  /// Files and callers give the fields as one text, CpuInfo::microarchitecture.
  explicit CpuIdentity(const CpuInfo& cpu) {
    std::istringstream fields(cpu.microarchitecture);
    std::string name;
    std::getline(fields, name, '-') >> family;
    vendor = name == "AuthenticAMD" ? CpuVendor::amd : name == "GenuineIntel" ? CpuVendor::intel : CpuVendor::other;
  }

  CpuVendor vendor;
  int family = 0;
};

}  // namespace tftune
