// The fields of a Hugging Face config.json, whatever its architecture calls them. model_family.hpp has what they mean.
#pragma once

#include <optional>

#include "base/arithmetic.hpp"
#include "base/json.hpp"

namespace tftune {

constexpr int64_t max_config_bytes = 16 * mebi;

/// What a model puts out, which decides its head.
enum class ModelTask {
  unstated,
  vocabulary,  ///< A score for each token of the vocabulary.
  features,    ///< The last layer's output, without a head.
  sequence_labels,
  token_labels,
  answer_span,
  other,
};

/// What a checkpoint's tensors do not tell. A number is 0 if it is not known.
struct ModelFacts {
  ModelTask task = ModelTask::unstated;
  int64_t experts_used = 0;  ///< For each token.
  int64_t width = 0;         ///< Of the hidden state.
};

/// Of a multimodal model, this is the language model's part. A field is named by its usual key, and is also found under
/// the keys that other architectures use for it. Every getter throws for a value of the wrong type.
class ModelConfig {
 public:
  explicit ModelConfig(const Json& json);

  /// The value, which may be null. Returns nullptr if the config leaves the field out.
  const Json* find(std::string_view key) const;

  /// Whether the field is there and is not null.
  bool has(std::string_view key) const;

  std::optional<int64_t> size(std::string_view key, int64_t low = 1) const;

  /// A field that is left out takes the family's default. One that is null, or has no default, takes `derived`.
  int64_t size_or(std::string_view key, int64_t family_default, std::optional<int64_t> derived = {},
                  int64_t low = 1) const;

  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key) const;

  /// The class that the model was saved from, such as LlamaForCausalLM, or nothing.
  std::string architecture() const;
  ModelFacts facts() const;

  bool multimodal() const { return multimodal_; }

 private:
  Json fields_;
  bool multimodal_ = false;
};

}  // namespace tftune
