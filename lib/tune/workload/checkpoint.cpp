#include "tune/workload/checkpoint.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "problem/op.hpp"

namespace tftune {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool has_part(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

/// The layer's own name: "c_fc" for "h.0.mlp.c_fc.weight", "codebooks" for "codebooks.3.weight".
std::string layer_name(const std::string& tensor) {
  std::vector<std::string> path = split(lower_case(tensor), '.');
  while (path.size() > 1 &&
         (path.back() == "weight" || path.back().find_first_not_of("0123456789") == std::string::npos)) {
    path.pop_back();
  }
  return path.back();
}

bool is_token_table(const std::string& layer) {
  return is_one_of(layer, {"wte", "shared", "token_embd", "embed_tokens", "tok_embeddings", "word_embeddings",
                           "embed_in", "embeddings"});
}

/// Whether the layer is an embedding table, which is indexed rather than multiplied.
bool is_table(const std::string& layer) {
  const bool projection = layer == "embed_out" || has_part(layer, {"proj", "mapping", "linear"});
  return is_token_table(layer) || is_one_of(layer, {"wpe", "token_types", "attn_rel_b"}) ||
         (!projection && has_part(layer, {"embed", "embd", "_emb", "relative_attention_bias", "position_bias"}));
}

bool is_head(const std::string& tensor, const std::string& layer) {
  return is_one_of(layer, {"lm_head", "embed_out", "score", "classifier"}) || tensor == "output.weight" ||
         has_part(tensor, {"pooler.", "predictions.decoder", "lm_head."});
}

/// Saved with the parameters, but not trained: attention masks and rotary frequencies.
bool is_buffer(const StoredTensor& tensor) {
  return tensor.storage == Storage::integer ||
         has_part(tensor.name, {"masked_bias", "inv_freq", "rope_freqs", "running_"}) ||
         (tensor.name.ends_with(".bias") && tensor.shape.size() == 4);
}

class Classifier {
 public:
  explicit Classifier(const std::vector<StoredTensor>& tensors) {
    for (const StoredTensor& tensor : tensors) by_name_.emplace(tensor.name, &tensor);
    for (const StoredTensor& tensor : tensors) add(tensor);
  }

  Model finish() {
    // A language model without an output layer of its own multiplies by its token table.
    if (token_table_ != nullptr && !has_head_) add_linear(*token_table_, true);
    if (model_.linears.empty()) {
      reject("it has no linear layer in a float type or Q1_0{}",
             skipped_ == 0 ? "" : "; for its shapes in fp32, pass the model's config.json");
    }
    if (skipped_ > 0) {
      model_.notes.push_back(
          fmt::format("{} layers are left out: tftune has kernels for no quantised type but Q1_0", skipped_));
    }
    if (quantised_) model_.tensors.clear();
    return std::move(model_);
  }

 private:
  void add(const StoredTensor& tensor) {
    if (std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent < 0; }))
      reject("{} has a negative extent", tensor.name);
    const int64_t size = checked_elements(tensor.shape, tensor.name);
    if (size == 0 || is_buffer(tensor)) return;
    model_.tensors.push_back(size);
    quantised_ |= tensor.storage != Storage::floating;
    const std::string layer = layer_name(tensor.name);
    const bool matrix = tensor.shape.size() == 2 || (tensor.shape.size() == 3 && layer.ends_with("_exps"));
    if (!matrix || !tensor.name.ends_with("weight") || has_part(layer, {"norm", "conv"})) return;
    if (is_table(layer)) {
      if (is_token_table(layer)) token_table_ = &tensor;
      return;
    }
    has_head_ |= is_head(tensor.name, layer);
    add_linear(tensor, is_head(tensor.name, layer));
  }

  void add_linear(const StoredTensor& tensor, bool head) {
    if (tensor.storage == Storage::quantised) {
      ++skipped_;
      return;
    }
    Linear linear{.n = tensor.shape.end()[-2],
                  .k = tensor.shape.back(),
                  .count = tensor.shape.size() == 3 ? tensor.shape[0] : 1,
                  .one_bit = tensor.storage == Storage::one_bit,
                  .head = head};
    // GPT-2's Conv1D stores [k, n]. Other models reuse its layer names for [n, k], so the bias's length decides.
    const auto bias =
        by_name_.find(tensor.name.substr(0, tensor.name.size() - std::string_view("weight").size()) + "bias");
    if (bias != by_name_.end() && bias->second->shape == std::vector{linear.k}) std::swap(linear.n, linear.k);
    model_.linears.push_back(linear);
  }

  std::map<std::string, const StoredTensor*> by_name_;
  Model model_;
  const StoredTensor* token_table_ = nullptr;
  bool has_head_ = false;
  bool quantised_ = false;
  int64_t skipped_ = 0;
};

}  // namespace

Model model_of_checkpoint(const std::vector<StoredTensor>& tensors) {
  if (std::ssize(tensors) > max_model_tensors)
    reject("the model has more than the limit of {} tensors", max_model_tensors);
  return Classifier(tensors).finish();
}

}  // namespace tftune
