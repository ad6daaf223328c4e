// A scope in which this thread rounds to nearest and treats denormals as zero.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tftune {

/// Denormal operands cost some CPUs a hundred cycles each. The mode belongs to a thread, so every thread of a team
/// opens a scope of its own, and gets its own mode back at the end.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read()) { write((saved_ & ~rounding_bits) | flush_bits); }
  ~FlushDenormals() { write(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t flush_bits = 0x8040;  // MXCSR's FTZ and DAZ
  static constexpr uint64_t rounding_bits = 0x6000;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t flush_bits = uint64_t{1} << 24;  // FPCR's FZ
  static constexpr uint64_t rounding_bits = uint64_t{3} << 22;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "tftune builds for x86-64 and AArch64"
#endif
  uint64_t saved_;
};

}  // namespace tftune
