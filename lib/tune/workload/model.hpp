// What tuning needs to know of a neural network: its linear layers, its attention and the sizes of its tensors.
#pragma once

#include <compare>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace tftune {

/// No real model comes near this; a file that claims more is refused before anything is allocated for it.
constexpr int64_t max_model_tensors = 1'000'000;

/// `count` layers that compute Y[M,n] = X[M,k] times W[n,k] transposed.
struct Linear {
  int64_t n = 0;
  int64_t k = 0;
  int64_t count = 1;
  std::string format{};      ///< One of matmul's, or empty for fp32.
  bool head = false;         ///< The output layer, which inference runs on a sequence's last position only.
  int64_t experts = 1;       ///< In a mixture, the matrices among which a router chooses. `count` includes them all.
  int64_t experts_used = 1;  ///< How many of them each row goes to.

  auto operator<=>(const Linear&) const = default;  // NOLINT(modernize-use-nullptr): misreads the implied "< 0"
};

struct AttentionLayer {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head = 0;
  int64_t value_head = 0;
  int64_t window = 0;  ///< The most keys that a query sees; 0 for all.
  bool cached = true;  ///< An encoder has no cache: its keys are the tokens of the batch.

  auto operator<=>(const AttentionLayer&) const = default;  // NOLINT(modernize-use-nullptr): as for Linear
};

struct ModelAttention {
  std::map<AttentionLayer, int64_t> layers{};  ///< How many there are of each kind.
  int64_t longest_context = 0;                 ///< What it was trained for; 0 if that is not known.
};

struct Model {
  std::vector<Linear> linears;
  ModelAttention attention;
  std::vector<int64_t> tensors;    ///< Every trainable tensor's size.
  bool quantised = false;          ///< Such a model is not trained, so it has no optimizer step.
  std::filesystem::path gguf;      ///< The file, if it is a GGUF. ggml's activations are fp32, whatever the weights.
  bool is_ollamas = false;         ///< It was named as Ollama's store has it.
  std::vector<std::string> notes;  ///< What was left out, assumed, or tuned in another type.
};

/// Takes a config.json, a .safetensors file, a sharded model's index, a GGUF of any name, or a folder that holds one of
/// these, or else a name in Ollama's store or llama.cpp's cache. Of weights it reads the headers only, and consults a
/// config.json beside them.
Model read_model(const std::filesystem::path& path);

/// Derives the layers from a Hugging Face config.json. Refuses an architecture that it does not know.
Model read_model_config(const std::filesystem::path& file);

}  // namespace tftune
