// The layers of the architectures that tftune knows, as Hugging Face Transformers builds them from a config.json.
#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "problem/op.hpp"
#include "tune/workload/model.hpp"

namespace tftune {
namespace {

/// Reads a config's fields and collects the layers that an architecture declares.
class Layers {
 public:
  explicit Layers(const Json& config) : config_(config) {}

  int64_t size(const std::string& key) const { return integer_at(config_, key, 1, 16 * mebi); }
  int64_t size(const std::string& key, int64_t fallback) const { return has(key) ? size(key) : fallback; }

  bool flag(const std::string& key, bool fallback) const {
    if (has(key) && !config_[key].is_boolean()) reject("'{}' must be true or false", key);
    return has(key) ? config_[key].get<bool>() : fallback;
  }
  std::string text(const std::string& key, const std::string& fallback) const {
    return has(key) ? text_at(config_, key) : fallback;
  }
  bool architecture_has(std::string_view part) const {
    return has("architectures") && dump(config_["architectures"]).find(part) != std::string::npos;
  }

  void tensors(int64_t count, int64_t rows, int64_t columns = 1) {
    if (count > max_model_tensors - std::ssize(model.tensors)) {
      reject("the model has more than the limit of {} tensors", max_model_tensors);
    }
    model.tensors.insert(model.tensors.end(), count, checked_elements(std::array{rows, columns}, "a tensor"));
  }
  void linear(int64_t count, int64_t n, int64_t k, bool bias) {
    tensors(count, n, k);
    if (bias) tensors(count, n);
    model.linears.push_back({.n = n, .k = k, .count = count});
  }
  void head(int64_t n, int64_t k, bool tied) {
    if (!tied) tensors(1, n, k);
    model.linears.push_back({.n = n, .k = k, .head = true});
  }

  Model model;

 private:
  bool has(const std::string& key) const { return config_.contains(key) && !config_[key].is_null(); }

  const Json& config_;
};

void add_gpt2(Layers& layers) {
  const int64_t width = layers.size("n_embd");
  const int64_t depth = layers.size("n_layer");
  const int64_t inner = layers.size("n_inner", 4 * width);
  layers.tensors(1, layers.size("vocab_size"), width);
  layers.tensors(1, layers.size("n_positions", 1024), width);
  layers.tensors(4 * depth + 2, width);  // The norms' weights and biases.
  layers.linear(depth, 3 * width, width, true);
  layers.linear(depth, width, width, true);
  layers.linear(depth, inner, width, true);
  layers.linear(depth, width, inner, true);
  layers.head(layers.size("vocab_size"), width, layers.flag("tie_word_embeddings", true));
}

void add_bert(Layers& layers) {
  const int64_t width = layers.size("hidden_size");
  const int64_t depth = layers.size("num_hidden_layers");
  layers.tensors(1, layers.size("vocab_size"), width);
  layers.tensors(1, layers.size("max_position_embeddings", 512), width);
  layers.tensors(1, layers.size("type_vocab_size", 2), width);
  layers.tensors(4 * depth + 2, width);
  layers.linear(4 * depth, width, width, true);
  layers.linear(depth, layers.size("intermediate_size"), width, true);
  layers.linear(depth, width, layers.size("intermediate_size"), true);
  // The pooler or, of the same shape, the masked language model's transform.
  layers.head(width, width, false);
  layers.tensors(1, width);
  if (layers.architecture_has("MaskedLM")) {
    layers.tensors(2, width);
    layers.head(layers.size("vocab_size"), width, layers.flag("tie_word_embeddings", true));
    layers.tensors(1, layers.size("vocab_size"));
  }
}

void add_t5(Layers& layers) {
  const int64_t width = layers.size("d_model");
  const int64_t heads = layers.size("num_heads");
  const int64_t encoders = layers.size("num_layers");
  const int64_t decoders = layers.size("num_decoder_layers", encoders);
  const int64_t attentions = encoders + 2 * decoders;
  const bool gated = layers.text("feed_forward_proj", "relu").starts_with("gated");
  layers.tensors(1, layers.size("vocab_size"), width);
  layers.tensors(2, layers.size("relative_attention_num_buckets", 32), heads);
  layers.tensors(attentions + encoders + decoders + 2, width);
  layers.linear(3 * attentions, heads * layers.size("d_kv"), width, false);
  layers.linear(attentions, width, heads * layers.size("d_kv"), false);
  layers.linear((gated ? 2 : 1) * (encoders + decoders), layers.size("d_ff"), width, false);
  layers.linear(encoders + decoders, width, layers.size("d_ff"), false);
  layers.head(layers.size("vocab_size"), width, layers.flag("tie_word_embeddings", true));
}

/// How a descendant of Llama differs from it.
struct DecoderTraits {
  bool fused = false;       ///< One matrix for q, k and v, and one for gate and up.
  bool qkv_bias = false;    ///< Whatever attention_bias says.
  bool head_norms = false;  ///< Qwen3's norms on q and k; its heads are also 128 wide unless head_dim says otherwise.
  bool experts = false;
};

template <DecoderTraits traits>
void add_decoder(Layers& layers) {
  const int64_t width = layers.size("hidden_size");
  const int64_t depth = layers.size("num_hidden_layers");
  const int64_t inner = layers.size("intermediate_size");
  const int64_t heads = layers.size("num_attention_heads");
  const int64_t head_width = layers.size("head_dim", traits.head_norms ? 128 : std::max<int64_t>(width / heads, 1));
  const int64_t query = heads * head_width;
  const int64_t key = layers.size("num_key_value_heads", heads) * head_width;
  const bool bias = layers.flag("attention_bias", false);
  const bool mlp_bias = layers.flag("mlp_bias", false);
  layers.tensors(1, layers.size("vocab_size"), width);
  layers.tensors(2 * depth + 1, width);
  if (traits.head_norms) layers.tensors(2 * depth, head_width);
  layers.linear(depth, traits.fused ? query + 2 * key : query, width, bias || traits.qkv_bias);
  if (!traits.fused) layers.linear(2 * depth, key, width, bias || traits.qkv_bias);
  layers.linear(depth, width, query, bias);
  const int64_t experts = traits.experts ? layers.size("num_local_experts") : 1;
  if (traits.experts) {
    layers.linear(depth, experts, width, false);
    layers.model.notes.emplace_back("every expert is counted, at the whole batch; in use each sees only part of it");
  }
  layers.linear((traits.fused ? 1 : 2) * experts * depth, traits.fused ? 2 * inner : inner, width, mlp_bias);
  layers.linear(experts * depth, width, inner, mlp_bias);
  layers.head(layers.size("vocab_size"), width, layers.flag("tie_word_embeddings", false));
}

const std::map<std::string, void (*)(Layers&)>& architectures() {
  static const std::map<std::string, void (*)(Layers&)> known{
      {"bert", add_bert},
      {"gpt2", add_gpt2},
      {"llama", add_decoder<DecoderTraits{}>},
      {"mistral", add_decoder<DecoderTraits{}>},
      {"mixtral", add_decoder<DecoderTraits{.experts = true}>},
      {"phi3", add_decoder<DecoderTraits{.fused = true}>},
      {"qwen2", add_decoder<DecoderTraits{.qkv_bias = true}>},
      {"qwen3", add_decoder<DecoderTraits{.head_norms = true}>},
      {"qwen3_vl_text", add_decoder<DecoderTraits{.head_norms = true}>},
      {"roberta", add_bert},
      {"t5", add_t5},
  };
  return known;
}

Model model_of(const Json& config) {
  if (!config.is_object() || !config.contains("model_type")) {
    reject("not a model's config.json: it has no 'model_type'");
  }
  const std::string type = lower_case(trim(text_at(config, "model_type")));
  if (const auto known = architectures().find(type); known != architectures().end()) {
    Layers layers(config);
    known->second(layers);
    return std::move(layers.model);
  }
  if (config.contains("text_config")) {
    Json language = object_at(config, "text_config");
    language.emplace("model_type", type + "_text");
    if (config.contains("tie_word_embeddings")) language.emplace("tie_word_embeddings", config["tie_word_embeddings"]);
    if (architectures().contains(text_at(language, "model_type"))) {
      Model model = model_of(language);
      model.notes.emplace_back("only the language model is tuned; pass the weights to include the other towers");
      return model;
    }
  }
  std::vector<std::string> names;
  for (const auto& known : architectures()) names.push_back(known.first);
  reject(
      "the architecture '{}' is not known, and its shapes are not guessed. Pass the model's .safetensors or .gguf "
      "file, which works for any architecture, or name shapes with --shape. Known: {}",
      type, fmt::join(names, ", "));
}

}  // namespace

Model read_model_config(const std::filesystem::path& file) {
  const Json config = read_json(file, 16 * mebi);
  return in_context(file.string(), [&] { return model_of(config); });
}

}  // namespace tftune
