#include "tune/workload/tensor_name.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"

namespace tftune {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool has_part(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

bool is_all_digits(std::string_view part) {
  return !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

TensorName::TensorName(const std::string& name) : name_(name), path_(split(lower_case(name), '.')) {
  const auto layer = std::find_if(path_.rbegin(), path_.rend(),
                                  [](const std::string& part) { return part != "weight" && !is_all_digits(part); });
  if (layer != path_.rend()) layer_ = *layer;
}

std::string TensorName::pattern() const {
  std::vector<std::string> parts = split(name_, '.');
  std::ranges::replace_if(parts, is_all_digits, "*");
  return fmt::format("{}", fmt::join(parts, "."));
}

bool TensorName::is_weight() const { return name_.ends_with("weight"); }
bool TensorName::is_bias() const { return name_.ends_with("bias"); }
bool TensorName::is_norm() const { return has_part(layer_, {"norm"}); }
bool TensorName::is_convolution() const { return has_part(layer_, {"conv"}); }
bool TensorName::is_buffer() const { return has_part(name_, {"masked_bias", "inv_freq", "rope_freqs", "running_"}); }

bool TensorName::is_table() const {
  const bool projection = layer_ == "embed_out" || has_part(layer_, {"proj", "mapping", "linear"});
  return is_token_table() || is_one_of(layer_, {"wpe", "token_types", "attn_rel_b"}) ||
         (!projection && has_part(layer_, {"embed", "embd", "_emb", "codebook", "relative_attention_bias",
                                           "position_bias", "position_index", "_tokens"}));
}

bool TensorName::is_token_table() const {
  return is_one_of(layer_, {"wte", "shared", "token_embd", "embed_tokens", "tok_embeddings", "word_embeddings",
                            "embed_in", "embeddings"});
}

bool TensorName::is_encoder_table() const {
  return layer_ == "token_types" || has_part(name_, {"embeddings.word_embeddings", "embeddings.tok_embeddings"});
}

bool TensorName::in_encoder() const { return name_.starts_with("encoder.") || name_.starts_with("enc."); }
bool TensorName::in_decoder() const { return has_part(name_, {"decoder."}) || name_.starts_with("dec."); }
bool TensorName::in_numbered_block() const { return std::ranges::any_of(path_, is_all_digits); }

bool TensorName::is_vocabulary_head() const {
  return is_one_of(layer_, {"lm_head", "embed_out"}) || name_ == "output.weight" ||
         has_part(name_, {"predictions.decoder", "lm_head.decoder", "shared_head.head"});
}

bool TensorName::is_label_head() const {
  return name_ == "cls.output.weight" || std::ranges::any_of(path_, [](const std::string& part) {
           return is_one_of(part, {"score", "classifier", "pre_classifier", "classification_head", "qa_outputs"});
         });
}

bool TensorName::in_head() const {
  return is_vocabulary_head() || is_label_head() ||
         has_part(name_, {"pooler.", "lm_head.", "predictions.", "vocab_transform.", "seq_relationship."});
}

bool TensorName::is_expert_stack() const { return has_part(name_, {"expert", "exps", "moe.", "switch_mlp."}); }
bool TensorName::is_head_stack() const { return is_one_of(layer_, {"attn_k_b", "attn_v_b"}); }
bool TensorName::is_gguf_stack() const { return layer_.ends_with("exps"); }
bool TensorName::is_down_projection() const { return has_part(layer_, {"down", "out", "w2", "fc2", "wo"}); }

std::optional<TensorName::Expert> TensorName::expert() const {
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

}  // namespace tftune
