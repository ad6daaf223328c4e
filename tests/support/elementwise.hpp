// Cases and checks for binary, which the suites for the CPU and for the GPU share.
#pragma once

#include <array>
#include <functional>
#include <random>

#include "tftune/binary.hpp"

namespace tftune::test {

inline constexpr std::array all_functions{BinaryFunction::add, BinaryFunction::sub, BinaryFunction::mul,
                                          BinaryFunction::div, BinaryFunction::pow, BinaryFunction::prelu,
                                          BinaryFunction::min, BinaryFunction::max};
inline constexpr std::array all_dtypes{DType::f32, DType::f64, DType::i32, DType::i64, DType::u32, DType::u64};
inline constexpr std::array all_strategies{"linear", "tiled", "vectorized", "conflict_free", "adaptive"};

/// One block of memory with the output and the inputs in it, in that order, and bytes that nothing may touch around.
struct Arena {
  /// Operand i starts `shifts[i]` elements past a multiple of 64 bytes. The layouts have strides.
  Arena(std::span<const TensorLayout> layouts, int element_bytes, std::array<int, 3> shifts);

  std::span<std::byte> operand(int index) { return std::span(memory).subspan(offsets[index], sizes[index]); }
  uint64_t get(int operand, int64_t element) const;
  void set(int operand, int64_t element, uint64_t bits);

  int bytes;
  std::array<int64_t, 3> offsets{};
  std::array<int64_t, 3> sizes{};
  std::vector<std::byte> memory;
};

struct BinaryCase {
  BinaryDescription description;  ///< With an output layout.
  std::array<int, 3> shifts{};
  int in_place_of = 0;  ///< The input, 1 or 2, whose memory is the output; 0 for neither.
  /// The bits of an input's element, by its place in memory.
  std::function<uint64_t(int operand, int64_t element)> value{};
};

/// Every pair of a type's awkward values, with b transposed.
BinaryCase edge_case(BinaryFunction function, DType dtype);

/// Pairs whose powers cover the type's whole range, with bases from the least denormal up and very near 1.
BinaryCase power_case(DType dtype, int64_t size);

/// Any rank, broadcasting, order of axes, gaps, directions and alignment.
BinaryCase random_case(std::mt19937& random, BinaryFunction function, DType dtype);

/// A layout of this shape with its axes in any order and either direction, sometimes with gaps.
TensorLayout random_layout(std::mt19937& random, const std::vector<int64_t>& shape);
std::vector<int64_t> random_shape(std::mt19937& random);

/// Legal on any device.
Config random_gpu_config(std::mt19937& random);

/// Checks every element that `run` writes against the reference, and that it writes nothing else.
void check_binary(const BinaryCase& given, const std::function<void(Arena&)>& run);

}  // namespace tftune::test
