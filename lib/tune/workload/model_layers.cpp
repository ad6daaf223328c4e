// Builds a model's layers from its config.json and its family's row, as Hugging Face Transformers would.
#include <algorithm>
#include <array>
#include <set>

#include "base/fail.hpp"
#include "problem/op.hpp"
#include "tune/workload/model_attention.hpp"
#include "tune/workload/model_family.hpp"

namespace tftune {
namespace {

class LayerBuilder {
 public:
  explicit LayerBuilder(const ModelConfig& config)
      : config_(config),
        family_(family_of(config)),
        width_(main_size("hidden_size", family_.sizes.width)),
        depth_(main_size("num_hidden_layers", family_.sizes.depth)),
        inner_(main_size("intermediate_size", family_.sizes.inner, 4 * width_)),
        vocabulary_(main_size("vocab_size", family_.sizes.vocabulary)),
        heads_(size("num_attention_heads", family_.sizes.heads)),
        table_width_(family_.table_width.key == nullptr
                         ? width_
                         : size(family_.table_width.key, family_.table_width.value, width_)) {}

  Model build() {
    tensors(1, vocabulary_, table_width_);
    add_stack(depth_, 1);
    const int64_t sparse = family_.mixture.experts > 0 ? add_mixtures() : 0;
    add_mlps(depth_ - sparse, inner_);
    if (family_.kind == Kind::encoder_decoder) {
      const int64_t decoders = size("num_decoder_layers", family_.decoder_depth, depth_);
      add_stack(decoders, 2);
      add_mlps(decoders, size("decoder_ffn_dim", 0, inner_));
    }
    add_head();
    add_types_and_notes();
    add_config_attention(config_, model_);
    return std::move(model_);
  }

 private:
  using Kind = ModelFamily::Kind;
  using Mlp = ModelFamily::Mlp;

  int64_t size(const char* key, int64_t family_default, std::optional<int64_t> derived = {}) const {
    return config_.size_or(key, family_default, derived);
  }

  /// As size(), for a number that may be 0.
  int64_t amount(const char* key, int64_t family_default) const { return config_.size_or(key, family_default, 0, 0); }

  /// As size(), for one that shapes the whole model, so that the user should hear of a default.
  int64_t main_size(const char* key, int64_t family_default, std::optional<int64_t> derived = {}) {
    if (family_default > 0 && config_.find(key) == nullptr)
      defaults_.push_back(fmt::format("{}={}", key, family_default));
    return size(key, family_default, derived);
  }

  bool on(ModelFamily::Setting setting) const { return setting.on(config_); }

  void tensors(int64_t count, int64_t rows, int64_t columns = 1, int64_t stacked = 1) {
    if (rows == 0) return;
    if (count > max_model_tensors - std::ssize(model_.tensors)) {
      reject("the model has more than the limit of {} tensors", max_model_tensors);
    }
    model_.tensors.insert(model_.tensors.end(), count,
                          checked_elements(std::array{stacked, rows, columns}, "a tensor"));
  }

  /// `stacked` of the matrices share one tensor.
  void linear(const Linear& layer, bool bias, int64_t stacked = 1) {
    if (layer.count == 0 || layer.n == 0 || layer.k == 0) return;
    tensors(layer.count / stacked, layer.n, layer.k, stacked);
    if (bias) tensors(layer.count / stacked, layer.n, 1, stacked);
    model_.linears.push_back(layer);
  }

  /// An encoder or a decoder, but for its MLPs. A decoder that also attends to an encoder has two attentions a block.
  void add_stack(int64_t blocks, int64_t attentions) {
    // An encoder projects its embeddings after it has summed and normalised them.
    const int64_t outer_width = family_.kind == Kind::encoder ? table_width_ : width_;
    const ModelFamily::Tables& tables = family_.tables;
    if (tables.positions > 0)
      tensors(1, size("max_position_embeddings", tables.positions) + tables.extra_positions, outer_width);
    if (tables.token_types > 0) tensors(1, amount("type_vocab_size", tables.token_types), outer_width);
    if (tables.distances > 0) tensors(1, size("relative_attention_num_buckets", tables.distances), heads_);
    tensors(family_.norms.outside, outer_width);
    tensors(blocks * family_.norms.block * (attentions + 1) / 2, width_);
    if (table_width_ != width_) {
      linear({width_, table_width_}, family_.kind == Kind::encoder);
      if (family_.kind == Kind::decoder) linear({table_width_, width_}, false);
    }
    if (family_.attention == ModelFamily::Attention::latent) return add_latent_attentions(blocks);
    add_attentions(blocks * attentions);
  }

  void add_attentions(int64_t count) {
    const int64_t head_width = size("head_dim", family_.sizes.head_width, 0);
    const int64_t each = head_width > 0 ? head_width : std::max<int64_t>(width_ / heads_, 1);
    // In the older families, which have plain MLPs, the heads always fill the width, whatever their number.
    const bool square = head_width == 0 && family_.mlp == Mlp::plain;
    const int64_t key_heads = family_.key_heads(config_, heads_);
    const int64_t query = square ? width_ : heads_ * each;
    const int64_t key = key_heads == heads_ ? query : key_heads * each;
    const bool fused = family_.attention == ModelFamily::Attention::fused;
    linear({fused ? query + 2 * key : query, width_, count}, on(family_.biases.qkv));
    if (!fused) linear({key, width_, 2 * count}, on(family_.biases.qkv));
    linear({width_, query, count}, on(family_.biases.out));
    if (on(family_.head_norms)) tensors(2 * count, each);
    if (on(family_.whole_norms)) {
      tensors(count, query);
      tensors(count, key);
    }
    if (family_.sinks) tensors(count, heads_);
  }

  /// The defaults are those of every DeepSeek model.
  void add_latent_attentions(int64_t count) {
    const int64_t query_rank = amount("q_lora_rank", 1536);
    const int64_t key_rank = size("kv_lora_rank", 512);
    const int64_t rotated = amount("qk_rope_head_dim", 64);
    const int64_t unrotated = amount("qk_nope_head_dim", 128);
    const int64_t value = size("v_head_dim", 128);
    linear({query_rank, width_, count}, on(family_.biases.qkv));
    tensors(count, query_rank);
    linear({heads_ * (rotated + unrotated), query_rank > 0 ? query_rank : width_, count}, false);
    linear({key_rank + rotated, width_, count}, on(family_.biases.qkv));
    tensors(count, key_rank);
    linear({heads_ * (unrotated + value), key_rank, count}, false);
    linear({width_, heads_ * value, count}, on(family_.biases.out));
  }

  /// `up` has the size, count and routing of the up matrices.
  void add_mlps(Linear up, Mlp kind, bool bias, int64_t stacked = 1) {
    Linear down = up;
    std::swap(down.n, down.k);
    if (kind == Mlp::gated) up.count *= 2;
    if (kind == Mlp::fused) up.n *= 2;
    linear(up, bias, stacked);
    linear(down, bias, stacked);
  }

  void add_mlps(int64_t count, int64_t inner) { add_mlps({inner, width_, count}, family_.mlp, on(family_.biases.mlp)); }

  int64_t count_sparse_blocks() const {
    std::set<int64_t> dense;
    if (config_.has("mlp_only_layers")) {
      for (const Json& block : *config_.find("mlp_only_layers"))
        dense.insert(integer_from(block, "mlp_only_layers", 0, INT64_MAX));
    }
    const int64_t step = size("decoder_sparse_step", 1);
    int64_t count = 0;
    for (int64_t block = amount("first_k_dense_replace", family_.mixture.dense_blocks); block < depth_; ++block) {
      if ((block + 1) % step == 0 && !dense.contains(block)) ++count;
    }
    return count;
  }

  /// Returns the number of blocks that have experts in place of an MLP.
  int64_t add_mixtures() {
    const ModelFamily::Mixture& mixture = family_.mixture;
    const int64_t blocks = count_sparse_blocks();
    const int64_t experts = main_size("num_experts", mixture.experts);
    const int64_t used = main_size("num_experts_per_tok", mixture.used);
    if (used > experts) reject("'num_experts_per_tok' must be at most the {} experts; got {}", experts, used);
    const int64_t inner = mixture.inner > 0 ? size("moe_intermediate_size", mixture.inner) : inner_;
    linear({experts, width_, blocks}, mixture.bias);
    add_mlps({.n = inner, .k = width_, .count = blocks * experts, .experts = experts, .experts_used = used},
             mixture.stacked ? Mlp::fused : Mlp::gated, mixture.bias, mixture.stacked ? experts : 1);
    if (mixture.shared > 0) add_mlps(blocks, inner * amount("n_shared_experts", mixture.shared));
    if (mixture.shared_inner > 0) {
      add_mlps(blocks, amount("shared_expert_intermediate_size", mixture.shared_inner));
      linear({1, width_, blocks}, false);
    }
    return blocks;
  }

  /// The dense layer with which an encoder's head starts, and its norm if it has one.
  void add_transform(int64_t n, bool normalised, bool head) {
    linear({.n = n, .k = width_, .head = head}, !family_.heads_transform);
    if (normalised) tensors(family_.norms.block / 2, n);
  }

  void add_head() {
    using enum ModelTask;
    const bool encoder = family_.kind == Kind::encoder;
    const bool decoder = family_.kind == Kind::decoder;
    ModelTask task = config_.facts().task;
    if (task == unstated) task = encoder ? features : vocabulary;
    if (task == vocabulary) {
      if (encoder) add_transform(table_width_, true, true);
      if (!config_.flag("tie_word_embeddings", family_.tied)) tensors(1, vocabulary_, table_width_);
      if (encoder || on(family_.biases.head)) tensors(1, vocabulary_);
      model_.linears.push_back({.n = vocabulary_, .k = table_width_, .head = true});
    } else if (task == features) {
      if (family_.pooler) add_transform(width_, false, true);
    } else if (task == other) {
      model_.notes.push_back(fmt::format("left out: the head of {}, which is not known; pass the weights to include it",
                                         config_.architecture()));
    } else {
      const bool pooled = task == sequence_labels;
      const int64_t named = config_.has("id2label") ? std::ssize(*config_.find("id2label")) : 2;
      if ((pooled && !decoder) || family_.heads_transform) add_transform(width_, family_.heads_transform, pooled);
      linear({.n = task == answer_span ? 2 : size("num_labels", 0, named),
              .k = decoder ? table_width_ : width_,
              .head = pooled},
             !(pooled && decoder));
    }
  }

  void add_types_and_notes() {
    std::vector<std::string>& notes = model_.notes;
    if (config_.multimodal())
      notes.emplace_back("only the language model is tuned; pass the weights to include the other towers");
    if (!defaults_.empty()) {
      notes.push_back(fmt::format("the config leaves out sizes, which take the defaults of {}: {}",
                                  config_.text("model_type"), fmt::join(defaults_, ", ")));
    }
    model_.quantised = config_.has("quantization_config");
    const std::string type = config_.text("dtype");
    if (model_.quantised) {
      const Json& scheme = *config_.find("quantization_config");
      notes.push_back(fmt::format(
          "the model is quantised{}, which tftune has no kernels for: its layers are tuned as fp32, and it has no "
          "optimizer step",
          scheme.contains("quant_method") ? fmt::format(" ({})", text_at(scheme, "quant_method")) : ""));
    } else if (type.ends_with("float16")) {
      for (Linear& layer : model_.linears) layer.format = type.ends_with("bfloat16") ? "bf16" : "f16";
    } else if (!type.empty() && !type.ends_with("float32")) {
      notes.push_back(fmt::format("the weights are {}, which tftune has no kernels for: they are tuned as fp32", type));
    }
  }

  const ModelConfig& config_;
  ModelFamily family_;
  std::vector<std::string> defaults_;
  int64_t width_;
  int64_t depth_;
  int64_t inner_;
  int64_t vocabulary_;
  int64_t heads_;
  int64_t table_width_;
  Model model_;
};

}  // namespace

Model read_model_config(const std::filesystem::path& file) {
  const Json json = read_json(file, max_config_bytes);
  return in_context(file.string(), [&] { return LayerBuilder(ModelConfig(json)).build(); });
}

}  // namespace tftune
