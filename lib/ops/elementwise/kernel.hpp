// Turns a Walk and a config into dispatches of a strategy's shader.
#pragma once

#include <mutex>

#include "ops/elementwise/strategy.hpp"
#include "vulkan/recorder.hpp"

namespace tftune::vulkan {

/// Shaders index with 32 bits, which is quicker and needs no 64-bit integers, so no dispatch reaches further than
/// this into an operand. A larger tensor is cut into pieces that have their own addresses.
constexpr int64_t max_piece_bytes = 2 * gibi - 4 * kibi;

/// The number in shaders/include/functions.glsl that follows those of BinaryFunction.
constexpr uint32_t copy_function = 8;

struct ElementwiseWork {
  const char* op;    ///< For messages.
  std::string type;  ///< As in the shaders' names.
  int element_bytes;
  uint32_t function;
  Walk walk;
  int64_t piece_bytes = max_piece_bytes;
};

/// Immutable and safe to share between threads.
class ElementwiseKernel {
 public:
  /// The config is legal. Throws ErrorKind::unavailable for a type that the device lacks.
  ElementwiseKernel(const Gpu& gpu, ElementwiseWork work, const Config& config);

  /// Checks the buffers, which are the output and the inputs, and names them in its errors as `names` says.
  void record(GpuCommands& commands, std::span<const GpuBuffer* const> buffers,
              std::span<const char* const> names) const;

  /// What it holds on the host's heap now. Pipelines belong to the device.
  int64_t heap_bytes() const;

 private:
  /// The push constants of shaders/include/elementwise.glsl.
  struct Arguments {
    std::array<uint64_t, 3> addresses;  ///< Offsets, until record() adds each buffer's address.
    std::array<uint32_t, 2> extents;
    std::array<uint32_t, 3> origins;
    uint32_t total_steps;
    struct {
      uint32_t steps;
      uint32_t reciprocal;
      std::array<uint32_t, 3> strides;
    } axes[4];
  };

  struct Dispatch {
    VkPipeline pipeline;
    Arguments arguments;
    int64_t groups;
  };

  /// `aligned` has bit i set if operand i starts at a multiple of 16 bytes.
  const std::vector<Dispatch>& dispatches(unsigned aligned) const;
  Dispatch prepare(Walk piece, const ElementwiseWork& work, const Launch& launch, unsigned aligned) const;

  std::shared_ptr<Device> device_;
  ElementwiseWork work_;
  Config config_;
  /// Made at first need, which for aligned buffers is in the constructor.
  mutable std::array<std::vector<Dispatch>, 8> by_alignment_;
  mutable std::mutex mutex_;
};

}  // namespace tftune::vulkan
