#include "tune/workload/model_attention.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/fail.hpp"
#include "tune/workload/model_family.hpp"

namespace tftune {
namespace {

/// One layer in so many sees the whole context, where the file gives a window but no pattern. The names are GGUF's
/// architectures and config.json's model types.
std::optional<int64_t> usual_window_period(std::string_view architecture) {
  static const std::map<std::string_view, int64_t> periods{
      {"afmoe", 4},  {"cohere2", 4},     {"exaone-moe", 4}, {"exaone4", 4},     {"gemma2", 2},
      {"gemma3", 6}, {"gemma3_text", 6}, {"gemma3n", 5},    {"gpt-oss", 2},     {"gpt_oss", 2},
      {"olmo2", 4},  {"olmo3", 4},       {"plamo3", 8},     {"smallthinker", 4}};
  const auto found = periods.find(architecture);
  return found == periods.end() ? std::nullopt : std::optional(found->second);
}

/// With a period of 0, every layer has the window.
bool slides(int64_t layer, int64_t period) { return period <= 0 || (layer + 1) % period != 0; }

/// A hybrid's other layers have no such tensor. Nor have T5's, for which llama.cpp uses no fused attention.
std::set<int64_t> blocks_with_attention_output(const Checkpoint& checkpoint) {
  constexpr std::string_view prefix = "blk.";
  std::set<int64_t> blocks;
  for (const StoredTensor& tensor : checkpoint.tensors) {
    if (!tensor.name.starts_with(prefix)) continue;
    const std::string_view rest = std::string_view(tensor.name).substr(prefix.size());
    uint32_t block = 0;
    const char* const end = std::from_chars(rest.begin(), rest.end(), block).ptr;
    if (std::string_view(end, rest.end()).starts_with(".attn_output")) blocks.insert(block);
  }
  return blocks;
}

/// The entry of layer_types for each layer, or what the older fields imply.
std::vector<std::string> layer_types_of(const ModelConfig& config, int64_t depth) {
  std::vector<std::string> types;
  if (config.has("layer_types")) {
    for (const Json& type : *config.find("layer_types")) {
      if (!type.is_string()) reject("'layer_types' must be a list of strings");
      types.push_back(type.get<std::string>());
    }
    return types;
  }
  const int64_t interval = config.size("full_attention_interval").value_or(1);
  // Some configs spell the pattern in letters, and then have the usual one.
  const Json* const pattern = config.find("sliding_window_pattern");
  const int64_t period = pattern != nullptr && pattern->is_number()
                             ? config.size_or("sliding_window_pattern", 0, 0, 0)
                             : usual_window_period(config.text("model_type")).value_or(0);
  const int64_t first_sliding =
      config.flag("use_sliding_window", true) ? config.size("max_window_layers", 0).value_or(0) : depth;
  for (int64_t layer = 0; layer < std::min(depth, max_model_tensors); ++layer) {
    types.emplace_back((layer + 1) % interval != 0                       ? "linear_attention"
                       : layer >= first_sliding && slides(layer, period) ? "sliding_attention"
                                                                         : "full_attention");
  }
  return types;
}

/// Those of a layer that sees the whole context. Latent attention is as llama.cpp runs it: on the compressed cache,
/// which all heads share.
AttentionLayer heads_of(const ModelConfig& config, const ModelFamily& family) {
  const int64_t heads = config.size_or("num_attention_heads", family.sizes.heads);
  if (family.attention == ModelFamily::Attention::latent || config.has("kv_lora_rank")) {
    const int64_t rank = config.size_or("kv_lora_rank", 512);
    return {heads, 1, rank + config.size_or("qk_rope_head_dim", 64, 0, 0), rank};
  }
  const int64_t head =
      config.size_or("head_dim", family.sizes.head_width, config.size_or("hidden_size", family.sizes.width) / heads);
  return {heads, family.key_heads(config, heads), head, head};
}

ModelAttention attention_of(const ModelConfig& config) {
  using Kind = ModelFamily::Kind;
  const ModelTask task = config.facts().task;
  const bool generates =
      task == ModelTask::unstated || (task == ModelTask::vocabulary && !config.architecture().ends_with("MaskedLM"));
  const ModelFamily family =
      find_family(config).value_or(ModelFamily{.types = "", .kind = generates ? Kind::decoder : Kind::encoder});
  if (family.types.empty() && !config.has("num_attention_heads")) return {};

  const int64_t depth = config.size_or("num_hidden_layers", family.sizes.depth);
  const AttentionLayer usual = heads_of(config, family);
  ModelAttention attention{.longest_context = config.size_or("max_position_embeddings", family.tables.positions, 0)};
  if (family.kind != Kind::decoder) {
    AttentionLayer encoder = usual;
    encoder.cached = false;
    attention.layers[encoder] = depth;
    // A decoder attends both to itself and to the encoder.
    if (family.kind == Kind::encoder_decoder)
      attention.layers[usual] = 2 * config.size_or("num_decoder_layers", family.decoder_depth, depth);
    return attention;
  }
  for (const std::string& type : layer_types_of(config, depth)) {
    if (!type.ends_with("attention") || type == "linear_attention") continue;
    AttentionLayer layer = usual;
    if (type == "sliding_attention") {
      layer.window = config.size("sliding_window", 0).value_or(0);
    } else {
      layer.kv_heads = config.size("num_global_key_value_heads").value_or(usual.kv_heads);
      if (const auto head = config.size("global_head_dim")) layer.head = layer.value_head = *head;
    }
    ++attention.layers[layer];
  }
  return attention;
}

}  // namespace

bool describes_attention(std::string_view key) {
  static const std::set<std::string_view> keys{"attention.head_count",
                                               "attention.head_count_kv",
                                               "attention.key_length",
                                               "attention.key_length_swa",
                                               "attention.recurrent_layers",
                                               "attention.sliding_window",
                                               "attention.value_length",
                                               "attention.sliding_window_pattern",
                                               "attention.value_length_swa",
                                               "block_count",
                                               "context_length",
                                               "embedding_length",
                                               "nextn_predict_layers"};
  return keys.contains(key);
}

void add_gguf_attention(const Checkpoint& checkpoint, Model& model) {
  for (const int64_t block : blocks_with_attention_output(checkpoint)) {
    // A key has one number for all layers, or one for each.
    const auto number = [&](const char* key, int64_t otherwise) -> int64_t {
      const auto found = checkpoint.numbers.find(key);
      if (found == checkpoint.numbers.end()) return otherwise;
      const std::vector<int32_t>& values = found->second;
      return values.size() == 1 ? values.front() : block < std::ssize(values) ? values[block] : otherwise;
    };
    const int64_t heads = number("attention.head_count", 0);
    const int64_t kv_heads = number("attention.head_count_kv", heads);
    // The last blocks may be those of a draft model, which an ordinary run skips.
    const bool drafts = block >= number("block_count", block + 1) - number("nextn_predict_layers", 0);
    if (heads <= 0 || kv_heads <= 0 || drafts || number("attention.recurrent_layers", 0) != 0) continue;

    const int64_t even = number("embedding_length", 0) / heads;
    AttentionLayer layer{.heads = heads,
                         .kv_heads = kv_heads,
                         .head = number("attention.key_length", even),
                         .value_head = number("attention.value_length", even),
                         .cached = checkpoint.causal};
    // The pattern is a flag for each layer, or a period. Without one, llama.cpp ignores most architectures' windows.
    const auto patterns = checkpoint.numbers.find("attention.sliding_window_pattern");
    const bool flags = patterns != checkpoint.numbers.end() && patterns->second.size() > 1;
    const int64_t pattern =
        number("attention.sliding_window_pattern", usual_window_period(checkpoint.architecture).value_or(1));
    if (flags ? pattern != 0 : slides(block, pattern)) {
      layer.window = std::max<int64_t>(number("attention.sliding_window", 0), 0);
      layer.head = number("attention.key_length_swa", layer.head);
      layer.value_head = number("attention.value_length_swa", layer.value_head);
    }
    ++model.attention.layers[layer];
    model.attention.longest_context = number("context_length", 0);
  }
}

void add_config_attention(const ModelConfig& config, Model& model) {
  try {
    model.attention = attention_of(config);
  } catch (const Error& error) {
    model.notes.push_back(fmt::format("left out: the model's attention, since in its config {}", error.what()));
  }
}

}  // namespace tftune
