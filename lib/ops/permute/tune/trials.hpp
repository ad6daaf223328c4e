// The trials of `permute`, on the CPU and on a GPU.
#pragma once

#include "tftune/permute.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {

/// Read plus written.
double permute_bytes(const Problem& problem);

std::unique_ptr<Trial> open_permute_trial(const Context& context, const Problem& problem);

/// Memory for a tensor and for a copy of it, several times over if the problem is cold.
class CopyOperands {
 public:
  /// No byte of the input has its top bit set.
  CopyOperands(const Context& context, const Problem& problem, int64_t bytes);

  struct Pair {
    std::span<const std::byte> in;
    std::span<std::byte> out;
  };
  Pair next();

  /// Ways to copy one to the other: the C library's, and the kernels' own with and without streaming stores.
  std::vector<Timer> copy_probes();

 private:
  Context context_;
  int threads_;
  int64_t bytes_;
  int64_t pitch_;
  int64_t copies_;
  Buffer in_;
  Buffer out_;
  Rotation rotation_;
};

/// Has `run` write a poisoned output, and says which element is wrong, if one is.
std::optional<std::string> check_permuted(const PermuteDescription& description, const CopyOperands::Pair& operands,
                                          const std::function<void()>& run);

}  // namespace tftune
