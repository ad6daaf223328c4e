// The tensors that a checkpoint's header lists. The weights themselves are never read.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "tune/workload/model.hpp"

namespace tftune {

/// The safetensors format's own limit, applied to GGUF too.
constexpr int64_t max_header_bytes = 100'000'000;

enum class Storage { floating, one_bit, quantised, integer };

struct StoredTensor {
  std::string name;
  std::vector<int64_t> shape;  ///< Outermost first, as PyTorch has it.
  Storage storage;
};

std::vector<StoredTensor> read_safetensors(const std::filesystem::path& file);

/// Reads every shard that a model.safetensors.index.json names.
std::vector<StoredTensor> read_safetensors_index(const std::filesystem::path& file);

/// For a file named like model-00001-of-00003.gguf, also reads the other parts.
std::vector<StoredTensor> read_gguf(const std::filesystem::path& file);

/// Tells linear layers from embedding tables, norms and buffers, by shape and by the names that frameworks give them.
Model model_of_checkpoint(const std::vector<StoredTensor>& tensors);

}  // namespace tftune
