// What the names that frameworks give to tensors say about them. Shapes and types are weighed in checkpoint.cpp.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/text.hpp"

namespace tftune {

class TensorName {
 public:
  explicit TensorName(const std::string& name) : name_(name), path_(split(lower_case(name), '.')) {
    const auto layer = std::find_if(path_.rbegin(), path_.rend(),
                                    [](const std::string& part) { return part != "weight" && !is_all_digits(part); });
    if (layer != path_.rend()) layer_ = *layer;
  }

  /// With a star for each number, so that it stands for the same tensor of every block.
  std::string pattern() const {
    std::vector<std::string> parts = split(name_, '.');
    std::ranges::replace_if(parts, is_all_digits, "*");
    return fmt::format("{}", fmt::join(parts, "."));
  }

  bool is_weight() const { return name_.ends_with("weight"); }
  bool is_bias() const { return name_.ends_with("bias"); }
  bool is_norm() const { return has_part(layer_, {"norm"}); }
  bool is_convolution() const { return has_part(layer_, {"conv"}); }

  /// Saved with the parameters, but not trained, as rotary frequencies are.
  bool is_buffer() const { return has_part(name_, {"masked_bias", "inv_freq", "rope_freqs", "running_"}); }

  /// An embedding table is indexed rather than multiplied.
  bool is_table() const {
    const bool projection = layer_ == "embed_out" || has_part(layer_, {"proj", "mapping", "linear"});
    return is_token_table() || is_one_of(layer_, {"wpe", "token_types", "attn_rel_b"}) ||
           (!projection && has_part(layer_, {"embed", "embd", "_emb", "codebook", "relative_attention_bias",
                                             "position_bias", "position_index", "_tokens"}));
  }

  bool is_token_table() const {
    return is_one_of(layer_, {"wte", "shared", "token_embd", "embed_tokens", "tok_embeddings", "word_embeddings",
                              "embed_in", "embeddings"});
  }

  /// BERT and its descendants keep their token table in a module of several embeddings.
  bool is_encoder_table() const {
    return layer_ == "token_types" || has_part(name_, {"embeddings.word_embeddings", "embeddings.tok_embeddings"});
  }

  bool in_encoder() const { return name_.starts_with("encoder.") || name_.starts_with("enc."); }
  bool in_decoder() const { return has_part(name_, {"decoder."}) || name_.starts_with("dec."); }
  bool in_numbered_block() const { return std::ranges::any_of(path_, is_all_digits); }

  bool is_vocabulary_head() const {
    return is_one_of(layer_, {"lm_head", "embed_out"}) || name_ == "output.weight" ||
           has_part(name_, {"predictions.decoder", "lm_head.decoder", "shared_head.head"});
  }

  bool is_label_head() const {
    return name_ == "cls.output.weight" || std::ranges::any_of(path_, [](const std::string& part) {
             return is_one_of(part, {"score", "classifier", "pre_classifier", "classification_head", "qa_outputs"});
           });
  }

  /// Any part of a head, which need not run on every position.
  bool in_head() const {
    return is_vocabulary_head() || is_label_head() ||
           has_part(name_, {"pooler.", "lm_head.", "predictions.", "vocab_transform.", "seq_relationship."});
  }

  /// For a tensor of three dimensions: whether it holds a matrix for each expert, or for each attention head.
  bool is_expert_stack() const { return has_part(name_, {"expert", "exps", "moe.", "switch_mlp."}); }
  bool is_head_stack() const { return is_one_of(layer_, {"attn_k_b", "attn_v_b"}); }

  /// GGUF always stores a stack's matrices as [n, k].
  bool is_gguf_stack() const { return layer_.ends_with("exps"); }

  /// Whether an expert's matrix leads back to the model's width.
  bool is_down_projection() const { return has_part(layer_, {"down", "out", "w2", "fc2", "wo"}); }

  struct Expert {
    std::string mixture;  ///< The start of the name, which all experts of one router share.
    int64_t index;
  };

  /// For a tensor that belongs to one expert.
  std::optional<Expert> expert() const {
    for (size_t place = 1; place < path_.size(); ++place) {
      // Early GGUF files number each expert's matrix, as in blk.0.ffn_up.3.weight.
      if (!is_one_of(path_[place - 1], {"experts", "local_experts", "ffn_gate", "ffn_up", "ffn_down"})) continue;
      std::string_view number = path_[place];
      if (number.starts_with("expert_")) number.remove_prefix(std::string_view("expert_").size());
      int index = 0;
      if (!is_all_digits(number) ||
          std::from_chars(number.data(), number.data() + number.size(), index).ec != std::errc())
        continue;
      return Expert{fmt::format("{}", fmt::join(path_.begin(), path_.begin() + place, ".")), index};
    }
    return std::nullopt;
  }

 private:
  static bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  }

  static bool has_part(std::string_view name, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
  }

  static bool is_all_digits(std::string_view part) {
    return !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
  }

  std::string name_;
  std::vector<std::string> path_;
  std::string layer_;  ///< "c_fc" for "h.0.mlp.c_fc.weight", and "codebooks" for "codebooks.3.weight".
};

}  // namespace tftune
