// The state that AMX needs: Linux's permission for the process, and the shape of a thread's tile registers.
#pragma once

#include <array>
#include <cstdint>

namespace tftune {

/// Asks Linux to let this process use the tile registers. It refuses while a thread has a signal stack that is too
/// small to hold them. Once it agrees, sigaltstack() refuses such stacks for good.
bool amx_permitted();
constexpr const char* amx_refusal =
    "Linux refused this process the use of AMX, as it does if a thread has a small signal stack";

/// While it lives, the thread's eight tile registers are 16 rows of 64 bytes each. Then they get their earlier shape
/// back, since a host that lends the thread may set its own only once.
class AmxShape {
 public:
  AmxShape();
  ~AmxShape();
  AmxShape(const AmxShape&) = delete;
  AmxShape& operator=(const AmxShape&) = delete;

 private:
  [[maybe_unused]] alignas(64) std::array<uint8_t, 64> earlier_{};
};

}  // namespace tftune
