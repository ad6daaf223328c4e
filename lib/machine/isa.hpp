// A CPU has many extensions (CpuInfo::isa); the kernels come in only a few builds, the kernel ISAs.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "tftune/machine.hpp"

namespace tftune {

enum class Isa { portable, neon, avx2, avx512 };
inline constexpr std::array every_isa{Isa::portable, Isa::neon, Isa::avx2, Isa::avx512};

std::string to_string(Isa isa);
bool is_isa(std::string_view name);
Isa parse_isa(std::string_view name);

/// The extensions that both this CPU and its operating system support.
std::vector<std::string> detect_extensions();

/// The extensions that kernels of this ISA need.
const std::vector<std::string>& required_extensions(Isa isa);

bool has_extension(const CpuInfo& cpu, std::string_view extension);

/// The widest ISA whose extensions the CPU has.
Isa kernel_isa(const CpuInfo& cpu);

/// Removes extensions until kernel_isa(cpu) is no wider than `isa`.
void limit_isa(CpuInfo& cpu, Isa isa);

/// Floats in one vector.
constexpr int float_lanes(Isa isa) { return isa == Isa::avx512 ? 16 : isa == Isa::avx2 ? 8 : isa == Isa::neon ? 4 : 1; }
constexpr int vector_registers(Isa isa) { return isa == Isa::avx512 || isa == Isa::neon ? 32 : 16; }

/// Calls the template lambda `pick` with the ISA as its template argument, as in
/// `with_isa(isa, []<Isa isa>() { return &permute_kernels<isa>(); })`.
template <class Pick>
auto with_isa(Isa isa, const Pick& pick) {
#if defined(__x86_64__)
  if (isa == Isa::avx512) return pick.template operator()<Isa::avx512>();
  if (isa == Isa::avx2) return pick.template operator()<Isa::avx2>();
#else
  if (isa == Isa::neon) return pick.template operator()<Isa::neon>();
#endif
  return pick.template operator()<Isa::portable>();
}

}  // namespace tftune
