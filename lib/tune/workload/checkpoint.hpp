// The tensors that a checkpoint's header lists. The weights themselves are never read.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "tune/workload/model.hpp"
#include "tune/workload/model_config.hpp"

namespace tftune {

/// The safetensors format's own limit, applied to GGUF too.
constexpr int64_t max_header_bytes = 100'000'000;

/// `blocks` is quantised in a format that matmul has, and `quantised` in any other.
enum class Storage { floating, blocks, quantised, integer };

struct StoredType {
  std::string name;  ///< Such as BF16 or Q4_1.
  double bits = 0;   ///< For each element, with its part of a block's scales.
  Storage storage = Storage::floating;
};

struct StoredTensor {
  std::string name;
  std::vector<int64_t> shape;  ///< Outermost first, as PyTorch has it.
  StoredType type;
};

struct Checkpoint {
  std::vector<StoredTensor> tensors;
  ModelFacts facts;
  int64_t files = 1;  ///< The parts of a split GGUF, as its header counts them.

  // What a GGUF's metadata says of attention.
  std::string architecture{};
  bool causal = true;
  std::map<std::string, std::vector<int32_t>> numbers{};  ///< For the keys that describes_attention() takes.
};

Checkpoint read_safetensors(const std::filesystem::path& file);

/// Reads every shard that a model.safetensors.index.json names.
Checkpoint read_safetensors_index(const std::filesystem::path& file);

/// Whether the file starts as a GGUF does, whatever its name.
bool is_gguf(const std::filesystem::path& file);

/// For a file named like model-00001-of-00003.gguf, also reads the other parts.
Checkpoint read_gguf(const std::filesystem::path& file);

/// Accounts for every tensor: it becomes a linear layer, is known to need no product, or is named in a note.
Model model_of_checkpoint(const Checkpoint& checkpoint);

}  // namespace tftune
