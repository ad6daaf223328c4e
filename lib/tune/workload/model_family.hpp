// The transformer architectures that tftune can build from a config.json. Each is a row of one table, which says how
// its layers differ from Llama's, and which values Hugging Face Transformers takes for fields that a config leaves out.
#pragma once

#include "tune/workload/model_config.hpp"

namespace tftune {

struct ModelFamily {
  /// A number or a flag. With a key, the config's field of that name replaces the value.
  struct Setting {
    int64_t value = 0;
    const char* key = nullptr;

    bool on(const ModelConfig& config) const { return key == nullptr ? value != 0 : config.flag(key, value != 0); }
  };

  /// Defaults. Where one is 0, the size follows from the others.
  struct Sizes {
    int64_t vocabulary = 0;
    int64_t width = 0;
    int64_t inner = 0;  ///< Else 4 * width.
    int64_t depth = 0;
    int64_t heads = 0;
    int64_t key_heads = 0;   ///< Else heads.
    int64_t head_width = 0;  ///< Else width / heads.
  };

  struct Biases {
    Setting qkv{};
    Setting out{};
    Setting mlp{};
    Setting head{};
  };

  /// The vectors of the model's width that its norms have. A LayerNorm with a bias has two.
  struct Norms {
    int64_t block = 2;
    int64_t outside = 1;
  };

  /// The tables besides that of the tokens, by their rows.
  struct Tables {
    int64_t positions = 0;
    int64_t extra_positions = 0;  ///< Beyond those that the config states.
    int64_t token_types = 0;
    int64_t distances = 0;  ///< Buckets of relative positions, each with a bias for each head.
  };

  /// Defaults for a mixture of experts.
  struct Mixture {
    int64_t experts = 0;
    int64_t used = 0;
    int64_t inner = 0;         ///< Else that of a dense block.
    int64_t shared = 0;        ///< Experts that every token goes through, stored as one.
    int64_t shared_inner = 0;  ///< The size of Qwen2's shared expert, which has a gate of its own.
    int64_t dense_blocks = 0;  ///< The first blocks, which have no experts.
    bool stacked = false;      ///< One tensor for all experts' gate and up matrices, and one for their down matrices.
    bool bias = false;
  };

  enum class Kind { decoder, encoder, encoder_decoder };

  /// Fused attention has one matrix for q, k and v. Latent attention is DeepSeek's, with low-rank projections.
  enum class Attention { separate, fused, latent };

  /// A gated MLP has gate, up and down matrices; a fused one joins the first two; a plain one has no gate.
  enum class Mlp { gated, fused, plain };

  std::string_view types;  ///< Values of model_type, with commas between them.
  Sizes sizes{};
  Kind kind = Kind::decoder;
  bool tied = false;  ///< The default of tie_word_embeddings.
  Attention attention = Attention::separate;
  Mlp mlp = Mlp::gated;
  Biases biases{};
  Norms norms{};
  Setting head_norms{};   ///< Norms on q and k that are one head wide.
  Setting whole_norms{};  ///< Norms on q and k that span all heads.
  Setting multi_query{};  ///< One head of keys and values.
  Setting table_width{};  ///< Of the embeddings, if it may differ from the model's width.
  Tables tables{};
  Mixture mixture{};
  int64_t decoder_depth = 0;     ///< Of an encoder-decoder; else that of its encoder.
  bool sinks = false;            ///< A learnt logit for each attention head.
  bool pooler = false;           ///< An encoder that ends in a dense layer when it has no head.
  bool heads_transform = false;  ///< Every head starts with a dense layer and a norm, as a vocabulary head does.

  /// Changes the row where a config's fields select a variant that no Setting can express.
  void (*adjust)(const ModelConfig& config, ModelFamily& family) = nullptr;

  int64_t key_heads(const ModelConfig& config, int64_t heads) const {
    return multi_query.on(config) ? 1 : config.size_or("num_key_value_heads", sizes.key_heads, heads);
  }
};

/// The row for the config's model_type, adjusted, if there is one.
std::optional<ModelFamily> find_family(const ModelConfig& config);

/// As find_family, but throws, listing the known types, if there is none.
ModelFamily family_of(const ModelConfig& config);

}  // namespace tftune
