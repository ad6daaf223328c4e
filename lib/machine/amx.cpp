#include "machine/amx.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace tftune {

#if defined(__x86_64__)
bool amx_permitted() {
  constexpr int request_state = 0x1023;  // ARCH_REQ_XCOMP_PERM, which headers before Linux 5.16 lack
  constexpr int tile_data = 18;
  return syscall(SYS_arch_prctl, request_state, tile_data) == 0;
}

AmxShape::AmxShape() {
  alignas(64) static constexpr auto full = [] {
    std::array<uint8_t, 64> config{1};  // The first palette
    for (int tile = 0; tile < 8; ++tile) {
      config[16 + 2 * tile] = 64;
      config[48 + tile] = 16;
    }
    return config;
  }();
  asm volatile("sttilecfg %0\nldtilecfg %1" : "=m"(earlier_) : "m"(full));
}

// If the registers were not in use, the earlier shape is all zeros, and loading that releases them.
AmxShape::~AmxShape() { asm volatile("ldtilecfg %0" : : "m"(earlier_)); }
#else
bool amx_permitted() { return false; }
AmxShape::AmxShape() = default;
AmxShape::~AmxShape() = default;
#endif

}  // namespace tftune
