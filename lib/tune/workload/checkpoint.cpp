#include "tune/workload/checkpoint.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "ops/matmul/formats.hpp"
#include "problem/op.hpp"
#include "tune/workload/tensor_name.hpp"

namespace tftune {
namespace {

/// As in Mixtral. Mixtures of many small experts use more, but no number fits them all.
constexpr int64_t assumed_experts_used = 2;

double stored_bytes(const StoredTensor& tensor) {
  return static_cast<double>(checked_elements(tensor.shape, tensor.name)) * tensor.type.bits / 8;
}

/// "h.0.fc" for "h.0.fc.weight".
std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

/// The tensors that one note is about.
class TensorGroup {
 public:
  void add(const StoredTensor& tensor) {
    ++count_;
    bytes_ += stored_bytes(tensor);
    bytes_by_pattern_[TensorName(tensor.name).pattern()] += stored_bytes(tensor);
  }

  bool empty() const { return count_ == 0; }

  /// Their number, their share, and the names of those that weigh the most.
  std::string describe(double checkpoint_bytes) const {
    constexpr size_t most_names = 4;
    std::multimap<double, std::string, std::greater<>> largest;
    for (const auto& [pattern, bytes] : bytes_by_pattern_) largest.emplace(bytes, pattern);
    std::vector<std::string> names;
    for (const auto& [bytes, pattern] : largest) {
      if (names.size() < most_names) names.push_back(pattern);
    }
    if (largest.size() > most_names) names.push_back(fmt::format("and {} more", largest.size() - most_names));
    const double percent = 100 * bytes_ / checkpoint_bytes;
    return fmt::format("{}, {}% of the checkpoint's bytes: {}", counted(count_, "tensor"),
                       percent < 0.1 ? "under 0.1" : fmt::format("{:.1f}", percent), fmt::join(names, ", "));
  }

 private:
  int64_t count_ = 0;
  double bytes_ = 0;
  std::map<std::string, double> bytes_by_pattern_;
};

class Classifier {
 public:
  explicit Classifier(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
    for (const StoredTensor& tensor : checkpoint.tensors) index(tensor);
  }

  Model classify() {
    for (const StoredTensor& tensor : checkpoint_.tensors) add(tensor);
    if (token_table_ != nullptr && !has_vocabulary_head_ && ties_head()) {
      add_linear(*token_table_, {.n = token_table_->shape[0], .k = token_table_->shape[1], .head = true});
    }
    add_notes();
    if (model_.linears.empty()) {
      model_.notes.insert(model_.notes.begin(), "it has no linear layer in a type that tftune has kernels for");
      reject("{}", fmt::join(model_.notes, "; "));
    }
    return std::move(model_);
  }

 private:
  /// Collects what the role of one tensor may depend on in the others.
  void index(const StoredTensor& tensor) {
    if (std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent < 0; }))
      reject("{} has a negative extent", tensor.name);
    const double bytes = stored_bytes(tensor);
    if (bytes == 0) return;
    bytes_ += bytes;
    by_name_.emplace(tensor.name, &tensor);
    const TensorName name(tensor.name);
    if (tensor.type.storage == Storage::quantised) quantised_types_.insert(tensor.type.name);
    if (tensor.type.storage == Storage::quantised && !name.is_table()) {
      quantised_modules_.insert(module_of(tensor.name));
    }
    if (const auto expert = name.expert()) {
      int64_t& experts = experts_by_mixture_[expert->mixture];
      experts = std::max(experts, expert->index + 1);
    }
    if (name.is_token_table() && tensor.shape.size() == 2 &&
        (token_table_ == nullptr || tensor.shape[0] > token_table_->shape[0])) {
      token_table_ = &tensor;
    }
  }

  void add(const StoredTensor& tensor) {
    const TensorName name(tensor.name);
    const std::vector<int64_t>& shape = tensor.shape;
    const Storage storage = tensor.type.storage;
    const int64_t size = checked_elements(shape, tensor.name);
    const bool mask = tensor.name.ends_with(".bias") && shape.size() == 4;
    if (size == 0 || name.is_buffer() || mask) return;
    if (storage != Storage::integer) model_.tensors.push_back(size);
    model_.quantised |= storage == Storage::quantised || storage == Storage::blocks;
    if (name.is_bias() || name.is_norm()) return;

    const bool weight = name.is_weight() && storage != Storage::integer;
    // A layer with a bias is multiplied, whatever its name. A convolution may embed an image's patches.
    if (name.is_table() && bias_of(tensor) == nullptr && !(weight && shape.size() > 2)) return;
    has_vocabulary_head_ |= is_vocabulary_head(tensor, name);
    if (in_quantised_layer(tensor)) return quantised_.add(tensor);
    if (weight && shape.size() == 2 && !name.is_convolution()) return add_matrix(tensor, name);
    // Scales, gates and class tokens are vectors, though they may be stored with more dimensions.
    if (std::ranges::count_if(shape, [](int64_t extent) { return extent > 1; }) <= 1) return;
    if (storage == Storage::integer) return unknown_.add(tensor);
    if (shape.size() == 3 && name.is_head_stack()) return add_linear(tensor, {shape[1], shape[2], shape[0]});
    if (shape.size() == 3 && name.is_expert_stack()) return add_expert_stack(tensor, name);
    if (!weight) return unknown_.add(tensor);
    if (shape.size() == 2 || size != shape[0] * shape[1]) return convolutions_.add(tensor);
    pointwise_.add(tensor);
    add_linear(tensor, {shape[0], shape[1]});
  }

  const StoredTensor* bias_of(const StoredTensor& tensor) const {
    if (!tensor.name.ends_with("weight")) return nullptr;
    const auto bias = by_name_.find(tensor.name.substr(0, tensor.name.rfind("weight")) + "bias");
    return bias == by_name_.end() ? nullptr : bias->second;
  }

  /// Scales and zero points lie beside a quantised weight, or below it, as in "fc.weight.absmax".
  bool in_quantised_layer(const StoredTensor& tensor) const {
    const std::string module = module_of(tensor.name);
    return quantised_modules_.contains(module) ||
           (module.find(".weight") != std::string::npos &&
            quantised_modules_.contains(module.substr(0, module.rfind(".weight"))));
  }

  /// Whether the tensor lies outside the blocks, and has a row or an element for each token.
  bool spans_vocabulary(const StoredTensor& tensor, const TensorName& name) const {
    return token_table_ != nullptr && !tensor.shape.empty() && tensor.shape[0] == token_table_->shape[0] &&
           !name.in_numbered_block();
  }

  bool is_vocabulary_head(const StoredTensor& tensor, const TensorName& name) const {
    return name.is_vocabulary_head() ||
           (name.is_weight() && tensor.shape.size() == 2 && spans_vocabulary(tensor, name));
  }

  void add_matrix(const StoredTensor& tensor, const TensorName& name) {
    const ModelTask task = checkpoint_.facts.task;
    const bool every_position = task == ModelTask::token_labels || task == ModelTask::answer_span;
    Linear linear{
        .n = tensor.shape[0],
        .k = tensor.shape[1],
        .head = is_vocabulary_head(tensor, name) || (name.in_head() && !(every_position && name.is_label_head()))};
    // GPT-2's Conv1D stores [k, n]. Other models reuse its layer names for [n, k], so the bias's length decides.
    const StoredTensor* bias = bias_of(tensor);
    if (bias != nullptr && bias->shape == std::vector{linear.k}) std::swap(linear.n, linear.k);
    if (const auto expert = name.expert()) linear.experts = experts_by_mixture_.at(expert->mixture);
    add_linear(tensor, linear);
  }

  /// Some models stack [n, k] matrices and others [k, n], under the same names. The model's width tells them apart: it
  /// is the n of a down projection, and the k of the others.
  void add_expert_stack(const StoredTensor& tensor, const TensorName& name) {
    Linear linear{.n = tensor.shape[1], .k = tensor.shape[2], .count = tensor.shape[0], .experts = tensor.shape[0]};
    if (!name.is_gguf_stack() && linear.n != linear.k) {
      int64_t width = checkpoint_.facts.width;
      if (width == 0 && token_table_ != nullptr) width = token_table_->shape[1];
      if (linear.n != width && linear.k != width) return unknown_.add(tensor);
      if ((linear.n == width) != name.is_down_projection()) std::swap(linear.n, linear.k);
    }
    add_linear(tensor, linear);
  }

  /// Equal layers are counted together, so that a mixture's calls are rounded once and not for each expert.
  void add_linear(const StoredTensor& tensor, Linear linear) {
    if (tensor.type.storage == Storage::quantised) return quantised_.add(tensor);
    const Format* const format = find_format(tensor.type.name);
    if (format == nullptr) other_floats_.insert(tensor.type.name);
    if (format != nullptr && format->name != "f32") linear.format = format->name;
    if (linear.experts > 1) {
      const int64_t used = checkpoint_.facts.experts_used;
      linear.experts_used = std::min(used > 0 ? used : assumed_experts_used, linear.experts);
      if (used == 0) assumed_experts_.add(tensor);
    }
    const int64_t count = std::exchange(linear.count, 0);
    const auto [place, added] = places_.try_emplace(linear, model_.linears.size());
    if (added) model_.linears.push_back(linear);
    int64_t& total = model_.linears[place->second].count;
    total = std::min(total + count, max_elements);
  }

  /// Whether a model without an output layer of its own multiplies by its token table.
  bool ties_head() const {
    const ModelTask task = checkpoint_.facts.task;
    if (task != ModelTask::unstated && task != ModelTask::other) return task == ModelTask::vocabulary;
    bool headless = task == ModelTask::other;
    bool encoder = false;
    bool decoder = false;
    for (const StoredTensor& tensor : checkpoint_.tensors) {
      const TensorName name(tensor.name);
      // A masked language model stores its head's bias, though not its matrix.
      if (name.is_bias() && spans_vocabulary(tensor, name)) return true;
      headless |= name.is_encoder_table() || name.is_label_head();
      encoder |= name.in_encoder();
      decoder |= name.in_decoder();
    }
    return !headless && (decoder || !encoder);
  }

  void add_notes() {
    const auto note = [&](const TensorGroup& group, const std::string& text) {
      if (!group.empty()) model_.notes.push_back(fmt::format("{} ({})", text, group.describe(bytes_)));
    };
    note(quantised_, fmt::format("left out: quantised layers in {}, which tftune has no kernels for",
                                 fmt::join(quantised_types_, " and ")));
    note(convolutions_, "left out: convolutions that are wider than one position, which tftune has no kernels for");
    note(unknown_, "left out: tensors whose use is not known");
    note(pointwise_, "1x1 convolutions are tuned as products with a row for each position, so --batch counts pixels");
    note(assumed_experts_,
         fmt::format("each token is assumed to use {} experts; to set the number, give num_experts_per_tok in a "
                     "config.json beside the weights",
                     assumed_experts_used));
    if (!other_floats_.empty()) {
      model_.notes.push_back(fmt::format("weights in {}, which tftune has no kernels for, are tuned as fp32",
                                         fmt::join(other_floats_, " and ")));
    }
  }

  const Checkpoint& checkpoint_;
  double bytes_ = 0;
  std::map<std::string, const StoredTensor*> by_name_;
  std::set<std::string> quantised_modules_, quantised_types_;
  std::map<std::string, int64_t> experts_by_mixture_;
  const StoredTensor* token_table_ = nullptr;

  Model model_;
  std::map<Linear, size_t> places_;
  bool has_vocabulary_head_ = false;
  std::set<std::string> other_floats_;
  TensorGroup quantised_;
  TensorGroup convolutions_;
  TensorGroup unknown_;
  TensorGroup pointwise_;
  TensorGroup assumed_experts_;
};

}  // namespace

Model model_of_checkpoint(const Checkpoint& checkpoint) {
  if (std::ssize(checkpoint.tensors) > max_model_tensors)
    reject("the model has more than the limit of {} tensors", max_model_tensors);
  return Classifier(checkpoint).classify();
}

}  // namespace tftune
