#include "tune/workload/model_config.hpp"

#include <map>

#include "base/fail.hpp"

namespace tftune {
namespace {

const std::map<std::string_view, std::vector<std::string_view>>& other_config_keys() {
  static const std::map<std::string_view, std::vector<std::string_view>> keys{
      {"dtype", {"torch_dtype"}},
      {"head_dim", {"d_kv"}},
      {"hidden_size", {"n_embd", "n_embed", "d_model", "dim"}},
      {"intermediate_size", {"n_inner", "d_ff", "ffn_dim", "encoder_ffn_dim", "ffn_hidden_size", "hidden_dim"}},
      {"layer_types", {"layers_block_type"}},
      {"max_position_embeddings", {"n_positions", "max_source_positions"}},
      {"num_attention_heads", {"n_head", "n_heads", "num_heads", "encoder_attention_heads"}},
      {"num_decoder_layers", {"decoder_layers"}},
      {"num_experts", {"num_local_experts", "n_routed_experts"}},
      {"num_experts_per_tok",
       {"num_experts_per_token", "experts_per_token", "num_selected_experts", "top_k_experts", "moe_top_k", "moe_k"}},
      {"num_hidden_layers", {"n_layer", "n_layers", "num_layers", "encoder_layers"}},
      {"num_key_value_heads", {"num_kv_heads"}},
      {"quantization_config", {"quantization"}},
  };
  return keys;
}

ModelTask task_of_architecture(const std::string& name) {
  using enum ModelTask;
  static const std::vector<std::pair<std::string_view, ModelTask>> parts{{"CausalLM", vocabulary},
                                                                         {"MaskedLM", vocabulary},
                                                                         {"LMHead", vocabulary},
                                                                         {"Generation", vocabulary},
                                                                         {"MTModel", vocabulary},
                                                                         {"ChatModel", vocabulary},
                                                                         {"EncoderDecoder", vocabulary},
                                                                         {"SequenceClassification", sequence_labels},
                                                                         {"TokenClassification", token_labels},
                                                                         {"QuestionAnswering", answer_span},
                                                                         {"For", other},
                                                                         {"Model", features}};
  for (const auto& [part, task] : parts) {
    if (name.find(part) != std::string::npos) return task;
  }
  return unstated;
}

}  // namespace

ModelConfig::ModelConfig(const Json& json) : fields_(json) {
  if (!json.is_object()) reject("not a model's config.json: it has no 'model_type'");
  multimodal_ = has("text_config") || has("vision_config");
  if (!has("text_config")) return;
  const std::string type = text("model_type");
  fields_ = object_at(json, "text_config");
  if (!type.empty()) fields_.emplace("model_type", type == "llava" || type == "llava_next" ? "llama" : type + "_text");
  if (json.contains("tie_word_embeddings")) fields_.emplace("tie_word_embeddings", json["tie_word_embeddings"]);
  // These describe the model as it was saved. The language model's own may be left from before it was made a part.
  for (const char* key : {"architectures", "id2label", "dtype", "torch_dtype", "quantization_config", "quantization"}) {
    if (json.contains(key) && !json[key].is_null()) fields_[key] = json[key];
  }
}

const Json* ModelConfig::find(std::string_view key) const {
  if (const auto field = fields_.find(key); field != fields_.end()) return &*field;
  const auto others = other_config_keys().find(key);
  if (others == other_config_keys().end()) return nullptr;
  for (const std::string_view other : others->second) {
    if (const auto field = fields_.find(other); field != fields_.end()) return &*field;
  }
  return nullptr;
}

bool ModelConfig::has(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr && !value->is_null();
}

std::optional<int64_t> ModelConfig::size(std::string_view key, int64_t low) const {
  if (!has(key)) return std::nullopt;
  const Json* value = find(key);
  // An error names the key as the file spells it.
  auto field = fields_.begin();
  while (&*field != value) ++field;
  return integer_from(*value, field.key(), low, 16 * mebi);
}

int64_t ModelConfig::size_or(std::string_view key, int64_t family_default, std::optional<int64_t> derived,
                             int64_t low) const {
  if (const auto stated = size(key, low)) return *stated;
  if (family_default > 0 && find(key) == nullptr) return family_default;
  if (!derived) reject("'{}' is missing", key);
  return *derived;
}

bool ModelConfig::flag(std::string_view key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!find(key)->is_boolean()) reject("'{}' must be true or false", key);
  return find(key)->get<bool>();
}

std::string ModelConfig::text(std::string_view key) const {
  if (!has(key)) return "";
  if (!find(key)->is_string()) reject("'{}' must be a string", key);
  return find(key)->get<std::string>();
}

std::string ModelConfig::architecture() const {
  if (!has("architectures")) return "";
  const Json& names = *find("architectures");
  const Json& first = names.is_array() && !names.empty() ? names.front() : names;
  return first.is_string() ? first.get<std::string>() : "";
}

ModelFacts ModelConfig::facts() const {
  return {.task = task_of_architecture(architecture()),
          .experts_used = size("num_experts_per_tok", 0).value_or(0),
          .width = size("hidden_size").value_or(0)};
}

}  // namespace tftune
