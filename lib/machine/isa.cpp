#include "machine/isa.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"

#if defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#else
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace tftune {
namespace {

// Made at load time, since a child that is forked while another thread makes a static waits for it for ever.
[[maybe_unused]] const bool requirements_listed = required_extensions(Isa::portable).empty();

bool supports(const CpuInfo& cpu, Isa isa) {
  return std::ranges::all_of(required_extensions(isa), [&](const auto& name) { return has_extension(cpu, name); });
}

#if defined(__x86_64__)
/// Register `index` (0 for EAX to 3 for EDX) of a CPUID leaf has this bit set.
bool cpuid_bit(unsigned leaf, unsigned subleaf, int index, int bit) {
  unsigned registers[4] = {};
  __get_cpuid_count(leaf, subleaf, &registers[0], &registers[1], &registers[2], &registers[3]);
  return ((registers[index] >> bit) & 1) != 0;
}

/// Whether the tile registers are enabled in XCR0, and Linux lets a process ask to use them. The CPU must have AVX.
/// Asking is left to the plan that uses them; see amx_permitted().
bool system_offers_tiles() {
  constexpr uint64_t tile_state = uint64_t{3} << 17;  // XTILECFG and XTILEDATA
  constexpr int get_supported_state = 0x1021;         // ARCH_GET_XCOMP_SUPP, which headers before Linux 5.16 lack
  uint32_t enabled = 0;
  asm volatile("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
  uint64_t supported = 0;
  return syscall(SYS_arch_prctl, get_supported_state, &supported) == 0 &&
         (enabled & supported & tile_state) == tile_state;
}
#endif

}  // namespace

std::string to_string(Isa isa) { return std::array{"portable", "neon", "avx2", "avx512"}.at(static_cast<size_t>(isa)); }

bool is_isa(std::string_view name) {
  return std::ranges::any_of(every_isa, [&](Isa isa) { return to_string(isa) == name; });
}

Isa parse_isa(std::string_view name) {
  for (const Isa isa : every_isa) {
    if (to_string(isa) == lower_case(trim(name))) return isa;
  }
  reject("no kernel ISA '{}'; they are portable, neon, avx2 and avx512", name);
}

std::vector<std::string> detect_extensions() {
  std::vector<std::string> found;
  const auto add = [&](const char* name, bool present) {
    if (present) found.emplace_back(name);
  };
#if defined(__x86_64__)
  // The builtin also checks that the operating system saves the registers. CPUID fills in what it does not know.
  __builtin_cpu_init();
  const bool avx = __builtin_cpu_supports("avx");
  const bool avx512 = __builtin_cpu_supports("avx512f");
  add("sse2", true);
  add("sse4_2", __builtin_cpu_supports("sse4.2"));
  add("avx", avx);
  add("avx2", __builtin_cpu_supports("avx2"));
  add("fma", __builtin_cpu_supports("fma"));
  add("f16c", avx && cpuid_bit(1, 0, 2, 29));
  add("bmi2", __builtin_cpu_supports("bmi2"));
  add("avx_vnni", avx && cpuid_bit(7, 1, 0, 4));
  add("avx512f", avx512);
  add("avx512bw", __builtin_cpu_supports("avx512bw"));
  add("avx512dq", __builtin_cpu_supports("avx512dq"));
  add("avx512vl", __builtin_cpu_supports("avx512vl"));
  add("avx512vbmi", __builtin_cpu_supports("avx512vbmi"));
  add("avx512_vnni", __builtin_cpu_supports("avx512vnni"));
  add("avx512_bf16", avx512 && cpuid_bit(7, 1, 0, 5));
  add("amx_tile", avx512 && cpuid_bit(7, 0, 3, 24) && system_offers_tiles());
#else
  const unsigned long first = getauxval(AT_HWCAP);
  const unsigned long second = getauxval(AT_HWCAP2);
  add("asimd", (first & HWCAP_ASIMD) != 0);
  add("asimddp", (first & HWCAP_ASIMDDP) != 0);
  add("sve", (first & HWCAP_SVE) != 0);
  add("sve2", (second & HWCAP2_SVE2) != 0);
  add("i8mm", (second & HWCAP2_I8MM) != 0);
  add("bf16", (second & HWCAP2_BF16) != 0);
#endif
  return found;
}

const std::vector<std::string>& required_extensions(Isa isa) {
  static const std::array<std::vector<std::string>, every_isa.size()> required{{
      {},
      {"asimd"},
      {"avx2", "fma", "f16c", "bmi2"},
      {"avx2", "fma", "f16c", "bmi2", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
  }};
  return required.at(static_cast<size_t>(isa));
}

bool has_extension(const CpuInfo& cpu, std::string_view extension) {
  return std::ranges::find(cpu.isa, extension) != cpu.isa.end();
}

Isa kernel_isa(const CpuInfo& cpu) {
  return *std::find_if(every_isa.rbegin(), every_isa.rend(), [&](Isa isa) { return supports(cpu, isa); });
}

void limit_isa(CpuInfo& cpu, Isa isa) {
  std::erase_if(cpu.isa, [&](const std::string& name) {
    if (name.starts_with("avx512") || name.starts_with("amx")) return isa != Isa::avx512;
    if (name.starts_with("avx")) return isa < Isa::avx2;
    return name.starts_with("asimd") && isa == Isa::portable;
  });
}

}  // namespace tftune
