#include "tune/workload/model_family.hpp"

#include <set>

#include "base/fail.hpp"

namespace tftune {
namespace {

void adjust_falcon(const ModelConfig& config, ModelFamily& family) {
  const bool grouped = config.flag("new_decoder_architecture", false);
  if (grouped) family.multi_query = {};
  const int64_t norms = config.size("num_ln_in_parallel_attn").value_or(grouped ? 2 : 1);
  if (config.flag("parallel_attn", true) && norms == 1) family.norms.block = 2;
}

void adjust_opt(const ModelConfig& config, ModelFamily& family) {
  if (!config.flag("do_layer_norm_before", true)) family.norms.outside = 0;
}

void adjust_stablelm(const ModelConfig& config, ModelFamily& family) {
  if (config.flag("use_parallel_residual", false)) family.norms.block = 2;
}

void adjust_t5(const ModelConfig& config, ModelFamily& family) {
  const std::string mlp = config.text("feed_forward_proj");
  if (!mlp.empty()) family.mlp = mlp.starts_with("gated") ? ModelFamily::Mlp::gated : ModelFamily::Mlp::plain;
  if (config.architecture().ends_with("EncoderModel") || config.facts().task == ModelTask::token_labels) {
    family.kind = ModelFamily::Kind::encoder;
  }
}

constexpr ModelFamily::Biases biases_by(const char* key, bool fallback) {
  const ModelFamily::Setting setting{fallback ? 1 : 0, key};
  return {setting, setting, setting};
}

const std::vector<ModelFamily>& model_families() {
  using Attention = ModelFamily::Attention;
  using Kind = ModelFamily::Kind;
  using Mlp = ModelFamily::Mlp;
  constexpr ModelFamily::Setting always{1};
  constexpr ModelFamily::Setting if_asked{0, "attention_bias"};
  constexpr ModelFamily::Setting unless_refused{1, "attention_bias"};
  constexpr ModelFamily::Biases all_biases{always, always, always};
  constexpr ModelFamily::Biases attention_biases{if_asked, if_asked};
  constexpr ModelFamily::Biases llama_biases{if_asked, if_asked, {0, "mlp_bias"}};
  constexpr ModelFamily::Norms layer_norms{4, 2};
  // The sizes are those of the vocabulary, the width, the MLP, the depth, the heads, the key heads and one head.
  // clang-format off
  static const std::vector<ModelFamily> families{
      // Decoders.
      {.types = "bloom", .sizes = {250880, 64, 0, 2, 8}, .tied = true, .attention = Attention::fused,
       .mlp = Mlp::plain, .biases = all_biases, .norms = {4, 4}},
      {.types = "cohere, cohere2", .sizes = {256000, 8192, 22528, 40, 64}, .tied = true, .biases = attention_biases,
       .norms = {1, 1}, .whole_norms = {0, "use_qk_norm"}},
      {.types = "ernie4_5", .sizes = {103424, 1024, 3072, 18, 16, 2, 128}, .tied = true,
       .biases = biases_by("use_bias", false)},
      {.types = "exaone4", .sizes = {102400, 4096, 16384, 32, 32, 32}, .head_norms = always},
      {.types = "falcon", .sizes = {65024, 4544, 0, 32, 71}, .tied = true, .attention = Attention::fused,
       .mlp = Mlp::plain, .biases = biases_by("bias", false), .norms = layer_norms, .multi_query = {1, "multi_query"},
       .adjust = adjust_falcon},
      {.types = "gemma", .sizes = {256000, 3072, 24576, 28, 16, 16, 256}, .tied = true, .biases = attention_biases},
      {.types = "gemma2", .sizes = {256000, 2304, 9216, 26, 8, 4, 256}, .tied = true, .biases = attention_biases,
       .norms = {4, 1}},
      {.types = "gemma3_text", .sizes = {262208, 2304, 9216, 26, 8, 4, 256}, .tied = true, .biases = attention_biases,
       .norms = {4, 1}, .head_norms = always},
      {.types = "glm", .sizes = {151552, 4096, 13696, 40, 32, 2, 128}, .mlp = Mlp::fused,
       .biases = {.qkv = unless_refused}},
      {.types = "glm4", .sizes = {151552, 4096, 13696, 40, 32, 2, 128}, .mlp = Mlp::fused,
       .biases = {.qkv = unless_refused}, .norms = {4, 1}},
      {.types = "gpt2", .sizes = {50257, 768, 0, 12, 12}, .tied = true, .attention = Attention::fused,
       .mlp = Mlp::plain, .biases = all_biases, .norms = layer_norms, .tables = {.positions = 1024}},
      {.types = "gpt_bigcode", .sizes = {50257, 768, 0, 12, 12}, .tied = true, .attention = Attention::fused,
       .mlp = Mlp::plain, .biases = all_biases, .norms = layer_norms, .multi_query = {1, "multi_query"},
       .tables = {.positions = 1024}},
      {.types = "gpt_neox", .sizes = {50432, 6144, 24576, 44, 64}, .attention = Attention::fused, .mlp = Mlp::plain,
       .biases = {unless_refused, unless_refused, always}, .norms = layer_norms},
      {.types = "gptj", .sizes = {50400, 4096, 0, 28, 16}, .mlp = Mlp::plain,
       .biases = {.mlp = always, .head = always}, .norms = {2, 2}},
      {.types = "granite, llama", .sizes = {32000, 4096, 11008, 32, 32}, .biases = llama_biases},
      {.types = "ministral, mistral", .sizes = {32000, 4096, 14336, 32, 32, 8}},
      {.types = "ministral3", .sizes = {131072, 4096, 14336, 34, 32, 8, 128}},
      {.types = "nemotron", .sizes = {256000, 6144, 24576, 32, 48}, .mlp = Mlp::plain, .biases = llama_biases,
       .norms = layer_norms},
      {.types = "olmo", .sizes = {50304, 4096, 11008, 32, 32}, .biases = attention_biases, .norms = {0, 0}},
      {.types = "olmo2, olmo3", .sizes = {50304, 4096, 11008, 32, 32}, .biases = attention_biases,
       .whole_norms = always},
      {.types = "opt", .sizes = {50272, 768, 3072, 12, 12}, .tied = true, .mlp = Mlp::plain,
       .biases = biases_by("enable_bias", true), .norms = layer_norms, .table_width = {0, "word_embed_proj_dim"},
       .tables = {.positions = 2048, .extra_positions = 2}, .adjust = adjust_opt},
      {.types = "phi", .sizes = {51200, 2048, 8192, 24, 32}, .mlp = Mlp::plain,
       .biases = {always, always, always, always}, .norms = {2, 2}},
      {.types = "phi3", .sizes = {32064, 3072, 8192, 32, 32}, .attention = Attention::fused, .mlp = Mlp::fused},
      {.types = "qwen2", .sizes = {151936, 4096, 22016, 32, 32, 32}, .biases = {.qkv = always}},
      {.types = "qwen2_vl, qwen2_vl_text, qwen2_5_vl, qwen2_5_vl_text", .sizes = {152064, 8192, 29568, 80, 64, 8},
       .biases = {.qkv = always}},
      {.types = "qwen3, qwen3_vl_text", .sizes = {151936, 4096, 22016, 32, 32, 32, 128}, .biases = attention_biases,
       .head_norms = always},
      {.types = "seed_oss", .sizes = {155136, 4096, 27648, 64, 80, 8, 128},
       .biases = {unless_refused, {0, "attention_out_bias"}, {0, "mlp_bias"}}},
      {.types = "smollm3", .sizes = {128256, 2048, 11008, 36, 16, 4}, .tied = true, .biases = llama_biases},
      {.types = "stablelm", .sizes = {50304, 2560, 6912, 32, 32, 32}, .biases = {.qkv = {0, "use_qkv_bias"}},
       .norms = layer_norms, .whole_norms = {0, "qk_layernorm"}, .adjust = adjust_stablelm},
      {.types = "starcoder2", .sizes = {49152, 3072, 12288, 30, 24, 2}, .tied = true, .mlp = Mlp::plain,
       .biases = biases_by("use_bias", true), .norms = layer_norms},

      // Mixtures of experts.
      {.types = "deepseek_v2", .sizes = {102400, 4096, 11008, 32, 32}, .attention = Attention::latent,
       .biases = llama_biases, .mixture = {.experts = 64, .inner = 1407, .shared = 2}},
      {.types = "deepseek_v3", .sizes = {129280, 7168, 18432, 61, 128}, .attention = Attention::latent,
       .biases = attention_biases,
       .mixture = {.experts = 256, .used = 8, .inner = 2048, .shared = 1, .dense_blocks = 3}},
      {.types = "glm4_moe", .sizes = {151552, 4096, 10944, 46, 96, 8}, .biases = {.qkv = if_asked},
       .head_norms = {0, "use_qk_norm"},
       .mixture = {.experts = 128, .used = 8, .inner = 1408, .shared = 1, .dense_blocks = 1}},
      {.types = "gpt_oss", .sizes = {201088, 2880, 2880, 36, 64, 8, 64}, .biases = {unless_refused, unless_refused},
       .mixture = {.experts = 128, .used = 4, .stacked = true, .bias = true}, .sinks = true},
      {.types = "granitemoe", .sizes = {32000, 4096, 11008, 32, 32}, .biases = attention_biases,
       .mixture = {.experts = 8, .used = 2, .stacked = true}},
      {.types = "mixtral", .sizes = {32000, 4096, 14336, 32, 32, 8}, .mixture = {.experts = 8, .used = 2}},
      {.types = "olmoe", .sizes = {50304, 2048, 2048, 16, 16}, .biases = attention_biases, .whole_norms = always,
       .mixture = {.experts = 64, .used = 8}},
      {.types = "phimoe", .sizes = {32064, 4096, 6400, 32, 32, 8},
       .biases = {.qkv = if_asked, .out = if_asked, .head = {0, "lm_head_bias"}}, .norms = layer_norms,
       .mixture = {.experts = 16, .used = 2}},
      {.types = "qwen2_moe", .sizes = {151936, 2048, 5632, 24, 16, 16}, .biases = {.qkv = {1, "qkv_bias"}},
       .mixture = {.experts = 60, .used = 4, .inner = 1408, .shared_inner = 5632}},
      {.types = "qwen3_moe", .sizes = {151936, 2048, 6144, 24, 32, 4}, .biases = attention_biases,
       .head_norms = always, .mixture = {.experts = 128, .used = 8, .inner = 768}},
      {.types = "qwen3_vl_moe_text", .sizes = {151936, 2048, 5632, 24, 16, 16}, .biases = attention_biases,
       .head_norms = always, .mixture = {.experts = 60, .used = 4, .inner = 1408, .stacked = true}},

      // Encoders.
      {.types = "bert, camembert, xlm-roberta", .sizes = {30522, 768, 3072, 12, 12}, .kind = Kind::encoder,
       .tied = true, .mlp = Mlp::plain, .biases = all_biases, .norms = layer_norms,
       .tables = {.positions = 512, .token_types = 2}, .pooler = true},
      {.types = "distilbert", .sizes = {30522, 768, 3072, 6, 12}, .kind = Kind::encoder, .tied = true,
       .mlp = Mlp::plain, .biases = all_biases, .norms = layer_norms, .tables = {.positions = 512}},
      {.types = "electra", .sizes = {30522, 256, 1024, 12, 4}, .kind = Kind::encoder, .tied = true, .mlp = Mlp::plain,
       .biases = all_biases, .norms = layer_norms, .table_width = {128, "embedding_size"},
       .tables = {.positions = 512, .token_types = 2}},
      {.types = "modernbert", .sizes = {50368, 768, 1152, 22, 12}, .kind = Kind::encoder, .tied = true,
       .attention = Attention::fused, .mlp = Mlp::fused, .biases = llama_biases, .heads_transform = true},
      {.types = "mpnet", .sizes = {30527, 768, 3072, 12, 12}, .kind = Kind::encoder, .tied = true, .mlp = Mlp::plain,
       .biases = all_biases, .norms = layer_norms, .tables = {.positions = 512, .distances = 32}, .pooler = true},
      {.types = "roberta", .sizes = {50265, 768, 3072, 12, 12}, .kind = Kind::encoder, .tied = true, .mlp = Mlp::plain,
       .biases = all_biases, .norms = layer_norms, .tables = {.positions = 512, .token_types = 2}, .pooler = true},

      // Encoders with decoders.
      {.types = "bart", .sizes = {50265, 1024, 4096, 12, 16}, .kind = Kind::encoder_decoder, .tied = true,
       .mlp = Mlp::plain, .biases = all_biases, .norms = layer_norms,
       .tables = {.positions = 1024, .extra_positions = 2}, .decoder_depth = 12},
      {.types = "mbart", .sizes = {50265, 1024, 4096, 12, 16}, .kind = Kind::encoder_decoder, .tied = true,
       .mlp = Mlp::plain, .biases = all_biases, .norms = {4, 4}, .tables = {.positions = 1024, .extra_positions = 2},
       .decoder_depth = 12},
      {.types = "mt5", .sizes = {250112, 512, 1024, 8, 6, 0, 64}, .kind = Kind::encoder_decoder, .tied = true,
       .tables = {.distances = 32}, .adjust = adjust_t5},
      {.types = "t5", .sizes = {32128, 512, 2048, 6, 8, 0, 64}, .kind = Kind::encoder_decoder, .tied = true,
       .mlp = Mlp::plain, .tables = {.distances = 32}, .adjust = adjust_t5},
  };
  // clang-format on
  return families;
}

}  // namespace

std::optional<ModelFamily> find_family(const ModelConfig& config) {
  const std::string type = lower_case(trim(config.text("model_type")));
  for (ModelFamily family : model_families()) {
    if (std::ranges::count(split(family.types, ','), type) == 0) continue;
    if (family.adjust != nullptr) family.adjust(config, family);
    return family;
  }
  return std::nullopt;
}

ModelFamily family_of(const ModelConfig& config) {
  if (!config.has("model_type")) reject("not a model's config.json: it has no 'model_type'");
  if (const auto family = find_family(config)) return *family;
  std::set<std::string> known;
  for (const ModelFamily& family : model_families()) {
    for (const std::string& name : split(family.types, ',')) known.insert(name);
  }
  reject(
      "the architecture '{}' is not known, and its shapes are not guessed. Pass the model's .safetensors or .gguf "
      "file, which works for any architecture, or name shapes with --shape. Known: {}",
      lower_case(trim(config.text("model_type"))), fmt::join(known, ", "));
}

}  // namespace tftune
